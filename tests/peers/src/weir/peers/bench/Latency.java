package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.peers.workloads.Event;
import weir.peers.workloads.PassThrough;
import weir.peers.workloads.Workload;

/**
 * The time from producing a record to reading it with {@code read_committed}, through a pass-through
 * application at a steady rate. It counts from when each record was due, so a late sender hides nothing.
 */
record Latency(double p50Ms, double p99Ms) {
    static final int RECORDS_PER_SECOND = 10_000;
    /** Weir commits this soon whenever it has caught up, so at this interval all commit equally often. */
    static final int SHORT_INTERVAL_MS = 20;
    private static final long NANOS_PER_RECORD = 1_000_000_000L / RECORDS_PER_SECOND;
    private static final int WARM_UP_RECORDS = 10 * RECORDS_PER_SECOND;

    /** Each engine runs alone, after a backlog has warmed it. */
    static Latency measure(Rig rig, Engine engine, int commitIntervalMs, int seconds) throws Exception {
        System.err.printf("latency, %s, committing every %d ms: %d s%n", engine.name(), commitIntervalMs, seconds);
        Workload workload = new PassThrough();
        Application application = rig.start(workload, List.of(engine), commitIntervalMs).get(0);
        List<Event> backlog = workload.generate(0, 500_000);
        application.run(backlog, Digest.expected(workload, workload.oracle(), backlog), rig.broker());
        List<Event> events = workload.generate(1, WARM_UP_RECORDS + seconds * RECORDS_PER_SECOND);
        Latency latency = measure(application, events.stream().map(Event::value).toList());
        rig.clear();
        return latency;
    }

    private static Latency measure(Application application, List<byte[]> values) throws Exception {
        try (Producer<byte[], byte[]> producer = application.input().liveProducer()) {
            long start = System.nanoTime();
            var sending = CompletableFuture.runAsync(() -> send(producer, application.job().inputs().get(0), values, start));
            long[] nanos = receive(application, values.size(), start);
            sending.join();
            long[] sorted = Arrays.stream(nanos).skip(WARM_UP_RECORDS).sorted().toArray();
            return new Latency(sorted[sorted.length / 2] / 1e6, sorted[(int) (sorted.length * 0.99)] / 1e6);
        }
    }

    /** Sends each value when it is due, with its index as the key. */
    private static void send(Producer<byte[], byte[]> producer, String topic, List<byte[]> values, long start) {
        for (int index = 0; index < values.size(); index++) {
            while (System.nanoTime() - due(start, index) < 0) {
                LockSupport.parkNanos(1_000_000);
            }
            producer.send(new ProducerRecord<>(topic, String.valueOf(index).getBytes(UTF_8), values.get(index)));
        }
    }

    private static long[] receive(Application application, int records, long start) throws Exception {
        long[] nanos = new long[records];
        long deadline = due(start, records) + Application.STALLED.toNanos();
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
                nanos[index] = now - due(start, index);
                received++;
            }
        }
        return nanos;
    }

    private static long due(long start, int index) {
        return start + index * NANOS_PER_RECORD;
    }
}
