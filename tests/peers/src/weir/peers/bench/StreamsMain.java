package weir.peers.bench;

import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import weir.peers.workloads.Regrouping;
import weir.peers.workloads.Workload;

/** The process that {@link StreamsEngine} starts. */
public final class StreamsMain {
    private StreamsMain() {}

    public static void main(String[] args) {
        Workload workload = Options.named(
                args[0], Stream.concat(Workload.ALL.stream(), Regrouping.ALL.stream()).toList(), Workload::name);
        Job job = new Job(workload, args[1], args[2], Path.of(args[3]), Integer.parseInt(args[4]));
        Properties settings = settings(job);
        StreamsBuilder builder = new StreamsBuilder();
        workload.defineAll(builder, input -> builder.stream(job.topic(input)), (topic, output) -> output.to(job.topic(topic)));

        KafkaStreams streams = new KafkaStreams(builder.build(settings), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(Duration.ofSeconds(10))));
        streams.start();
    }

    private static Properties settings(Job job) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, job.name());
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, job.brokers());
        settings.put(StreamsConfig.STATE_DIR_CONFIG, job.folder().resolve("state").toString());
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, Job.THREADS);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, job.commitIntervalMs());
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        // So that a join's sides keep in step when one backlog appears a moment before the other.
        settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, job.workload().joinsStreams() ? 100 : 0);
        settings.put(StreamsConfig.TOPOLOGY_OPTIMIZATION_CONFIG, StreamsConfig.OPTIMIZE);
        settings.put(StreamsConfig.producerPrefix(ProducerConfig.COMPRESSION_TYPE_CONFIG), Job.COMPRESSION);
        // The defaults for these three cost throughput: 16 KiB batches, and small socket buffers.
        settings.put(StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), 256 * 1024);
        settings.put(StreamsConfig.producerPrefix(ProducerConfig.SEND_BUFFER_CONFIG), -1);
        settings.put(StreamsConfig.consumerPrefix(ConsumerConfig.RECEIVE_BUFFER_CONFIG), -1);
        return settings;
    }
}
