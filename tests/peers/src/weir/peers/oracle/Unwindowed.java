package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashSet;
import java.util.Set;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KGroupedTable;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Suppressed;

/** Tables and their aggregates, each with an optional rate limit. */
final class Unwindowed {
    private Unwindowed() {}

    static KStream<?, ?> table(StreamsBuilder builder, JsonNode operator) {
        return limit(Fields.table(builder, "input", operator), operator);
    }

    static KStream<?, ?> aggregate(StreamsBuilder builder, JsonNode operator) {
        return limit(fold(builder.<String, String>stream("input").groupByKey(), Fold.of(operator)), operator);
    }

    static KStream<?, ?> regroup(StreamsBuilder builder, JsonNode operator) {
        boolean groupIsKey = operator.required("group_key").asText().equals("key");
        boolean valueIsKey = operator.required("group_value").asText().equals("key");
        Set<String> ungrouped = new HashSet<>();
        operator.path("null_group_for_keys").forEach(key -> ungrouped.add(key.asText()));
        KGroupedTable<String, String> groups = Fields.table(builder, "input", operator).groupBy((key, value) -> {
            String group = groupIsKey ? key : value;
            return KeyValue.pair(ungrouped.contains(key) ? null : group, valueIsKey ? key : value);
        });
        return limit(fold(groups, Fold.of(operator)), operator);
    }

    private static <A> KTable<String, A> fold(KGroupedStream<String, String> groups, Fold<A> fold) {
        return groups.aggregate(fold.start(), fold.add(), fold.store());
    }

    private static <A> KTable<String, A> fold(KGroupedTable<String, String> groups, Fold<A> fold) {
        return groups.aggregate(fold.start(), fold.add(), fold.subtract(), fold.store());
    }

    private static KStream<?, ?> limit(KTable<String, ?> table, JsonNode operator) {
        if (!operator.hasNonNull("suppress_time_limit")) {
            return table.toStream();
        }
        Suppressed<String> limit = Suppressed.untilTimeLimit(
                Fields.duration(operator, "suppress_time_limit"), Suppressed.BufferConfig.unbounded());
        return table.suppress(limit).toStream();
    }
}
