package weir.peers.bench;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.ToDoubleFunction;
import java.util.stream.Stream;
import weir.peers.bench.Application.Run;
import weir.peers.workloads.Event;
import weir.peers.workloads.Workload;

/**
 * Times engines as they work off the same backlogs.
 *
 * <p>Each engine keeps one process throughout, so that a JVM stays warm, and they take turns. A run
 * starts and ends with nothing in flight, so all the CPU time in between belongs to its records.
 */
final class Throughput {
    /** One engine's figures. */
    static final class Result {
        final List<Run> warmUps = new ArrayList<>();
        final List<Run> runs = new ArrayList<>();
        long peakRssBytes;

        boolean correct() {
            return Stream.concat(warmUps.stream(), runs.stream()).allMatch(run -> run.difference().isEmpty());
        }

        Optional<Run> last() {
            return Stream.concat(warmUps.stream(), runs.stream()).reduce((earlier, later) -> later);
        }

        boolean isWarm() {
            return warmUps.get(warmUps.size() - 1).isWarm();
        }

        double median(ToDoubleFunction<Run> figure) {
            return Throughput.median(runs.stream().mapToDouble(figure).toArray());
        }

        /** The range over the runs, as a share of the median. */
        double spread(ToDoubleFunction<Run> figure) {
            var all = runs.stream().mapToDouble(figure).summaryStatistics();
            return (all.getMax() - all.getMin()) / median(figure);
        }
    }

    private Throughput() {}

    static double median(double[] figures) {
        double[] sorted = Arrays.stream(figures).sorted().toArray();
        return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
    }

    static Map<String, Result> measure(Rig rig, Workload workload, List<Engine> engines, Options options) throws Exception {
        List<Application> turns = new ArrayList<>(rig.start(workload, engines, Job.COMMIT_INTERVAL_MS));
        Map<String, Result> results = new LinkedHashMap<>();
        int records = (int) (workload.recordsPerRun() * options.scale);
        for (Application application : turns) {
            results.put(application.engine().name(), new Result());
            application.preload(workload.preload(records));
        }
        Workload.Oracle oracle = workload.oracle();
        int counted = 0;
        for (int round = 1; counted < options.runs; round++) {
            boolean warmUp = counted == 0 && (round <= options.warmUps
                    || (round <= options.maxWarmUps && !results.values().stream().allMatch(Result::isWarm)));
            String label = warmUp ? "warm-up " + round : "run " + ++counted;
            List<Event> events = workload.generate(round, records);
            Digest expected = Digest.expected(workload, oracle, events);

            for (Application application : turns) {
                Result result = results.get(application.engine().name());
                Run run = application.run(events, expected, rig.broker(), result.last());
                (warmUp ? result.warmUps : result.runs).add(run);
                result.peakRssBytes = application.process().peakRssBytes();
                System.err.printf("%s, %s, %s: %,.0f records per CPU second, in %.1f s%s%n",
                        workload.name(), label, application.engine().name(), run.recordsPerCpuSecond(), run.seconds(),
                        run.difference().map(text -> "; WRONG OUTPUT: " + text).orElse(""));
            }
            Collections.rotate(turns, -1);
        }
        rig.clear();
        return results;
    }
}
