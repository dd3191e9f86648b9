package weir.peers.bench;

import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A job's input topic.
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
                "transactional.id", job.input(),
                "transaction.timeout.ms", 900_000,
                "batch.size", 128 * 1024,
                "linger.ms", 1_000));
        producer.initTransactions();
    }

    void stage(Workload workload, long seed, int records) {
        producer.beginTransaction();
        workload.generate(seed, records, (key, value) -> {
            Integer partition = key == null ? Integer.valueOf((int) (staged++ % Job.PARTITIONS)) : null;
            producer.send(new ProducerRecord<>(job.input(), partition, key, value));
        });
        producer.flush();
    }

    void release() {
        producer.commitTransaction();
    }

    String topic() {
        return job.input();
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
