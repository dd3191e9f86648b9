package weir.peers.bench;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import weir.peers.workloads.Workload;

/** The benchmark's command line. */
final class Options {
    private static final List<String> PARTS = List.of("latency", "latency-at-scale", "idle", "workers");
    private static final String USAGE = """
            usage: make bench BENCH_ARGS='[OPTION VALUE]...'
              --only A,B      workloads and other parts (default: all), of
                              %s
              --engines A,B   of %s (default: all)
              --scale X       multiplies the number of records in a run (default 1)
              --warm-ups N    runs that are not counted (default 2)
              --max-warm-ups N  more of them, while a JVM spends over 5%% of its CPU time compiling (default 20)
              --runs N        runs that are counted (default 3)
              --seconds N     of latency, and of idling (default 15)
              --output FILE   (default dist/bench.json); the chart goes beside it
            """;

    List<Workload> workloads = Workload.ALL;
    List<String> parts = all();
    List<Engine> engines = Engine.ALL;
    double scale = 1;
    int warmUps = 2;
    int maxWarmUps = 20;
    int runs = 3;
    int seconds = 15;
    Path output = Bench.ROOT.resolve("dist/bench.json");

    /** Parses the arguments, or explains them and exits. */
    static Options parse(String[] args) {
        if (List.of(args).contains("--help")) {
            System.out.print(usage());
            System.exit(0);
        }
        Options options = new Options();
        for (int i = 0; i < args.length; i += 2) {
            try {
                options.set(args[i], i + 1 < args.length ? args[i + 1] : "");
            } catch (IllegalArgumentException e) {
                refuse(args[i] + ": " + (e instanceof NumberFormatException ? "expected a number" : e.getMessage()));
            }
        }
        if (Collections.disjoint(options.parts, PARTS)
                && options.workloads.stream().allMatch(workload -> options.enginesFor(workload).isEmpty())) {
            refuse("none of these engines runs any of these workloads");
        }
        return options;
    }

    List<Engine> enginesFor(Workload workload) {
        return engines.stream().filter(engine -> engine.runs(workload)).toList();
    }

    private void set(String option, String value) {
        switch (option) {
            case "--only" -> {
                parts = choose(value, all(), Function.identity());
                workloads = Workload.ALL.stream().filter(workload -> parts.contains(workload.name())).toList();
            }
            case "--engines" -> engines = choose(value, Engine.ALL, Engine::name);
            case "--scale" -> scale = atLeast(0.001, Double.parseDouble(value));
            case "--warm-ups" -> warmUps = atLeast(1, Integer.parseInt(value));
            case "--max-warm-ups" -> maxWarmUps = atLeast(1, Integer.parseInt(value));
            case "--runs" -> runs = atLeast(1, Integer.parseInt(value));
            case "--seconds" -> seconds = atLeast(1, Integer.parseInt(value));
            case "--output" -> output = file(value);
            default -> throw new IllegalArgumentException("no such option");
        }
    }

    static <T> T named(String wanted, List<T> all, Function<T, String> name) {
        return all.stream()
                .filter(item -> name.apply(item).equals(wanted))
                .findAny()
                .orElseThrow(() -> new IllegalArgumentException("'" + wanted + "' is not one of " + names(all, name)));
    }

    private static <T> List<T> choose(String list, List<T> all, Function<T, String> name) {
        return Arrays.stream(list.split(",")).distinct().map(wanted -> named(wanted, all, name)).toList();
    }

    private static <N extends Number> N atLeast(N minimum, N value) {
        if (!(value.doubleValue() >= minimum.doubleValue())) {
            throw new IllegalArgumentException("must be at least " + minimum);
        }
        return value;
    }

    private static Path file(String value) {
        if (value.isEmpty()) {
            throw new IllegalArgumentException("expected a file");
        }
        return Path.of(value).toAbsolutePath();
    }

    private static List<String> all() {
        return Stream.concat(Workload.ALL.stream().map(Workload::name), PARTS.stream()).toList();
    }

    private static <T> String names(List<T> all, Function<T, String> name) {
        return all.stream().map(name).collect(Collectors.joining(", "));
    }

    private static String usage() {
        return USAGE.formatted(String.join(", ", all()), names(Engine.ALL, Engine::name));
    }

    private static void refuse(String reason) {
        System.err.print("error: " + reason + "\n" + usage());
        System.exit(2);
    }
}
