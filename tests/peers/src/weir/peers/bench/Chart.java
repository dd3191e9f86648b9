package weir.peers.bench;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** Draws each engine's records per CPU second as a multiple of Kafka Streams', in SVG. */
final class Chart {
    private static final Map<String, String> COLOURS = Map.of(
            "weir", "#0b6e99", "weir-expressions", "#7cb9d4", "kafka-streams", "#666", "flink", "#d9822b",
            "flink-heap", "#edc196");
    private static final int WIDTH = 720;
    private static final int LEFT = 130;
    private static final int LONGEST = 440;
    private static final int BAR = 13;

    private Chart() {}

    static String of(JsonNode workloads) {
        var compared = workloads.propertyStream().filter(entry -> entry.getValue().get("engines").has("kafka-streams")).toList();
        double most = compared.stream()
                .flatMap(entry -> multiples(entry.getValue()).values().stream())
                .reduce(1.0, Math::max);
        StringBuilder shapes = new StringBuilder(text(8, 18, "Records per CPU second, as a multiple of Kafka Streams'"));
        int y = 30;
        for (var workload : compared) {
            shapes.append(text(8, y + BAR - 3, workload.getKey()));
            for (var bar : multiples(workload.getValue()).entrySet()) {
                int length = (int) (bar.getValue() / most * LONGEST);
                shapes.append("<rect x='%d' y='%d' width='%d' height='%d' fill='%s'/>\n"
                        .formatted(LEFT, y, length, BAR - 1, COLOURS.getOrDefault(bar.getKey(), "#bbb")));
                shapes.append(text(LEFT + length + 5, y + BAR - 3, String.format(Locale.ROOT, "%.1f %s", bar.getValue(), bar.getKey())));
                y += BAR;
            }
            y += 8;
        }
        return """
                <svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='11'>
                <rect width='100%%' height='100%%' fill='white'/>
                %s</svg>
                """.formatted(WIDTH, y, shapes);
    }

    private static Map<String, Double> multiples(JsonNode workload) {
        JsonNode engines = workload.get("engines");
        double base = engines.get("kafka-streams").get("records_per_cpu_second").asDouble();
        Map<String, Double> multiples = new LinkedHashMap<>();
        engines.forEachEntry((name, figures) -> multiples.put(name, figures.get("records_per_cpu_second").asDouble() / base));
        return multiples;
    }

    private static String text(int x, int y, String text) {
        return "<text x='%d' y='%d'>%s</text>\n".formatted(x, y, text);
    }
}
