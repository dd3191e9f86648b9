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
final class StreamJoin implements Workload {
    static final String PAYMENTS = "payments";
    private static final String[] METHODS = {"card", "transfer", "voucher"};

    @Override
    public String name() {
        return "stream-join";
    }

    @Override
    public boolean joinsStreams() {
        return true;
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
                owed.add(payment(id, id, time + random.nextInt(5_000), random));
            }
        }
        return events;
    }

    static Event payment(String key, String purchase, long time, SplittableRandom random) {
        String method = METHODS[random.nextInt(METHODS.length)];
        String json = "{\"purchase\":\"" + purchase + "\",\"method\":\"" + method + "\",\"time\":" + time + "}";
        return Event.of(PAYMENTS, key, json, time);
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
        return join(source, Shop.PAID_WITHIN);
    }

    static KStream<String, byte[]> join(Function<String, KStream<String, byte[]>> source, Duration within) {
        // The grace is for when one topic's backlog appears a moment before the other's.
        JoinWindows windows = JoinWindows.ofTimeDifferenceAndGrace(within, Duration.ofSeconds(30));
        return source.apply(Purchases.TOPIC).join(source.apply(PAYMENTS), Shop::paid, windows.before(Duration.ZERO));
    }
}
