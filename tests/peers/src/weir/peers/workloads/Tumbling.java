package weir.peers.workloads;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.WindowStore;
import weir.peers.logic.Shop;
import weir.peers.logic.Spend;

/**
 * Sums up what each of a million customers spends, in tumbling windows.
 *
 * <p>If it {@code isSkewed}, one customer makes a third of the purchases and the rest follow Zipf's law. Every
 * update then goes out, since Flink has no way to send only a commit's last.
 */
record Tumbling(String name, boolean isSkewed) implements Workload {
    static final Tumbling UNIFORM = new Tumbling("tumbling", false);
    static final Tumbling SKEWED = new Tumbling("skewed", true);

    private static final int CUSTOMERS = 1_000_000;

    @Override
    public boolean updates() {
        return !isSkewed;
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
        if (!isSkewed) {
            return Purchases.byCustomer(Purchases.TOPIC, CUSTOMERS, run, records);
        }
        SplittableRandom random = new SplittableRandom(run);
        return IntStream.range(0, records).mapToObj(index -> {
            long customer = random.nextInt(3) == 0 ? 0 : (long) Math.pow(CUSTOMERS, random.nextDouble());
            return Purchases.byCustomer(Purchases.TOPIC, customer, Event.timeOf(run, index), random);
        }).toList();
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
        Materialized<String, Spend, WindowStore<Bytes, byte[]>> store = Materialized.with(Serdes.String(), Stored.SPEND);
        return Stored.rows(source.apply(Purchases.TOPIC)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeWithNoGrace(Shop.TUMBLING))
                .aggregate(
                        () -> Spend.NONE,
                        (key, purchase, spend) -> spend.plus(Spend.of(purchase)),
                        isSkewed ? store.withCachingDisabled() : store));
    }
}
