package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.kstream.Aggregator;
import org.apache.kafka.streams.kstream.Initializer;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Merger;
import org.apache.kafka.streams.processor.StateStore;

/** An aggregate function: a count, or a text that records each addition and subtraction. */
record Fold<A>(
        Initializer<A> start,
        Aggregator<String, String, A> add,
        Aggregator<String, String, A> subtract,
        Merger<String, A> merge,
        Serde<A> serde) {

    static Fold<?> of(JsonNode operator) {
        JsonNode aggregate = operator.required("aggregate");
        if (aggregate.required("fn").asText().equals("count")) {
            return new Fold<Long>(
                    () -> 0L, (key, value, n) -> n + 1, (key, value, n) -> n - 1, (key, m, n) -> m + n, Serdes.Long());
        }
        return new Fold<String>(
                aggregate.required("init")::asText,
                (key, value, text) -> text + "+" + value,
                (key, value, text) -> text + "-" + value,
                (key, first, second) -> first + second,
                Serdes.String());
    }

    <S extends StateStore> Materialized<String, A, S> store() {
        return Materialized.with(Serdes.String(), serde);
    }
}
