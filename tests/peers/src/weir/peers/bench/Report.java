package weir.peers.bench;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import weir.peers.bench.Application.Run;
import weir.peers.bench.Throughput.Result;
import weir.peers.workloads.Workload;

/** The figures, as JSON and as tables. */
final class Report {
    private static final double MIB = 1 << 20;

    private final ObjectNode json = JsonNodeFactory.instance.objectNode();
    private final ObjectNode workloads = json.putObject("workloads");
    private final ObjectNode p50 = json.putObject("latency_p50_ms");
    private final ObjectNode p99 = json.putObject("latency_p99_ms");
    private final ObjectNode equal = json.putObject("latency_at_equal_intervals");
    private final ObjectNode atScale = json.putObject("latency_at_scale");
    private final ObjectNode idle = json.putObject("idle");

    Report(Options options) {
        json.putObject("setup")
                .put("cores", Runtime.getRuntime().availableProcessors())
                .put("architecture", System.getProperty("os.arch"))
                .put("java", Runtime.version().toString())
                .put("partitions", Workload.PARTITIONS)
                .put("threads", Job.THREADS)
                .put("compression", Job.COMPRESSION)
                .put("commit_interval_ms", Job.COMMIT_INTERVAL_MS)
                .put("equal_interval_ms", Latency.SHORT_INTERVAL_MS)
                .put("scale", options.scale)
                .put("latency_records_per_second", Latency.Scenario.PASS_THROUGH.recordsPerSecond());
    }

    void addThroughput(Workload workload, Map<String, Result> results) {
        ObjectNode engines = workloads.putObject(workload.name())
                .put("stateful", workload.stateful())
                .put("outputs_agree", results.values().stream().allMatch(Result::correct))
                .putObject("engines");
        results.forEach((engine, result) -> {
            ObjectNode figures = engines.putObject(engine)
                    .put("records_per_cpu_second", Math.round(result.median(Run::recordsPerCpuSecond)))
                    .put("records_per_second", Math.round(result.median(Run::recordsPerSecond)))
                    .put("peak_rss_bytes", result.peakRssBytes)
                    .put("spread", round(result.spread(Run::recordsPerCpuSecond)))
                    .put("cpu_seconds", round(result.median(Run::cpuSeconds)))
                    .put("broker_cpu_seconds", round(result.median(Run::brokerCpuSeconds)))
                    .put("jit_share", round(result.median(run -> run.jitSeconds() / run.cpuSeconds())))
                    .put("output_correct", result.correct());
            addRuns(figures.putArray("warm_ups"), result.warmUps);
            addRuns(figures.putArray("runs"), result.runs);
        });
    }

    void addLatency(String engine, Latency latency, Latency atEqualIntervals) {
        p50.put(engine, round(latency.p50Ms()));
        p99.put(engine, round(latency.p99Ms()));
        equal.putObject(engine).put("p50_ms", round(atEqualIntervals.p50Ms())).put("p99_ms", round(atEqualIntervals.p99Ms()));
    }

    void addLatencyAtScale(String scenario, String engine, Latency latency) {
        atScale.withObjectProperty(scenario).putObject(engine)
                .put("p50_ms", round(latency.p50Ms()))
                .put("p99_ms", round(latency.p99Ms()));
    }

    void addWorkers(Workers rates) {
        json.putObject("records_per_second_by_workers").put("1", Math.round(rates.one())).put("2", Math.round(rates.two()));
    }

    void addIdle(String engine, Idle cost) {
        idle.putObject(engine)
                .put("threads", cost.threads())
                .put("rss_bytes", cost.rssBytes())
                .put("cpu_share", round(cost.cpuShare()));
    }

    boolean outputsAgree() {
        return workloads.findValues("outputs_agree").stream().allMatch(JsonNode::asBoolean);
    }

    void write(Path file) throws IOException {
        Files.createDirectories(file.getParent());
        Files.writeString(file, json.toPrettyString() + "\n");
        Files.writeString(file.resolveSibling(file.getFileName().toString().replaceFirst("(\\.json)?$", ".svg")), Chart.of(workloads));
    }

    void print(PrintStream out) {
        workloads.forEachEntry((name, workload) -> {
            out.printf("%n%-22s %14s %7s %11s %9s %7s %13s%n",
                    name, "records/CPU s", "spread", "records/s", "peak MiB", "CPU s", "broker CPU s");
            workload.get("engines").forEachEntry((engine, figures) -> out.printf(
                    "  %-20s %,14d %6.1f%% %,11d %,9.0f %7.2f %13.2f%s%n",
                    engine,
                    figures.get("records_per_cpu_second").asLong(),
                    figures.get("spread").asDouble() * 100,
                    figures.get("records_per_second").asLong(),
                    figures.get("peak_rss_bytes").asLong() / MIB,
                    figures.get("cpu_seconds").asDouble(),
                    figures.get("broker_cpu_seconds").asDouble(),
                    caveat(figures)));
        });
        if (!p99.isEmpty()) {
            out.printf("%n%-22s %8s %8s   every %d ms: %8s %8s%n", "latency", "p50 ms", "p99 ms", Latency.SHORT_INTERVAL_MS, "p50 ms", "p99 ms");
            p99.forEachEntry((engine, ms) -> out.printf("  %-20s %8.1f %8.1f %23.1f %8.1f%n",
                    engine, p50.get(engine).asDouble(), ms.asDouble(),
                    equal.get(engine).get("p50_ms").asDouble(), equal.get(engine).get("p99_ms").asDouble()));
        }
        atScale.forEachEntry((scenario, engines) -> {
            out.printf("%n%-22s %8s %8s%n", scenario, "p50 ms", "p99 ms");
            engines.forEachEntry((engine, ms) ->
                    out.printf("  %-20s %8.1f %8.1f%n", engine, ms.get("p50_ms").asDouble(), ms.get("p99_ms").asDouble()));
        });
        if (!idle.isEmpty()) {
            out.printf("%n%-22s %8s %8s %10s%n", "idle", "threads", "MiB", "of a core");
            idle.forEachEntry((engine, cost) -> out.printf("  %-20s %8d %8.0f %9.2f%%%n",
                    engine,
                    cost.get("threads").asLong(),
                    cost.get("rss_bytes").asLong() / MIB,
                    cost.get("cpu_share").asDouble() * 100));
        }
        out.println();
        Targets.of(json).forEach(out::println);
    }

    private static String caveat(JsonNode figures) {
        if (!figures.get("output_correct").asBoolean()) {
            return "  WRONG OUTPUT";
        }
        double jitShare = figures.get("jit_share").asDouble();
        return jitShare > Application.COLD_JIT_SHARE ? "  not warm (%.0f%% JIT): raise --max-warm-ups".formatted(jitShare * 100) : "";
    }

    private static void addRuns(ArrayNode array, List<Run> runs) {
        runs.forEach(run -> array.addObject()
                .put("records", run.records())
                .put("outputs", run.outputs())
                .put("seconds", round(run.seconds()))
                .put("cpu_seconds", round(run.cpuSeconds()))
                .put("jit_seconds", round(run.jitSeconds()))
                .put("broker_cpu_seconds", round(run.brokerCpuSeconds())));
    }

    private static double round(double value) {
        return Math.round(value * 10_000) / 10_000.0;
    }
}
