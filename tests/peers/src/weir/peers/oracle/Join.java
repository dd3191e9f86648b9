package weir.peers.oracle;

import static weir.peers.oracle.Fields.duration;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.GlobalKTable;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.KeyValueMapper;
import org.apache.kafka.streams.kstream.ValueJoiner;

/** Joins of the topics {@code left} and {@code right}. */
final class Join {
    private final StreamsBuilder builder;
    private final JsonNode operator;
    private final String type;
    private final ValueJoiner<String, String, String> joiner;

    Join(StreamsBuilder builder, JsonNode operator) {
        this.builder = builder;
        this.operator = operator;
        type = operator.required("join").asText();
        String template = operator.required("joiner").asText();
        joiner = (left, right) -> template.replace("{l}", String.valueOf(left)).replace("{r}", String.valueOf(right));
    }

    KStream<?, ?> streams() {
        KStream<String, String> left = builder.stream("left");
        KStream<String, String> right = builder.stream("right");
        JoinWindows window = JoinWindows.ofTimeDifferenceAndGrace(Duration.ZERO, duration(operator, "grace"))
                .before(duration(operator, "before"))
                .after(duration(operator, "after"));
        return switch (type) {
            case "inner" -> left.join(right, joiner, window);
            case "left" -> left.leftJoin(right, joiner, window);
            default -> left.outerJoin(right, joiner, window);
        };
    }

    KStream<?, ?> streamAndTable() {
        KStream<String, String> left = builder.stream("left");
        KTable<String, String> right = Fields.table(builder, "right", operator);
        Joined<String, String, String> joined = Joined.with(Serdes.String(), Serdes.String(), Serdes.String());
        if (operator.hasNonNull("grace")) {
            joined = joined.withGracePeriod(duration(operator, "grace"));
        }
        return type.equals("inner") ? left.join(right, joiner, joined) : left.leftJoin(right, joiner, joined);
    }

    KStream<?, ?> streamAndGlobalTable() {
        KStream<String, String> left = builder.stream("left");
        GlobalKTable<String, String> right = builder.globalTable("right");
        boolean byForeignKey = operator.required("by_foreign_key").asBoolean();
        KeyValueMapper<String, String, String> on = (key, value) -> byForeignKey ? foreignKey(value) : key;
        return type.equals("inner") ? left.join(right, on, joiner) : left.leftJoin(right, on, joiner);
    }

    KStream<?, ?> tables() {
        KTable<String, String> left = Fields.table(builder, "left", operator);
        KTable<String, String> right = Fields.table(builder, "right", operator);
        KTable<String, String> joined = switch (type) {
            case "inner" -> left.join(right, joiner);
            case "left" -> left.leftJoin(right, joiner);
            default -> left.outerJoin(right, joiner);
        };
        return joined.toStream();
    }

    KStream<?, ?> tablesByForeignKey() {
        KTable<String, String> left = Fields.table(builder, "left", operator);
        KTable<String, String> right = Fields.table(builder, "right", operator);
        Function<String, String> on = Join::foreignKey;
        return (type.equals("inner") ? left.join(right, on, joiner) : left.leftJoin(right, on, joiner)).toStream();
    }

    /** What follows the bar, if there is one. */
    private static String foreignKey(String value) {
        return value == null || !value.contains("|") ? null : value.substring(value.indexOf('|') + 1);
    }
}
