package weir.peers.workloads;

import java.util.List;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.Stream;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;

/** One task for every engine: its input, its correct output, and how Kafka Streams is told to do it. */
public interface Workload {
    int PARTITIONS = 4;

    List<Workload> ALL = List.of(
            new PassThrough(),
            Mapping.FILTER_MAP,
            new WordCount(),
            Tumbling.UNIFORM,
            Tumbling.SKEWED,
            new Sessions(),
            TableJoin.SMALL,
            TableJoin.LARGE,
            new StreamJoin(),
            new RepeatedKeysJoin(),
            new GroupByMerchant(),
            TableJoin.IN_SQL,
            Mapping.AVRO_IN_SQL,
            Mapping.CURRENCY_CONVERSION,
            Mapping.SELECTION,
            new LocalItems(),
            new HotItems(),
            new HighestBid(),
            new NewUsers());

    /** Takes output as key and value. */
    interface Sink extends BiConsumer<String, byte[]> {}

    /** A plain implementation, which keeps its state from one run to the next as the engines do. */
    interface Oracle {
        void process(List<Event> run, Sink output);
    }

    String name();

    default boolean stateful() {
        return true;
    }

    /** Whether its output updates a table, so that only each key's last value is certain. */
    default boolean updates() {
        return false;
    }

    /** Whether each key's output has a certain order. */
    default boolean ordered() {
        return true;
    }

    /** Whether it joins two streams, which must then keep in step when one backlog appears before the other. */
    default boolean joinsStreams() {
        return false;
    }

    /** The MiB that an engine may give to its state's caches, if not its default. */
    default OptionalInt memoryBudget() {
        return OptionalInt.empty();
    }

    int recordsPerRun();

    /** The topics, as Weir's manifest names them. */
    List<String> inputs();

    default String output() {
        return "out";
    }

    /** All the topics that it writes. Only {@link #output} is read. */
    default List<String> outputs() {
        return List.of(output());
    }

    default int partitions() {
        return PARTITIONS;
    }

    /** Weir's script, if it is generated. */
    default Optional<String> sql() {
        return Optional.empty();
    }

    /** Weir's manifest or SQL script in the checkout, less its ending. */
    default String manifest() {
        return "tests/guests/workloads/" + name();
    }

    /** What must have been read before the first run of so many records, in parts that fit in memory. */
    default Stream<List<Event>> preload(int records) {
        return Stream.empty();
    }

    /** The same input for the same run, in order of time. */
    List<Event> generate(int run, int records);

    Oracle oracle();

    /** {@code source} gives the stream of one of the inputs. */
    KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source);

    /** Hands {@code sink} each of the outputs, with its stream. */
    default void defineAll(
            StreamsBuilder builder, Function<String, KStream<String, byte[]>> source,
            BiConsumer<String, KStream<String, byte[]>> sink) {
        sink.accept(output(), define(builder, source));
    }
}
