package weir.peers.workloads;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import weir.peers.logic.Shop;
import weir.peers.logic.Spend;

/** Sums up each visit. 20,000 customers are in the shop at a time, and one purchase in ten is a visit's last. */
final class Sessions implements Workload {
    private static final int CUSTOMERS = 1_000_000;

    private record Session(long start, long end, Spend spend) {}

    @Override
    public String name() {
        return "sessions";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 300_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC);
    }

    @Override
    public List<Event> generate(int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        int[] present = random.ints(20_000, 0, CUSTOMERS).toArray();
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            int place = random.nextInt(present.length);
            events.add(Purchases.byCustomer(Purchases.TOPIC, present[place], Event.timeOf(run, i), random));
            if (random.nextInt(10) == 0) {
                present[place] = random.nextInt(CUSTOMERS);
            }
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> {
            Map<String, Session> latest = new HashMap<>();
            for (Event event : run) {
                Session last = latest.get(event.key());
                Session next = new Session(event.time(), event.time(), Spend.of(event.value()));
                if (last != null && event.time() - last.end() <= Shop.VISIT_GAP.toMillis()) {
                    output.accept(Stored.windowed(event.key(), last.start(), last.end()), null);
                    next = new Session(last.start(), next.end(), last.spend().plus(next.spend()));
                }
                latest.put(event.key(), next);
                output.accept(
                        Stored.windowed(event.key(), next.start(), next.end()), next.spend().row(next.start(), next.end()));
            }
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return Stored.rows(source.apply(Purchases.TOPIC)
                .groupByKey()
                .windowedBy(SessionWindows.ofInactivityGapWithNoGrace(Shop.VISIT_GAP))
                .aggregate(
                        () -> Spend.NONE,
                        (key, purchase, spend) -> spend.plus(Spend.of(purchase)),
                        (key, earlier, later) -> earlier.plus(later),
                        Materialized.with(Serdes.String(), Stored.SPEND)));
    }
}
