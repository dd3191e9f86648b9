package weir.peers.serdes;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.DoubleDeserializer;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.streams.kstream.SessionWindowedDeserializer;
import org.apache.kafka.streams.kstream.TimeWindowedDeserializer;
import org.apache.kafka.streams.kstream.Windowed;
import weir.peers.Flags;

/** Prints a topic's first committed records as JSON lines, through Kafka's own deserializers. */
public final class Read {
    private static final String PLAIN = "string|long|int|double";
    private static final String KEYS = PLAIN + "|time-windowed:SIZE_MS|session-windowed";
    private static final String USAGE = "scripts/peer serdes.Read --brokers ADDRESS --topic TOPIC --key " + KEYS
            + " --value " + PLAIN + " --count N [--timeout SECONDS]";

    private Read() {}

    public static void main(String[] args) throws InterruptedException {
        Flags flags = new Flags(USAGE, args).withDefault("--timeout", 120);
        String topic = flags.text("--topic");
        int wanted = flags.count("--count");
        long deadline = System.currentTimeMillis() + flags.count("--timeout") * 1000L;
        Deserializer<?> keys = deserializer(flags.matching("--key", KEYS.replace("SIZE_MS", "\\d{1,18}")));
        Deserializer<?> values = deserializer(flags.matching("--value", PLAIN));
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", flags.text("--brokers"),
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                // So that no record beyond the count is printed.
                "max.poll.records", 1);

        PrintStream stdout = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        int count = 0;
        try (var consumer = new KafkaConsumer<>(settings, keys, values)) {
            while (count < wanted && System.currentTimeMillis() < deadline) {
                // The topic may not have been made yet.
                if (consumer.assignment().isEmpty()) {
                    consumer.assign(consumer.partitionsFor(topic).stream()
                            .map(partition -> new TopicPartition(topic, partition.partition()))
                            .toList());
                    Thread.sleep(50);
                    continue;
                }
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    stdout.println(json(record));
                    count++;
                }
            }
        }
        if (count < wanted) {
            System.err.printf("error: %s gave %d of %d records in time%n", topic, count, wanted);
            System.exit(1);
        }
    }

    private static Deserializer<?> deserializer(String name) {
        String[] parts = name.split(":");
        return switch (parts[0]) {
            case "long" -> new LongDeserializer();
            case "int" -> new IntegerDeserializer();
            case "double" -> new DoubleDeserializer();
            case "time-windowed" -> new TimeWindowedDeserializer<>(new StringDeserializer(), Long.valueOf(parts[1]));
            case "session-windowed" -> new SessionWindowedDeserializer<>(new StringDeserializer());
            default -> new StringDeserializer();
        };
    }

    private static ObjectNode json(ConsumerRecord<?, ?> record) {
        ObjectNode line = JsonNodeFactory.instance.objectNode()
                .putPOJO("key", record.key())
                .putPOJO("value", record.value());
        if (record.key() instanceof Windowed<?> windowed) {
            line.putPOJO("key", windowed.key())
                    .put("window_start", windowed.window().start())
                    .put("window_end", windowed.window().end());
        }
        return line;
    }
}
