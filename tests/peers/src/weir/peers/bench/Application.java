package weir.peers.bench;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import weir.peers.workloads.Event;

/** A running engine, with the topics that feed it and the one that it writes. */
record Application(Engine engine, Job job, Child process, Input input, Output output, Admin admin) {
    static final Duration POLL = Duration.ofMillis(25);
    static final Duration STALLED = Duration.ofSeconds(60);
    static final double COLD_JIT_SHARE = 0.05;
    private static final Duration QUIET = Duration.ofSeconds(1);

    /** What one backlog took. CPU time runs on through the quiet second after it, so work that is put off counts. */
    record Run(
            int records, long outputs, double seconds, double cpuSeconds, double jitSeconds, double brokerCpuSeconds,
            double cpuAtEnd, Optional<String> difference) {
        double recordsPerCpuSecond() {
            return records / cpuSeconds;
        }

        /** Whether a JVM spent little of the time compiling. */
        boolean isWarm() {
            return jitSeconds <= COLD_JIT_SHARE * cpuSeconds;
        }

        double recordsPerSecond() {
            return records / seconds;
        }
    }

    /** Has the engine read input that gives no output. Only its offsets then show when it is done. */
    void preload(Stream<List<Event>> parts) throws Exception {
        parts.forEach(part -> {
            input.stage(part);
            input.release();
        });
        if (input.staged() > 0) {
            new Progress(Optional.of(engine.group(job).orElse(job.name()))).awaitQuiet();
        }
    }

    /** Has the engine work off a backlog, and compares what it writes. */
    Run run(List<Event> events, Digest expected, Child broker, Optional<Run> previous) throws Exception {
        input.stage(events);
        Progress progress = new Progress(engine.group(job));
        double jit = process.jitSeconds();
        double cpu = previous.filter(run -> engine.putsWorkOff()).map(Run::cpuAtEnd).orElse(process.cpuSeconds());
        double brokerCpu = broker.cpuSeconds();
        long start = System.nanoTime();
        input.release();

        Digest written = new Digest(job.workload());
        while (true) {
            long movedAt = progress.awaitQuiet();
            double cpuSeconds = Math.max(process.cpuSeconds() - cpu, Child.TICK_SECONDS);
            double jitSeconds = process.jitSeconds() - jit;
            double brokerCpuSeconds = broker.cpuSeconds() - brokerCpu;
            output.read(written);
            Optional<String> difference = written.differenceFrom(expected);
            // An engine may pause with work left behind a repartition.
            if (difference.isEmpty() || System.nanoTime() - movedAt > 10 * QUIET.toNanos()) {
                return new Run(events.size(), written.records(), (movedAt - start) / 1e9,
                        cpuSeconds, jitSeconds, brokerCpuSeconds, cpu + cpuSeconds, difference);
            }
        }
    }

    /** Watches offsets, since reading the output would take CPU from the engine. */
    private final class Progress {
        private final Optional<String> group;
        private final long outputBefore;
        private long sum;
        private long movedAt = System.nanoTime();

        Progress(Optional<String> group) throws Exception {
            this.group = group;
            outputBefore = output.end();
        }

        /** Waits until all input is committed and nothing moves. Returns the {@link System#nanoTime} of the last move. */
        long awaitQuiet() throws Exception {
            while (true) {
                Thread.sleep(POLL.toMillis());
                process.checkAlive();
                long read = 0;
                long now = output.end();
                Map<TopicPartition, OffsetAndMetadata> offsets = group.isEmpty()
                        ? Map.of()
                        : admin.listConsumerGroupOffsets(group.get()).partitionsToOffsetAndMetadata().get();
                for (var entry : offsets.entrySet()) {
                    long offset = entry.getValue() == null ? 0 : entry.getValue().offset();
                    read += job.inputs().contains(entry.getKey().topic()) ? offset : 0;
                    now += offset;
                }
                long still = System.nanoTime() - movedAt;
                if (now != sum) {
                    sum = now;
                    movedAt += still;
                } else if (still > QUIET.toNanos() && (group.isEmpty() ? now > outputBefore : read >= input.staged())) {
                    return movedAt;
                } else if (still > STALLED.toNanos()) {
                    throw process.failure("stalled after %,d of %,d records".formatted(read, input.staged()));
                }
            }
        }
    }
}
