package weir.peers.workloads;

import java.util.function.Function;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Windowed;
import weir.peers.logic.Leaders;
import weir.peers.logic.Spend;

/** How Kafka Streams stores and names what the workloads aggregate. */
final class Stored {
    static final Serde<Spend> SPEND = serde(Spend::pack, Spend::unpack);
    static final Serde<Leaders> LEADERS = serde(Leaders::pack, Leaders::unpack);

    private Stored() {}

    private static <T> Serde<T> serde(Function<T, byte[]> pack, Function<byte[], T> unpack) {
        return Serdes.serdeFrom(
                (topic, value) -> value == null ? null : pack.apply(value),
                (topic, bytes) -> bytes == null ? null : unpack.apply(bytes));
    }

    /** As Weir's {@code key-format = "windowed"} writes it. */
    static String windowed(String key, long start, long end) {
        return key + "@" + start + "/" + end;
    }

    static KStream<String, byte[]> rows(KTable<Windowed<String>, Spend> table) {
        return table.toStream().map((key, spend) -> {
            long start = key.window().start();
            long end = key.window().end();
            return KeyValue.pair(windowed(key.key(), start, end), spend == null ? null : spend.row(start, end));
        });
    }

    /** The leaders of all keys in each window, by its start. */
    static KStream<String, byte[]> overall(KStream<Windowed<String>, Leaders> updates) {
        return updates
                .groupBy((key, leaders) -> String.valueOf(key.window().start()), Grouped.with(Serdes.String(), LEADERS))
                .reduce(Leaders::plus)
                .toStream()
                .mapValues(Leaders::row);
    }
}
