package weir.peers.bench;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;

/** The benchmark's command line. */
final class Options {
    private static final String USAGE = """
            usage: make bench BENCH_ARGS='[OPTION VALUE]...'
              --workloads A,B      of %s (default: all)
              --engines A,B        of %s
                                   (default: %s)
              --scale X            multiplies the number of records in a run (default 1)
              --warm-ups N         runs that are not counted (default 6)
              --runs N             runs that are counted (default 5)
              --latency-seconds N  measured after pass-through; 0 skips it (default 15)
              --idle-seconds N     measured after word-count; 0 skips it (default 20)
              --output FILE        (default dist/bench.json)
            """;

    List<Workload> workloads = Bench.WORKLOADS;
    List<Engine> engines = defaultEngines();
    double scale = 1;
    int warmUps = 6;
    int runs = 5;
    int latencySeconds = 15;
    int idleSeconds = 20;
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
        if (options.workloads.stream().allMatch(workload -> options.enginesFor(workload).isEmpty())) {
            refuse("none of these engines runs any of these workloads");
        }
        return options;
    }

    List<Engine> enginesFor(Workload workload) {
        return engines.stream().filter(engine -> engine.runs(workload)).toList();
    }

    private void set(String option, String value) {
        switch (option) {
            case "--workloads" -> workloads = choose(value, Bench.WORKLOADS, Workload::name);
            case "--engines" -> engines = choose(value, Bench.ENGINES, Engine::name);
            case "--scale" -> scale = atLeast(0.001, Double.parseDouble(value));
            case "--warm-ups" -> warmUps = atLeast(1, Integer.parseInt(value));
            case "--runs" -> runs = atLeast(1, Integer.parseInt(value));
            case "--latency-seconds" -> latencySeconds = atLeast(0, Integer.parseInt(value));
            case "--idle-seconds" -> idleSeconds = atLeast(0, Integer.parseInt(value));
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

    private static List<Engine> defaultEngines() {
        return Bench.ENGINES.stream().filter(Engine::byDefault).toList();
    }

    private static <T> String names(List<T> all, Function<T, String> name) {
        return all.stream().map(name).collect(Collectors.joining(", "));
    }

    private static String usage() {
        return USAGE.formatted(
                names(Bench.WORKLOADS, Workload::name),
                names(Bench.ENGINES, Engine::name),
                names(defaultEngines(), Engine::name));
    }

    private static void refuse(String reason) {
        System.err.print("error: " + reason + "\n" + usage());
        System.exit(2);
    }
}
