package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/** Parameters that several operators have. */
final class Fields {
    private Fields() {}

    static Duration duration(JsonNode node, String name) {
        return Duration.ofMillis(node.required(name).asLong());
    }

    /** A table of the topic, versioned if the operator has a {@code history_retention}. */
    static KTable<String, String> table(StreamsBuilder builder, String topic, JsonNode operator) {
        if (!operator.hasNonNull("history_retention")) {
            return builder.table(topic, Materialized.as(Stores.inMemoryKeyValueStore(topic)));
        }
        Duration history = duration(operator, "history_retention");
        return builder.table(topic, Materialized.as(Stores.persistentVersionedKeyValueStore(topic, history)));
    }
}
