package weir.peers.workloads;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.function.Function;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Shop;

/** Pairs each purchase with its payment, which for nine in ten comes up to five seconds later. */
public final class StreamJoin implements Workload {
    private static final String PAYMENTS = "payments";
    private static final String[] METHODS = {"card", "transfer", "voucher"};

    @Override
    public String name() {
        return "stream-join";
    }

    @Override
    public int recordsPerRun() {
        return 300_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC, PAYMENTS);
    }

    @Override
    public List<Event> generate(int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        Queue<Event> owed = new PriorityQueue<>(Comparator.comparingLong(Event::time));
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            long time = Event.timeOf(run, i);
            if (!owed.isEmpty() && owed.peek().time() <= time) {
                events.add(owed.remove());
                continue;
            }
            String id = Purchases.newId(random);
            events.add(Event.of(Purchases.TOPIC, id, Purchases.json(id, random.nextInt(100_000), time, random), time));
            if (random.nextInt(10) != 0) {
                long paidAt = time + random.nextInt(5_000);
                String method = METHODS[random.nextInt(METHODS.length)];
                String json = "{\"purchase\":\"" + id + "\",\"method\":\"" + method + "\",\"time\":" + paidAt + "}";
                owed.add(Event.of(PAYMENTS, id, json, paidAt));
            }
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> {
            Map<String, byte[]> purchases = new HashMap<>();
            for (Event event : run) {
                if (event.topic().equals(Purchases.TOPIC)) {
                    purchases.put(event.key(), event.value());
                } else {
                    output.accept(event.key(), Shop.paid(purchases.get(event.key()), event.value()));
                }
            }
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        // The grace is for when one topic's backlog appears a moment before the other's.
        JoinWindows windows = JoinWindows.ofTimeDifferenceAndGrace(Shop.PAID_WITHIN, Duration.ofSeconds(30));
        return source.apply(Purchases.TOPIC).join(source.apply(PAYMENTS), Shop::paid, windows.before(Duration.ZERO));
    }
}
