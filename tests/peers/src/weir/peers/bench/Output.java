package weir.peers.bench;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A job's output topic, as a {@code read_committed} reader sees it. */
final class Output implements AutoCloseable {
    private static final Duration POLL = Duration.ofMillis(25);
    private static final Duration QUIET = Duration.ofSeconds(1);
    static final Duration STALLED = Duration.ofSeconds(60);

    private final Admin admin;
    private final List<TopicPartition> partitions;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private long settledEnd;

    Output(Job job, Admin admin) {
        this.admin = admin;
        partitions = IntStream.range(0, Job.PARTITIONS).mapToObj(n -> new TopicPartition(job.output(), n)).toList();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", job.brokers(),
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1);
        consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(partitions);
    }

    /**
     * Waits for more records, and returns the {@link System#nanoTime} at which the last was committed.
     *
     * <p>Reading them would take CPU from the engine, so this watches offsets. Commit markers have
     * offsets too, so the topic must also fall quiet with no transaction open. An engine that stalls
     * short of the count is left for the comparison of outputs to report.
     */
    long await(long records, Child engine) throws Exception {
        long wanted = settledEnd + records;
        long movedAt = System.nanoTime();
        while (true) {
            Thread.sleep(POLL.toMillis());
            engine.checkAlive();
            long end = end(IsolationLevel.READ_COMMITTED);
            long still = System.nanoTime() - movedAt;
            if (end != settledEnd) {
                settledEnd = end;
                movedAt += still;
            } else if (still > STALLED.toNanos()
                    || still > QUIET.toNanos() && end >= wanted && end == end(IsolationLevel.READ_UNCOMMITTED)) {
                return movedAt;
            }
        }
    }

    /** Reads all that has been committed since the last read. */
    Digest read() {
        Digest digest = new Digest();
        Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
        while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
            poll().forEach(record -> digest.accept(record.key(), record.value()));
        }
        return digest;
    }

    ConsumerRecords<byte[], byte[]> poll() {
        return consumer.poll(POLL);
    }

    @Override
    public void close() {
        consumer.close();
    }

    /** The sum of the partitions' end offsets. */
    private long end(IsolationLevel isolation) throws Exception {
        var latest = partitions.stream().collect(Collectors.toMap(partition -> partition, any -> OffsetSpec.latest()));
        var ends = admin.listOffsets(latest, new ListOffsetsOptions(isolation)).all().get();
        return ends.values().stream().mapToLong(end -> end.offset()).sum();
    }
}
