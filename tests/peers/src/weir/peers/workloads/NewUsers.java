package weir.peers.workloads;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import weir.peers.logic.Auctions;

/** Nexmark's q8: the people who opened an auction in the window in which they joined. */
final class NewUsers implements Workload {
    private static final byte[] NOTHING = {};

    @Override
    public String name() {
        return "nexmark-q8";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 400_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Nexmark.AUCTIONS, Nexmark.PERSONS);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Nexmark.personsAndAuctions(run, records);
    }

    @Override
    public Oracle oracle() {
        long size = Auctions.WINDOW.toMillis();
        return (run, output) -> {
            Map<String, String> names = new HashMap<>();
            Map<String, Long> auctions = new HashMap<>();
            for (Event event : run) {
                String window = "@" + event.time() / size * size;
                if (event.topic().equals(Nexmark.PERSONS)) {
                    names.put(event.key() + window, Auctions.name(event.value()));
                } else {
                    auctions.merge(Auctions.seller(event.value()) + window, 1L, Long::sum);
                }
            }
            auctions.keySet().retainAll(names.keySet());
            auctions.forEach((key, count) -> output.accept(key, Auctions.newSeller(names.get(key), count)));
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        // Behind a repartition, Kafka Streams drops what one partition has raced ahead of, unless the grace covers the run.
        TimeWindows windows = TimeWindows.ofSizeAndGrace(Auctions.WINDOW, Duration.ofMinutes(30));
        KTable<Windowed<String>, String> names = source.apply(Nexmark.PERSONS)
                .mapValues(Auctions::name)
                .groupByKey(Grouped.with(Serdes.String(), Serdes.String()))
                .windowedBy(windows)
                .reduce((earlier, later) -> later);
        KTable<Windowed<String>, Long> auctions = source.apply(Nexmark.AUCTIONS)
                .map((key, auction) -> KeyValue.pair(Auctions.seller(auction), NOTHING))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .windowedBy(windows)
                .count();
        return names.join(auctions, Auctions::newSeller).toStream((key, row) -> key.key() + "@" + key.window().start());
    }
}
