package weir.peers.workloads;

import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.OptionalInt;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Shop;

/**
 * Looks up each purchase's customer in a table of 200,000. A table that {@code isLarge} has 1.5 million rows of
 * about 900 bytes, which is ten times the memory budget.
 *
 * <p>One record in twenty updates the table, in a field that the output lacks: engines do not agree on
 * which of two topics goes first as a backlog appears.
 */
record TableJoin(String name, boolean isLarge) implements Workload {
    static final TableJoin SMALL = new TableJoin("table-join", false);
    static final TableJoin LARGE = new TableJoin("large-state", true);
    static final TableJoin IN_SQL = new TableJoin("sql-join", false);

    private static final String TABLE = "customers";
    private static final String[] TIERS = {"bronze", "silver", "gold"};
    private static final int PRELOAD_PART = 100_000;

    @Override
    public OptionalInt memoryBudget() {
        return isLarge ? OptionalInt.of(128) : OptionalInt.empty();
    }

    @Override
    public int recordsPerRun() {
        return isLarge ? 300_000 : 750_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC, TABLE);
    }

    @Override
    public String manifest() {
        return isLarge ? SMALL.manifest() : Workload.super.manifest();
    }

    @Override
    public Stream<List<Event>> preload(int records) {
        int customers = customers(records);
        return Stream.iterate(0, first -> first < customers, first -> first + PRELOAD_PART)
                .map(first -> IntStream.range(first, Math.min(first + PRELOAD_PART, customers))
                        .mapToObj(number -> customer(number, Event.timeOf(0, 0)))
                        .toList());
    }

    @Override
    public List<Event> generate(int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            int customer = random.nextInt(customers(records));
            long time = Event.timeOf(run, i);
            events.add(i % 20 == 0 ? customer(customer, time) : Purchases.byCustomer(Purchases.TOPIC, customer, time, random));
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> run.stream().filter(event -> event.topic().equals(Purchases.TOPIC)).forEach(event -> {
            int number = Integer.parseInt(event.key().substring("customer-".length()));
            output.accept(event.key(), Shop.enrich(event.value(), customer(number, 0).value()));
        });
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return source.apply(Purchases.TOPIC).join(source.apply(TABLE).toTable(), Shop::enrich);
    }

    /** The large table shrinks with the runs, so that a trial at a small scale is quick. */
    private int customers(int records) {
        return isLarge ? 5 * records : 200_000;
    }

    private Event customer(int number, long time) {
        SplittableRandom random = new SplittableRandom(number);
        String login = Long.toString(random.nextLong(Long.MAX_VALUE), 36);
        String notes = "";
        if (isLarge) {
            byte[] incompressible = new byte[600];
            random.nextBytes(incompressible);
            notes = ",\"notes\":\"" + Base64.getEncoder().encodeToString(incompressible) + "\"";
        }
        String json = "{\"name\":\"" + login + "\",\"email\":\"" + login + "@example.com\",\"tier\":\""
                + TIERS[number % TIERS.length] + "\",\"last_seen\":" + time + notes + "}";
        return Event.of(TABLE, "customer-" + number, json, time);
    }
}
