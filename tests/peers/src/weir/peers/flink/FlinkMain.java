package weir.peers.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import weir.peers.logic.Auctions;
import weir.peers.logic.AvroShop;
import weir.peers.logic.Shop;

/** Runs one of the benchmark's workloads on a cluster in this JVM, Kafka to Kafka, exactly once. */
public final class FlinkMain {
    /** Key and value. Flink has a fast serializer for tuples. */
    static final TypeInformation<Tuple2<String, byte[]>> RECORD = Types.TUPLE(Types.STRING, Types.PRIMITIVE_ARRAY(Types.BYTE));

    private final String name;
    private final String brokers;
    private final StreamExecutionEnvironment flink;

    private FlinkMain(String name, String brokers, Map<String, String> settings) {
        this.name = name;
        this.brokers = brokers;
        flink = StreamExecutionEnvironment.createLocalEnvironment(Configuration.fromMap(settings));
    }

    /**
     * Takes the workload, the job's name, the brokers, a folder, the commit interval, the number of threads, and
     * RocksDB's memory in MiB. With no memory, state is on the heap.
     */
    public static void main(String[] args) throws Exception {
        Map<String, String> settings = new HashMap<>(Map.of(
                "parallelism.default", args[5],
                "pipeline.object-reuse", "true",
                "restart-strategy.type", "disable",
                "rest.bind-address", "127.0.0.1",
                "io.tmp.dirs", args[3],
                "execution.checkpointing.dir", Path.of(args[3], "checkpoints").toUri().toString(),
                "execution.checkpointing.interval", args[4] + "ms"));
        if (!args[6].equals("0")) {
            settings.putAll(Map.of(
                    "state.backend.type", "rocksdb",
                    "state.backend.rocksdb.use-bloom-filter", "true",
                    "execution.checkpointing.incremental", "true",
                    "taskmanager.memory.managed.size", args[6] + "m"));
        }
        new FlinkMain(args[1], args[2], settings).run(args[0]);
    }

    private void run(String workload) throws Exception {
        switch (workload) {
            case "pass-through" -> write(read("pass-in", false), "pass-out");
            case "filter-map" -> map("purchases", Shop::tax);
            case "sql-avro" -> map("purchases", AvroShop::tax);
            case "nexmark-q1" -> map("bids", Auctions::inEuros);
            case "nexmark-q2" -> map("bids", Auctions::selected);
            case "word-count" -> write(Jobs.wordCount(read("lines", false)), "word-counts");
            case "tumbling", "skewed" -> write(Jobs.tumbling(read("purchases", true)), "out");
            case "sessions" -> write(Jobs.sessions(read("purchases", true)), "out");
            case "sql-group-by" -> write(Jobs.groupByMerchant(read("purchases", false)), "out");
            case "table-join", "large-state", "sql-join" ->
                    write(Joins.tableJoin(read("purchases", false), read("customers", false)), "out");
            case "stream-join" ->
                    write(Joins.streamJoin(read("purchases", true), read("payments", true), Shop.PAID_WITHIN), "out");
            case "repeated-keys-join" ->
                    write(Joins.streamJoin(read("purchases", true), read("payments", true), Shop.SOON_AFTER), "out");
            case "nexmark-q3" -> write(Nexmark.localItems(read("auctions", false), read("persons", false)), "out");
            case "nexmark-q5" -> write(Nexmark.hotItems(read("bids", true)), "out");
            case "nexmark-q7" -> write(Nexmark.highestBid(read("bids", true)), "out");
            case "nexmark-q8" -> write(Nexmark.newUsers(read("auctions", true), read("persons", true)), "out");
            default -> throw new IllegalArgumentException("Flink has no " + workload);
        }
        flink.execute(name);
    }

    private void map(String topic, MapFunction<byte[], byte[]> map) {
        write(Jobs.mapValues(read(topic, false), map), "out");
    }

    private DataStream<Tuple2<String, byte[]>> read(String topic, boolean timed) {
        KafkaSource<Tuple2<String, byte[]>> source = KafkaSource.<Tuple2<String, byte[]>>builder()
                .setBootstrapServers(brokers)
                .setGroupId(name)
                .setTopics(name + "-" + topic)
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setProperty("isolation.level", "read_committed")
                .setProperty("receive.buffer.bytes", "-1")
                .setProperty("max.poll.records", "2000")
                .setProperty("client.id.prefix", topic)
                .setProperty("register.consumer.metrics", "false")
                .setDeserializer(new Decoder())
                .build();
        return flink.fromSource(source, timed ? WatermarkStrategy.forMonotonousTimestamps() : WatermarkStrategy.noWatermarks(), topic);
    }

    private void write(DataStream<Tuple2<String, byte[]>> records, String topic) {
        KafkaRecordSerializationSchema<Tuple2<String, byte[]>> encoder = KafkaRecordSerializationSchema
                .<Tuple2<String, byte[]>>builder()
                .setTopic(name + "-" + topic)
                .setKeySerializationSchema(new Encoder(true))
                .setValueSerializationSchema(new Encoder(false))
                .build();
        records.sinkTo(KafkaSink.<Tuple2<String, byte[]>>builder()
                .setBootstrapServers(brokers)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(name + "-flink")
                .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .setProperty("transaction.timeout.ms", "600000")
                .setProperty("compression.type", "lz4")
                .setProperty("batch.size", String.valueOf(256 * 1024))
                .setProperty("linger.ms", "100")
                .setProperty("send.buffer.bytes", "-1")
                .setProperty("register.producer.metrics", "false")
                .setRecordSerializer(encoder)
                .build());
    }

    /** Flink cannot infer the types of a lambda here. */
    private record Encoder(boolean isKey) implements SerializationSchema<Tuple2<String, byte[]>> {
        @Override
        public byte[] serialize(Tuple2<String, byte[]> record) {
            return isKey ? record.f0.getBytes(UTF_8) : record.f1;
        }
    }

    private static final class Decoder implements KafkaRecordDeserializationSchema<Tuple2<String, byte[]>> {
        private static final long serialVersionUID = 1;

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<String, byte[]>> out) {
            out.collect(Tuple2.of(record.key() == null ? null : new String(record.key(), UTF_8), record.value()));
        }

        @Override
        public TypeInformation<Tuple2<String, byte[]>> getProducedType() {
            return RECORD;
        }
    }
}
