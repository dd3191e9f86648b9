package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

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
import weir.peers.workloads.Workload;

/** A job's output topic, as a {@code read_committed} reader sees it. */
final class Output implements AutoCloseable {
    private final Admin admin;
    private final List<TopicPartition> partitions;
    private final KafkaConsumer<byte[], byte[]> consumer;

    Output(Job job, Admin admin) {
        this.admin = admin;
        partitions = IntStream.range(0, job.workload().partitions())
                .mapToObj(n -> new TopicPartition(job.output(), n))
                .toList();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", job.brokers(),
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1);
        consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(partitions);
    }

    /** Reads all that has been committed since the last read. */
    void read(Workload.Sink sink) {
        Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
        while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
            poll().forEach(record -> sink.accept(new String(record.key(), UTF_8), record.value()));
        }
    }

    ConsumerRecords<byte[], byte[]> poll() {
        return consumer.poll(Application.POLL);
    }

    /** The sum of the partitions' last stable offsets. */
    long end() throws Exception {
        var latest = partitions.stream().collect(Collectors.toMap(partition -> partition, any -> OffsetSpec.latest()));
        var ends = admin.listOffsets(latest, new ListOffsetsOptions(IsolationLevel.READ_COMMITTED)).all().get();
        return ends.values().stream().mapToLong(end -> end.offset()).sum();
    }

    @Override
    public void close() {
        consumer.close();
    }
}
