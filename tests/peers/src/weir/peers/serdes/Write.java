package weir.peers.serdes;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.serialization.DoubleSerializer;
import org.apache.kafka.common.serialization.IntegerSerializer;
import org.apache.kafka.common.serialization.LongSerializer;
import org.apache.kafka.common.serialization.Serializer;
import org.apache.kafka.common.serialization.StringSerializer;
import weir.peers.Flags;

/** Writes fixed records with Kafka's own serializers, and windowed counts with Kafka Streams. */
public final class Write {
    private static final String USAGE = "scripts/peer serdes.Write --brokers ADDRESS --prefix PREFIX";

    // Each is the key of one record, and the value of the one before.
    private static final List<Long> LONGS = List.of(0L, 1L, -1L, (1L << 53) + 1, Long.MAX_VALUE, Long.MIN_VALUE);
    private static final List<Integer> INTS = List.of(0, 1, -1, 0x01020304, Integer.MAX_VALUE, Integer.MIN_VALUE);
    private static final List<Double> DOUBLES =
            List.of(0.0, -0.0, 0.1, -1.5, Double.MAX_VALUE, -Double.MAX_VALUE, Double.MIN_VALUE);
    // Apart, since JSON has no numbers for them.
    private static final List<Double> NOT_FINITE =
            List.of(Double.NaN, Double.POSITIVE_INFINITY, Double.NEGATIVE_INFINITY);

    private record Event(String key, long timestamp) {}

    private static final List<Event> EVENTS = List.of(
            new Event("a", 1000), new Event("a", 4500), new Event("a", 61_000), new Event("Zoë", 1_700_000_050_000L));

    private final Map<String, Object> client;
    private final String prefix;

    private Write(String brokers, String prefix) {
        client = Map.of("bootstrap.servers", brokers);
        this.prefix = prefix;
    }

    public static void main(String[] args) throws Exception {
        Flags flags = new Flags(USAGE, args);
        String brokers = flags.text("--brokers");
        String prefix = flags.text("--prefix");
        Write write = new Write(brokers, prefix);
        write.missingTopics("long", "int", "double", "not-finite", "events", "time-windowed", "session-windowed");
        write.numbers("long", new LongSerializer(), LONGS);
        write.numbers("int", new IntegerSerializer(), INTS);
        write.numbers("double", new DoubleSerializer(), DOUBLES);
        write.numbers("not-finite", new DoubleSerializer(), NOT_FINITE);
        write.events();
        Counts.run(brokers, prefix, EVENTS.size());
    }

    private void missingTopics(String... names) throws ExecutionException, InterruptedException {
        var topics = Stream.of(names).map(name -> new NewTopic(prefix + "-" + name, 1, (short) 1)).toList();
        try (Admin admin = Admin.create(client)) {
            for (var creation : admin.createTopics(topics).values().values()) {
                try {
                    creation.get();
                } catch (ExecutionException e) {
                    if (!(e.getCause() instanceof TopicExistsException)) {
                        throw e;
                    }
                }
            }
        }
    }

    private <T> void numbers(String name, Serializer<T> serializer, List<T> numbers)
            throws ExecutionException, InterruptedException {
        try (var producer = new KafkaProducer<>(client, serializer, serializer)) {
            for (int i = 0; i < numbers.size(); i++) {
                T next = numbers.get((i + 1) % numbers.size());
                producer.send(new ProducerRecord<>(prefix + "-" + name, numbers.get(i), next)).get();
            }
        }
    }

    private void events() throws ExecutionException, InterruptedException {
        try (var producer = new KafkaProducer<>(client, new StringSerializer(), new StringSerializer())) {
            for (Event event : EVENTS) {
                producer.send(new ProducerRecord<>(prefix + "-events", 0, event.timestamp(), event.key(), "")).get();
            }
        }
    }
}
