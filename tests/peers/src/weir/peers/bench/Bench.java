package weir.peers.bench;

import java.nio.file.Path;
import java.util.List;

/** Measures Weir and its peers on one broker. docs/performance.md describes the method. */
public final class Bench {
    static final Path ROOT = Path.of(System.getProperty("weir.root", "."));
    static final List<Workload> WORKLOADS = List.of(new WordCount(), new PassThrough());
    static final List<Engine> ENGINES =
            List.of(new WeirEngine(), new StreamsEngine(true), new StreamsEngine(false), new CopyLoopEngine());

    private Bench() {}

    public static void main(String[] args) throws Exception {
        Options options = Options.parse(args);
        Report report = new Report(options);
        try (Rig rig = new Rig()) {
            for (Workload workload : options.workloads) {
                measure(rig, workload, options, report);
            }
        } catch (Failure e) {
            System.err.println("error: " + e.getMessage());
            System.exit(1);
        }
        report.print(System.out);
        report.write(options.output);
        if (!report.outputsAgree()) {
            System.err.println("error: outputs disagree, so the figures are void");
            System.exit(1);
        }
    }

    private static void measure(Rig rig, Workload workload, Options options, Report report) throws Exception {
        List<Engine> engines = options.enginesFor(workload);
        if (engines.isEmpty()) {
            return;
        }
        List<Application> applications = rig.start(workload, engines);
        report.addThroughput(workload, new Throughput(rig, workload, options).measure(applications));
        if (workload instanceof PassThrough && options.latencySeconds > 0) {
            for (Application application : applications) {
                report.addLatency(application.engine(), Latency.measure(application, options.latencySeconds));
            }
        }
        rig.clear();

        if (workload instanceof WordCount && options.idleSeconds > 0) {
            Idle.measure(rig.start(workload, engines), workload, options.idleSeconds).forEach(report::addIdle);
            rig.clear();
        }
    }
}
