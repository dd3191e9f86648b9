package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import weir.peers.logic.Json;
import weir.peers.workloads.Workload;

/**
 * Weir with its default settings, as it is built in the checkout {@code root}. {@code variant} ends the name of the
 * manifest that it runs.
 */
record WeirEngine(String name, Path root, String variant) implements Engine {
    static final Path PROGRAM = Bench.ROOT.resolve("dist/weir");
    private static final Pattern SETTING = Pattern.compile("\\b(component|topic) = \"([^\"]+)\"");
    private static final Pattern SQL_TOPIC = Pattern.compile("KAFKA_TOPIC = '([^']+)'");

    /** A baseline whose manual lacks this setting runs without it. */
    private static final String CACHE_SETTING = "cache.max.bytes.buffering";

    /** This checkout, and then any other that WEIR_BASELINE names. */
    static Stream<Engine> all() {
        Stream<Engine> baseline = Stream.ofNullable(System.getenv("WEIR_BASELINE"))
                .flatMap(root -> variants("weir-baseline", Path.of(root)));
        return Stream.concat(variants("weir", Bench.ROOT), baseline);
    }

    private static Stream<Engine> variants(String name, Path root) {
        return Stream.of("", "-expressions").map(variant -> new WeirEngine(name + variant, root, variant));
    }

    @Override
    public boolean runs(Workload workload) {
        return definition(workload).isPresent() || (variant.isEmpty() && workload.sql().isPresent());
    }

    /** It writes state to RocksDB every 15 seconds. */
    @Override
    public boolean putsWorkOff() {
        return true;
    }

    @Override
    public Optional<String> group(Job job) {
        return Optional.of("weir.default." + job.name());
    }

    @Override
    public List<String> command(Job job) throws IOException {
        Workload workload = job.workload();
        Optional<Path> file = definition(workload);
        String text = file.isPresent() ? Files.readString(file.get()) : workload.sql().orElseThrow();
        String moved = SETTING.matcher(text).replaceAll(setting -> {
            String value = setting.group(2);
            Object own = setting.group(1).equals("topic")
                    ? job.topic(value)
                    : root.resolve(workload.manifest()).toAbsolutePath().resolveSibling(value);
            return "$1 = " + Matcher.quoteReplacement(new String(Json.write(own.toString()), UTF_8));
        });
        moved = SQL_TOPIC.matcher(moved).replaceAll(setting -> "KAFKA_TOPIC = '" + job.topic(setting.group(1)) + "'");
        if (!root.equals(Bench.ROOT) && !Files.readString(root.resolve("docs/sql.md")).contains(CACHE_SETTING)) {
            moved = moved.replaceAll("SET '" + CACHE_SETTING + "'.*", "");
        }
        Path copy = job.folder().resolve(file.map(Path::getFileName).orElse(Path.of("app.sql")));
        List<String> command = new ArrayList<>(List.of(
                root.resolve("dist/weir").toString(),
                "run", Files.writeString(copy, moved).toString(),
                "--brokers", job.brokers(),
                "--data-dir", job.folder().resolve("data").toString(),
                "--workers", String.valueOf(Job.THREADS),
                "--commit-interval", job.commitIntervalMs() + "ms",
                "--name", job.name()));
        workload.memoryBudget().ifPresent(mebibytes -> command.add("--memory=" + mebibytes + "MiB"));
        return command;
    }

    /** The workload's manifest or SQL script. A baseline runs this checkout's too, but with components of its own. */
    private Optional<Path> definition(Workload workload) {
        return Stream.of(".toml", ".sql")
                .map(ending -> Bench.ROOT.resolve(workload.manifest() + variant + ending))
                .filter(Files::exists)
                .findFirst();
    }
}
