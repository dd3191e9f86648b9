package weir.peers.workloads;

import java.util.List;
import java.util.Optional;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Json;

/**
 * Some {@code queries} that each count the input by a field, and so repartition it. Every record has a new value
 * in that field, which in run 1 is its index.
 */
public record Regrouping(int queries, int partitions) implements Workload {
    public static final Regrouping ONE_QUERY = new Regrouping(1, 4);
    public static final Regrouping MANY_PARTITIONS = new Regrouping(1, 64);
    public static final Regrouping MANY_QUERIES = new Regrouping(50, 4);
    public static final List<Workload> ALL = List.of(ONE_QUERY, MANY_PARTITIONS, MANY_QUERIES);

    private static final String INPUT = "in";

    private record Item(String id) {}

    private record Count(long n) {}

    @Override
    public String name() {
        return "regrouping-" + queries + "-" + partitions;
    }

    @Override
    public int recordsPerRun() {
        return 6_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(INPUT);
    }

    @Override
    public List<String> outputs() {
        return IntStream.range(0, queries).mapToObj(query -> query == 0 ? output() : output() + query).toList();
    }

    @Override
    public Optional<String> sql() {
        String query = "CREATE TABLE %1$s WITH (KAFKA_TOPIC = '%1$s') AS SELECT `id`, COUNT(*) AS `n` FROM items GROUP BY `id`;\n";
        return Optional.of("CREATE STREAM items (`id` VARCHAR) WITH (KAFKA_TOPIC = '" + INPUT + "');\n"
                + outputs().stream().map(query::formatted).collect(Collectors.joining()));
    }

    @Override
    public List<Event> generate(int run, int records) {
        return IntStream.range(0, records).mapToObj(index -> {
            String id = run == 1 ? String.valueOf(index) : run + "-" + index;
            return new Event(INPUT, null, Json.write(new Item(id)), Event.timeOf(run, index));
        }).toList();
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> run.forEach(event -> output.accept(id(event.value()), Json.write(new Count(1))));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return counts(grouped(source));
    }

    /** The queries share one repartition topic. */
    @Override
    public void defineAll(
            StreamsBuilder builder, Function<String, KStream<String, byte[]>> source,
            BiConsumer<String, KStream<String, byte[]>> sink) {
        KGroupedStream<String, byte[]> grouped = grouped(source);
        outputs().forEach(topic -> sink.accept(topic, counts(grouped)));
    }

    private static KGroupedStream<String, byte[]> grouped(Function<String, KStream<String, byte[]>> source) {
        return source.apply(INPUT).selectKey((key, item) -> id(item)).repartition().groupByKey();
    }

    private static KStream<String, byte[]> counts(KGroupedStream<String, byte[]> grouped) {
        return grouped.count().toStream().mapValues(count -> Json.write(new Count(count)));
    }

    private static String id(byte[] item) {
        return Json.read(item, Item.class).id();
    }
}
