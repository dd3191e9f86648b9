package weir.peers.workloads;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import weir.peers.logic.Shop;
import weir.peers.logic.Spend;

/** Sums up what each of a million customers spends, in tumbling windows. */
final class Tumbling implements Workload {
    @Override
    public String name() {
        return "tumbling";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 1_000_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Purchases.byCustomer(Purchases.TOPIC, 1_000_000, run, records);
    }

    @Override
    public Oracle oracle() {
        long size = Shop.TUMBLING.toMillis();
        return (run, output) -> {
            Map<String, Spend> windows = new HashMap<>();
            for (Event event : run) {
                long start = event.time() / size * size;
                String key = Stored.windowed(event.key(), start, start + size);
                output.accept(key, windows.merge(key, Spend.of(event.value()), Spend::plus).row(start, start + size));
            }
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return Stored.rows(source.apply(Purchases.TOPIC)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeWithNoGrace(Shop.TUMBLING))
                .aggregate(
                        () -> Spend.NONE,
                        (key, purchase, spend) -> spend.plus(Spend.of(purchase)),
                        Materialized.with(Serdes.String(), Stored.SPEND)));
    }
}
