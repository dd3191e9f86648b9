package weir.peers.bench;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalDouble;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;
import weir.peers.bench.Latency.Scenario;

/** Weir's figures as ratios, each beside what it is meant to be. Those that were not measured are left out. */
final class Targets {
    private static final String RATE = "records_per_cpu_second";

    private Targets() {}

    static List<String> of(JsonNode report) {
        JsonNode all = report.get("workloads");
        List<JsonNode> stateful = all.valueStream().filter(workload -> workload.get("stateful").asBoolean()).toList();
        List<JsonNode> stateless = all.valueStream().filter(workload -> !stateful.contains(workload)).toList();
        List<String> lines = new ArrayList<>();
        add(lines, "stateful, geometric mean, to Kafka Streams", 5, mean(ratios(stateful.stream(), "kafka-streams", RATE)));
        add(lines, "stateful, least, to Kafka Streams", 3, ratios(stateful.stream(), "kafka-streams", RATE).min());
        add(lines, "stateless, geometric mean, to Kafka Streams", 2.5, mean(ratios(stateless.stream(), "kafka-streams", RATE)));
        add(lines, "stateful, geometric mean, to Flink", 4, mean(ratios(stateful.stream(), "flink", RATE)));
        add(lines, "any workload, least, to Flink", 1, ratios(all.valueStream(), "flink", RATE).min());
        add(lines, "pass-through, to the copy loop", 0.8, ratios(all.valueStream(), "copy-loop", RATE).min());
        add(lines, "Kafka Streams' peak memory to Weir's, geometric mean", 4,
                mean(ratios(all.valueStream(), "kafka-streams", "peak_rss_bytes").map(ratio -> 1 / ratio)));
        JsonNode p99 = report.get("latency_p99_ms");
        add(lines, "Kafka Streams' p99 latency to Weir's", 2, ratio(p99.path("kafka-streams"), p99.path("weir")).min());
        addAtMost(lines, "p50 latency at 64 partitions, to that at 4", 3, latencyRatio(report, Scenario.MANY_PARTITIONS));
        addAtMost(lines, "p50 latency with 50 queries, to that with one", 10, latencyRatio(report, Scenario.MANY_QUERIES));
        JsonNode workers = report.path("records_per_second_by_workers");
        add(lines, "two workers to one", 1.6, ratio(workers.path("2"), workers.path("1")).min());
        return lines;
    }

    private static void add(List<String> lines, String what, double least, OptionalDouble ratio) {
        ratio.ifPresent(found -> lines.add(line(what, found, found >= least, least)));
    }

    private static void addAtMost(List<String> lines, String what, double most, OptionalDouble ratio) {
        ratio.ifPresent(found -> lines.add(line(what, found, found <= most, most)));
    }

    private static String line(String what, double found, boolean isMet, double target) {
        return "%-54s %5.2f  %s %.1f".formatted(what, found, isMet ? "meets" : "MISSES", target);
    }

    private static OptionalDouble latencyRatio(JsonNode report, Scenario scenario) {
        JsonNode all = report.path("latency_at_scale");
        return ratio(
                        all.path(scenario.name()).path("weir").path("p50_ms"),
                        all.path(Scenario.ONE_QUERY.name()).path("weir").path("p50_ms"))
                .min();
    }

    private static DoubleStream ratios(Stream<JsonNode> workloads, String peer, String figure) {
        return workloads
                .map(workload -> workload.get("engines"))
                .flatMapToDouble(engines -> ratio(engines.path("weir").path(figure), engines.path(peer).path(figure)));
    }

    private static DoubleStream ratio(JsonNode above, JsonNode below) {
        return above.isNumber() && below.isNumber() ? DoubleStream.of(above.asDouble() / below.asDouble()) : DoubleStream.empty();
    }

    private static OptionalDouble mean(DoubleStream ratios) {
        return ratios.map(Math::log).average().stream().map(Math::exp).findAny();
    }
}
