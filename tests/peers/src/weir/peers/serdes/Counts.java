package weir.peers.serdes;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.WindowedSerdes;
import weir.peers.Folders;

/** A Kafka Streams application that counts each key of PREFIX-events by the minute, and by session. */
final class Counts {
    private static final Duration WINDOW = Duration.ofMinutes(1);
    private static final Duration GAP = Duration.ofSeconds(10);
    private static final long RUN_LIMIT_S = 120;

    private Counts() {}

    /** Runs until it has counted so many events, and has written every update. */
    static void run(String brokers, String prefix, int events) throws IOException, InterruptedException {
        CountDownLatch left = new CountDownLatch(events);
        StreamsBuilder builder = new StreamsBuilder();
        var byKey = builder.stream(prefix + "-events", Consumed.with(Serdes.String(), Serdes.String()))
                .peek((key, value) -> left.countDown())
                .groupByKey();
        var minutes = byKey.windowedBy(TimeWindows.ofSizeWithNoGrace(WINDOW)).count();
        minutes.toStream().to(prefix + "-time-windowed",
                Produced.with(WindowedSerdes.timeWindowedSerdeFrom(String.class, WINDOW.toMillis()), Serdes.Long()));
        var sessions = byKey.windowedBy(SessionWindows.ofInactivityGapWithNoGrace(GAP)).count();
        sessions.toStream().to(prefix + "-session-windowed",
                Produced.with(WindowedSerdes.sessionWindowedSerdeFrom(String.class), Serdes.Long()));

        Path state = Files.createTempDirectory("weir-serdes-");
        StreamsConfig settings = new StreamsConfig(Map.of(
                "bootstrap.servers", brokers,
                "application.id", "serdes-" + UUID.randomUUID(),
                "state.dir", state.toString(),
                // With a cache, which updates are written would depend on timing.
                "statestore.cache.max.bytes", 0));
        // Closing finishes the record in hand, and flushes the producer.
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            if (!left.await(RUN_LIMIT_S, TimeUnit.SECONDS)) {
                throw new IOException("Kafka Streams did not count the events in time");
            }
        } finally {
            Folders.delete(state);
        }
    }
}
