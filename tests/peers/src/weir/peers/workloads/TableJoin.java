package weir.peers.workloads;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Shop;

/**
 * Looks up each purchase's customer in a table of 200,000.
 *
 * <p>One record in twenty updates the table, in a field that the output lacks: engines do not agree on
 * which of two topics goes first as a backlog appears.
 */
final class TableJoin implements Workload {
    private static final String TABLE = "customers";
    private static final int CUSTOMERS = 200_000;
    private static final String[] TIERS = {"bronze", "silver", "gold"};

    @Override
    public String name() {
        return "table-join";
    }

    @Override
    public int recordsPerRun() {
        return 750_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC, TABLE);
    }

    @Override
    public List<Event> preload() {
        return IntStream.range(0, CUSTOMERS).mapToObj(number -> customer(number, Event.timeOf(0, 0))).toList();
    }

    @Override
    public List<Event> generate(int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            int customer = random.nextInt(CUSTOMERS);
            long time = Event.timeOf(run, i);
            events.add(i % 20 == 0 ? customer(customer, time) : Purchases.byCustomer(Purchases.TOPIC, customer, time, random));
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        Map<String, byte[]> customers = preload().stream().collect(Collectors.toMap(Event::key, Event::value));
        return (run, output) -> run.stream()
                .filter(event -> event.topic().equals(Purchases.TOPIC))
                .forEach(event -> output.accept(event.key(), Shop.enrich(event.value(), customers.get(event.key()))));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return source.apply(Purchases.TOPIC).join(source.apply(TABLE).toTable(), Shop::enrich);
    }

    private static Event customer(int number, long time) {
        String name = Long.toString(new SplittableRandom(number).nextLong(Long.MAX_VALUE), 36);
        String json = "{\"name\":\"" + name + "\",\"email\":\"" + name + "@example.com\",\"tier\":\""
                + TIERS[number % TIERS.length] + "\",\"last_seen\":" + time + "}";
        return Event.of(TABLE, "customer-" + number, json, time);
    }
}
