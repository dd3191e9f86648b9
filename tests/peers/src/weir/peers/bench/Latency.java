package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.peers.workloads.Event;
import weir.peers.workloads.PassThrough;
import weir.peers.workloads.Regrouping;
import weir.peers.workloads.Workload;

/**
 * The time from producing a record to reading its result with {@code read_committed}, at a steady rate. It counts
 * from when each record was due, so a late sender hides nothing.
 */
record Latency(double p50Ms, double p99Ms) {
    /** Weir commits this soon whenever it has caught up, so at this interval all commit equally often. */
    static final int SHORT_INTERVAL_MS = 20;
    private static final int WARM_UP_SECONDS = 10;

    /** What is timed. The workload must give one result for each record, whose key is the record's index. */
    record Scenario(String name, Workload workload, int recordsPerSecond, boolean isRemote) {
        static final Scenario PASS_THROUGH = new Scenario("pass-through", new PassThrough(), 10_000, false);
        static final Scenario ONE_QUERY = new Scenario("one query", Regrouping.ONE_QUERY, 100, false);
        static final Scenario MANY_PARTITIONS = new Scenario("64 partitions", Regrouping.MANY_PARTITIONS, 100, false);
        static final Scenario MANY_QUERIES = new Scenario("50 queries", Regrouping.MANY_QUERIES, 100, false);
        static final List<Scenario> AT_SCALE =
                List.of(ONE_QUERY, MANY_PARTITIONS, MANY_QUERIES, new Scenario("50 ms link", Regrouping.ONE_QUERY, 100, true));
    }

    /** When each record is to be sent, by {@link System#nanoTime}. */
    private record Schedule(long start, int recordsPerSecond) {
        long due(int index) {
            return start + index * 1_000_000_000L / recordsPerSecond;
        }
    }

    /** Each engine runs alone, after a backlog has warmed it. */
    static Latency measure(Rig rig, Engine engine, Scenario scenario, int commitIntervalMs, int seconds) throws Exception {
        System.err.printf("latency, %s, %s, committing every %d ms: %d s%n", scenario.name(), engine.name(), commitIntervalMs, seconds);
        Workload workload = scenario.workload();
        Application application = rig.start(workload, List.of(engine), commitIntervalMs, scenario.isRemote()).get(0);
        List<Event> backlog = workload.generate(0, workload.recordsPerRun() / 3);
        application.run(backlog, Digest.expected(workload, workload.oracle(), backlog), rig.broker(), Optional.empty());

        List<Event> events = workload.generate(1, (WARM_UP_SECONDS + seconds) * scenario.recordsPerSecond());
        Latency latency = measure(application, events.stream().map(Event::value).toList(), scenario.recordsPerSecond());
        rig.clear();
        return latency;
    }

    private static Latency measure(Application application, List<byte[]> values, int recordsPerSecond) throws Exception {
        try (Producer<byte[], byte[]> producer = application.input().liveProducer()) {
            Schedule schedule = new Schedule(System.nanoTime(), recordsPerSecond);
            var sending = CompletableFuture.runAsync(() -> send(producer, application.job().inputs().get(0), values, schedule));
            long[] nanos = receive(application, values.size(), schedule);
            sending.join();
            long[] sorted = Arrays.stream(nanos).skip(WARM_UP_SECONDS * recordsPerSecond).sorted().toArray();
            return new Latency(sorted[sorted.length / 2] / 1e6, sorted[(int) (sorted.length * 0.99)] / 1e6);
        }
    }

    /** Sends each value when it is due, with its index as the key. */
    private static void send(Producer<byte[], byte[]> producer, String topic, List<byte[]> values, Schedule schedule) {
        for (int index = 0; index < values.size(); index++) {
            while (System.nanoTime() - schedule.due(index) < 0) {
                LockSupport.parkNanos(1_000_000);
            }
            producer.send(new ProducerRecord<>(topic, String.valueOf(index).getBytes(UTF_8), values.get(index)));
        }
    }

    private static long[] receive(Application application, int records, Schedule schedule) throws Exception {
        long[] nanos = new long[records];
        long deadline = schedule.due(records) + Application.STALLED.toNanos();
        for (int received = 0; received < records; ) {
            application.process().checkAlive();
            var batch = application.output().poll();
            long now = System.nanoTime();
            if (now - deadline > 0) {
                throw application.process().failure("passed on only %,d of %,d records".formatted(received, records));
            }
            for (var record : batch) {
                int index = Integer.parseInt(new String(record.key(), UTF_8));
                if (nanos[index] != 0) {
                    throw application.process().failure("passed on the record " + index + " twice");
                }
                nanos[index] = now - schedule.due(index);
                received++;
            }
        }
        return nanos;
    }
}
