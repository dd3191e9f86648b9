package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import weir.peers.workloads.Event;

/**
 * A job's input topics.
 *
 * <p>A run's records are staged in one transaction, which engines cannot see until it is committed.
 * So the whole backlog appears at once, and writing it takes no CPU from the timed part.
 */
final class Input implements AutoCloseable {
    private final Job job;
    private final KafkaProducer<byte[], byte[]> producer;
    private long staged;

    Input(Job job) {
        this.job = job;
        producer = producer(Map.of(
                "bootstrap.servers", job.brokers(),
                "compression.type", Job.COMPRESSION,
                "transactional.id", job.topic("input"),
                "transaction.timeout.ms", 900_000,
                "batch.size", 128 * 1024,
                "linger.ms", 1_000));
        producer.initTransactions();
    }

    void stage(List<Event> events) {
        producer.beginTransaction();
        for (Event event : events) {
            byte[] key = event.key() == null ? null : event.key().getBytes(UTF_8);
            Integer partition = key == null ? Integer.valueOf((int) (staged % job.workload().partitions())) : null;
            producer.send(new ProducerRecord<>(job.topic(event.topic()), partition, event.time(), key, event.value()));
            staged++;
        }
        producer.flush();
    }

    void release() {
        producer.commitTransaction();
    }

    long staged() {
        return staged;
    }

    /** A producer whose records are visible at once. */
    KafkaProducer<byte[], byte[]> liveProducer() {
        return producer(Map.of("bootstrap.servers", job.brokers(), "compression.type", Job.COMPRESSION, "linger.ms", 2));
    }

    @Override
    public void close() {
        producer.close(Duration.ZERO);
    }

    private static KafkaProducer<byte[], byte[]> producer(Map<String, Object> settings) {
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }
}
