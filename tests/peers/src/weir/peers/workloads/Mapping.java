package weir.peers.workloads;

import java.util.List;
import java.util.Optional;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Auctions;
import weir.peers.logic.AvroShop;
import weir.peers.logic.Shop;

/** Maps each value, and leaves out those that map to null. */
record Mapping(String name, String input, BiFunction<Integer, Integer, List<Event>> events, UnaryOperator<byte[]> map)
        implements Workload {
    static final Mapping FILTER_MAP = new Mapping("filter-map", Purchases.TOPIC,
            (run, records) -> Purchases.byCustomer(Purchases.TOPIC, 100_000, run, records), Shop::tax);
    static final Mapping AVRO_IN_SQL = new Mapping("sql-avro", Purchases.TOPIC,
            (run, records) -> FILTER_MAP.generate(run, records).stream()
                    .map(event -> new Event(event.topic(), event.key(), AvroShop.fromJson(event.value()), event.time()))
                    .toList(),
            AvroShop::tax);
    static final Mapping CURRENCY_CONVERSION = new Mapping("nexmark-q1", Nexmark.BIDS, Nexmark::bids, Auctions::inEuros);
    static final Mapping SELECTION = new Mapping("nexmark-q2", Nexmark.BIDS, Nexmark::bids, Auctions::selected);

    @Override
    public boolean stateful() {
        return false;
    }

    @Override
    public int recordsPerRun() {
        return 1_000_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(input);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return events.apply(run, records);
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> run.forEach(event ->
                Optional.ofNullable(map.apply(event.value())).ifPresent(value -> output.accept(event.key(), value)));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return source.apply(input).mapValues(map::apply).filter((key, value) -> value != null);
    }
}
