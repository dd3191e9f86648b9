package weir.peers.bench;

import java.nio.file.Path;
import java.util.List;
import weir.peers.bench.Latency.Scenario;
import weir.peers.workloads.WordCount;
import weir.peers.workloads.Workload;

/** Measures Weir and its peers on one broker. docs/performance.md describes the method. */
public final class Bench {
    static final Path ROOT = Path.of(System.getProperty("weir.root", "."));

    private Bench() {}

    public static void main(String[] args) throws Exception {
        Options options = Options.parse(args);
        Report report = new Report(options);
        try (Rig rig = new Rig()) {
            measure(rig, options, report);
        } catch (Failure e) {
            System.err.println("error: " + e.getMessage());
            System.exit(1);
        }
        report.print(System.out);
        report.write(options.output);
        System.err.println("\nWrote " + options.output);
        if (!report.outputsAgree()) {
            System.err.println("error: outputs disagree, so the figures are void");
            System.exit(1);
        }
    }

    private static void measure(Rig rig, Options options, Report report) throws Exception {
        for (Workload workload : options.workloads) {
            List<Engine> engines = options.enginesFor(workload);
            if (!engines.isEmpty()) {
                report.addThroughput(workload, Throughput.measure(rig, workload, engines, options));
                report.write(options.output);
            }
        }
        if (options.parts.contains("latency")) {
            for (Engine engine : options.enginesFor(Scenario.PASS_THROUGH.workload())) {
                report.addLatency(
                        engine.name(),
                        Latency.measure(rig, engine, Scenario.PASS_THROUGH, Job.COMMIT_INTERVAL_MS, options.seconds),
                        Latency.measure(rig, engine, Scenario.PASS_THROUGH, Latency.SHORT_INTERVAL_MS, options.seconds));
            }
        }
        if (options.parts.contains("latency-at-scale")) {
            for (Scenario scenario : Scenario.AT_SCALE) {
                for (Engine engine : options.enginesFor(scenario.workload())) {
                    Latency latency = Latency.measure(rig, engine, scenario, Job.COMMIT_INTERVAL_MS, options.seconds);
                    report.addLatencyAtScale(scenario.name(), engine.name(), latency);
                }
            }
        }
        if (options.parts.contains("idle")) {
            Idle.measure(rig, options.enginesFor(new WordCount()), options.seconds).forEach(report::addIdle);
        }
        if (options.parts.contains("workers")) {
            report.addWorkers(Workers.measure(rig.folder(), options));
        }
    }
}
