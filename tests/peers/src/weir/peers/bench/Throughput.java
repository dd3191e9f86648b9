package weir.peers.bench;

import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.ToDoubleFunction;

/**
 * Times engines as they work off the same backlogs.
 *
 * <p>Each engine keeps one process throughout, so that a JVM stays warm, and they take turns. A run
 * starts and ends with nothing in flight, so all the CPU time in between belongs to its records.
 */
final class Throughput {
    record Run(int records, double seconds, double cpuSeconds, double jitSeconds, double brokerCpuSeconds) {
        double recordsPerCpuSecond() {
            return records / cpuSeconds;
        }

        double recordsPerSecond() {
            return records / seconds;
        }
    }

    /** One engine's figures. */
    static final class Result {
        final List<Run> warmUps = new ArrayList<>();
        final List<Run> runs = new ArrayList<>();
        long peakRssBytes;
        boolean correct = true;

        double median(ToDoubleFunction<Run> figure) {
            double[] sorted = runs.stream().mapToDouble(figure).sorted().toArray();
            return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
        }

        /** The range over the runs, as a share of the median. */
        double spread(ToDoubleFunction<Run> figure) {
            var all = runs.stream().mapToDouble(figure).summaryStatistics();
            return (all.getMax() - all.getMin()) / median(figure);
        }
    }

    /** The smallest time that /proc can show, which keeps the rates of tiny runs finite. */
    private static final double TICK_SECONDS = 0.01;

    private final Child broker;
    private final Workload workload;
    private final Options options;
    private final int records;

    Throughput(Rig rig, Workload workload, Options options) {
        this.broker = rig.broker();
        this.workload = workload;
        this.options = options;
        this.records = (int) (workload.recordsPerRun() * options.scale);
    }

    Map<String, Result> measure(List<Application> applications) throws Exception {
        Map<String, Result> results = new LinkedHashMap<>();
        applications.forEach(application -> results.put(application.engine(), new Result()));
        List<Application> turns = new ArrayList<>(applications);
        Workload.Oracle oracle = workload.oracle();

        for (int round = 1; round <= options.warmUps + options.runs; round++) {
            boolean warmUp = round <= options.warmUps;
            String label = warmUp ? "warm-up " + round : "run " + (round - options.warmUps);
            Digest expected = new Digest();
            workload.generate(round, records, (key, value) -> oracle.process(key, value, expected));

            for (Application application : turns) {
                Run run = run(application, round, expected.records());
                Optional<String> difference = application.output().read().differenceFrom(expected);
                Result result = results.get(application.engine());
                (warmUp ? result.warmUps : result.runs).add(run);
                result.peakRssBytes = application.process().peakRssBytes();
                result.correct &= difference.isEmpty();
                System.err.printf("%s, %s, %s: %,.0f records per CPU second, in %.1f s%s%n",
                        workload.name(), label, application.engine(), run.recordsPerCpuSecond(), run.seconds(),
                        difference.map(text -> "; WRONG OUTPUT: " + text).orElse(""));
            }
            Collections.rotate(turns, -1);
        }
        return results;
    }

    private Run run(Application application, long seed, long outputs) throws Exception {
        Child engine = application.process();
        application.input().stage(workload, seed, records);
        double jit = engine.jitSeconds();
        double cpu = engine.cpuSeconds();
        double brokerCpu = broker.cpuSeconds();
        long start = System.nanoTime();
        application.input().release();
        long end = application.output().await(outputs, engine);
        // CPU time runs on through the quiet second that ends the wait, so work put off until after a commit counts.
        return new Run(
                records,
                (end - start) / 1e9,
                Math.max(engine.cpuSeconds() - cpu, TICK_SECONDS),
                engine.jitSeconds() - jit,
                broker.cpuSeconds() - brokerCpu);
    }
}
