package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.StreamsConfig.InternalConfig;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers;
import weir.peers.Folders;
import weir.peers.oracle.Answer.Output;

/** One case on a fresh test driver. */
final class Run {
    private final Answer answer = new Answer(new ArrayList<>(), new ArrayList<>());
    private int cause;

    private Run() {}

    static Answer of(JsonNode operator, JsonNode inputs) throws IOException {
        Path state = Files.createTempDirectory("weir-oracle");
        try {
            Properties settings = settings(state);
            StreamsBuilder builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(settings)));
            Run run = new Run();
            run.collect(define(builder, operator));
            try (TopologyTestDriver driver = new TopologyTestDriver(builder.build(settings), settings)) {
                run.feed(driver, inputs);
            }
            return run.answer;
        } finally {
            Folders.delete(state);
        }
    }

    private static KStream<?, ?> define(StreamsBuilder builder, JsonNode operator) {
        String type = operator.required("type").asText();
        return switch (type) {
            case "aggregate" -> Unwindowed.aggregate(builder, operator);
            case "table_regroup" -> Unwindowed.regroup(builder, operator);
            case "table" -> Unwindowed.table(builder, operator);
            case "window_aggregate" -> Windows.aggregate(builder, operator);
            case "stream_stream_join" -> new Join(builder, operator).streams();
            case "stream_table_join" -> new Join(builder, operator).streamAndTable();
            case "stream_global_join" -> new Join(builder, operator).streamAndGlobalTable();
            case "table_table_join" -> new Join(builder, operator).tables();
            case "foreign_key_join" -> new Join(builder, operator).tablesByForeignKey();
            case "punctuate" -> Punctuation.define(builder, operator);
            default -> throw new IllegalArgumentException("no operator " + type);
        };
    }

    private static Properties settings(Path state) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "oracle");
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, "unused.invalid:9092");
        settings.put(StreamsConfig.STATE_DIR_CONFIG, state.toString());
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DSL_STORE_SUPPLIERS_CLASS_CONFIG, InMemoryDslStoreSuppliers.class);
        // No cache and no throttles: each update comes out during the input that causes it.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0L);
        settings.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
        settings.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
        return settings;
    }

    private <K, V> void collect(KStream<K, V> results) {
        results.process(() -> new Processor<K, V, Void, Void>() {
            @Override
            public void process(Record<K, V> record) {
                Object key = record.key();
                List<Long> window = null;
                if (key instanceof Windowed<?> windowed) {
                    window = List.of(windowed.window().start(), windowed.window().end());
                    key = windowed.key();
                }
                answer.outputs().add(new Output((String) key, window, record.value(), record.timestamp(), cause));
            }
        });
    }

    private void feed(TopologyTestDriver driver, JsonNode inputs) {
        List<? extends Metric> drops = driver.metrics().values().stream()
                .filter(metric -> metric.metricName().name().equals("dropped-records-total"))
                .toList();
        double droppedBefore = 0;
        for (cause = 0; cause < inputs.size(); cause++) {
            JsonNode input = inputs.get(cause);
            driver.createInputTopic(input.get(0).asText(), new StringSerializer(), new StringSerializer())
                    .pipeInput(input.get(1).textValue(), input.get(2).textValue(), input.get(3).asLong());
            double dropped = drops.stream().mapToDouble(metric -> (Double) metric.metricValue()).sum();
            if (dropped > droppedBefore) {
                answer.dropped().add(cause);
            }
            droppedBefore = dropped;
        }
    }
}
