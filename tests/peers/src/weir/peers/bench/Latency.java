package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * The time from producing a record to reading it with {@code read_committed}, through a pass-through
 * application at a steady rate. It counts from when each record was due, so a late sender hides nothing.
 */
record Latency(double p50Ms, double p99Ms) {
    static final int RECORDS_PER_SECOND = 10_000;
    private static final long NANOS_PER_RECORD = 1_000_000_000L / RECORDS_PER_SECOND;
    private static final int WARM_UP_RECORDS = 5 * RECORDS_PER_SECOND;

    static Latency measure(Application application, int seconds) throws Exception {
        System.err.printf("latency, %s: %d s%n", application.engine(), seconds);
        List<byte[]> values = new ArrayList<>();
        new PassThrough().generate(0, WARM_UP_RECORDS + seconds * RECORDS_PER_SECOND, (key, value) -> values.add(value));

        try (Producer<byte[], byte[]> producer = application.input().liveProducer()) {
            long start = System.nanoTime();
            var sending = CompletableFuture.runAsync(() -> send(producer, application.input().topic(), values, start));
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
        long deadline = due(start, records) + Output.STALLED.toNanos();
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
