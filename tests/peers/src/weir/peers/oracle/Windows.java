package weir.peers.oracle;

import static weir.peers.oracle.Fields.duration;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindowedKStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.SessionStore;
import org.apache.kafka.streams.state.WindowStore;

/** Windowed aggregates. */
final class Windows {
    /** With the least retention, the in-memory store forgets a window as it closes, before it can be emitted. */
    private static final Duration RETENTION = Duration.ofDays(365);

    private Windows() {}

    static KStream<?, ?> aggregate(StreamsBuilder builder, JsonNode operator) {
        String emit = operator.required("emit").asText();
        KTable<Windowed<String>, ?> results = windowed(
                builder.<String, String>stream("input").groupByKey(),
                operator.required("window"),
                emit.equals("on_close"),
                Fold.of(operator));
        if (emit.equals("suppress_until_close")) {
            results = results.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
        }
        return results.toStream();
    }

    private static <A> KTable<Windowed<String>, A> windowed(
            KGroupedStream<String, String> groups, JsonNode window, boolean onClose, Fold<A> fold) {
        EmitStrategy strategy = onClose ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate();
        Duration grace = duration(window, "grace");
        String kind = window.required("kind").asText();
        if (kind.equals("session")) {
            return groups.windowedBy(SessionWindows.ofInactivityGapAndGrace(duration(window, "gap"), grace))
                    .emitStrategy(strategy)
                    .aggregate(fold.start(), fold.add(), fold.merge(), sessions(window, onClose, fold));
        }
        TimeWindowedKStream<String, String> windows = kind.equals("sliding")
                ? groups.windowedBy(SlidingWindows.ofTimeDifferenceAndGrace(duration(window, "difference"), grace))
                : groups.windowedBy(TimeWindows.ofSizeAndGrace(duration(window, "size"), grace)
                        .advanceBy(duration(window, "advance")));
        Materialized<String, A, WindowStore<Bytes, byte[]>> store = fold.store();
        return windows.emitStrategy(strategy).aggregate(fold.start(), fold.add(), store.withRetention(RETENTION));
    }

    /** Retention decides which sessions a record can join, so it is the case's to set. */
    private static <A> Materialized<String, A, SessionStore<Bytes, byte[]>> sessions(
            JsonNode window, boolean onClose, Fold<A> fold) {
        Materialized<String, A, SessionStore<Bytes, byte[]>> store = fold.store();
        if (window.hasNonNull("retention")) {
            store = store.withRetention(duration(window, "retention"));
        }
        // RocksDB still emits a session that is past its retention.
        return onClose ? store.withStoreType(Materialized.StoreType.ROCKS_DB) : store;
    }
}
