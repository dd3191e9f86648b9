package weir.peers.cutover;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import weir.peers.Flags;
import weir.peers.Folders;

/** The application that docs/kafka-streams.md takes over from. It closes in the middle of its input. */
public final class PageCounter {
    private static final String USAGE = "cutover.PageCounter --brokers HOST:PORT --stop-after COUNTS";
    private static final long RUN_LIMIT_S = 150;

    private final CountDownLatch paused = new CountDownLatch(1);
    private final KafkaStreams streams;
    private int countsLeft;

    private PageCounter(StreamsConfig settings, int counts) {
        countsLeft = counts;
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream("page-views", Consumed.with(Serdes.String(), Serdes.String()))
                .peek((user, page) -> pauseIfDone())
                .groupBy((user, page) -> page, Grouped.with("by-page", Serdes.String(), Serdes.String()))
                .count(Materialized.as("counts"))
                .toStream()
                .peek((page, count) -> countsLeft--)
                .to("views-per-page", Produced.with(Serdes.String(), Serdes.Long()));
        streams = new KafkaStreams(builder.build(), settings);
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Flags flags = new Flags(USAGE, args);
        Path state = Files.createTempDirectory("weir-cutover-");
        StreamsConfig settings = new StreamsConfig(Map.of(
                "bootstrap.servers", flags.text("--brokers"),
                "application.id", "page-counter",
                "processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2,
                "state.dir", state.toString(),
                // With a cache, which updates are written would depend on timing.
                "statestore.cache.max.bytes", 0));
        try {
            new PageCounter(settings, flags.count("--stop-after")).run();
        } finally {
            Folders.delete(state);
        }
    }

    private void run() throws IOException, InterruptedException {
        try (streams) {
            streams.start();
            if (!paused.await(RUN_LIMIT_S, TimeUnit.SECONDS)) {
                throw new IOException("Kafka Streams did not count the views in time");
            }
        }
    }

    /** The view in hand still goes to the repartition topic, so one at least is left there uncounted. */
    private void pauseIfDone() {
        if (countsLeft <= 0) {
            streams.pause();
            paused.countDown();
        }
    }
}
