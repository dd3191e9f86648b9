package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import weir.peers.logic.Json;
import weir.peers.workloads.Workload;

/** Weir with its default settings. {@code variant} ends its name, and that of the manifest that it runs. */
record WeirEngine(String variant) implements Engine {
    static final Path PROGRAM = Bench.ROOT.resolve("dist/weir");
    private static final Pattern SETTING = Pattern.compile("\\b(component|topic) = \"([^\"]+)\"");

    @Override
    public String name() {
        return "weir" + variant;
    }

    @Override
    public boolean runs(Workload workload) {
        return variant.isEmpty() || Files.exists(manifest(workload));
    }

    @Override
    public Optional<String> group(Job job) {
        return Optional.of("weir.default." + job.name());
    }

    @Override
    public List<String> command(Job job) throws IOException {
        Path original = manifest(job.workload());
        String moved = SETTING.matcher(Files.readString(original)).replaceAll(setting -> {
            String value = setting.group(2);
            Object own = setting.group(1).equals("topic") ? job.topic(value) : original.resolveSibling(value);
            return "$1 = " + Matcher.quoteReplacement(new String(Json.write(own.toString()), UTF_8));
        });
        return List.of(
                PROGRAM.toString(), "run", Files.writeString(job.folder().resolve("app.toml"), moved).toString(),
                "--brokers", job.brokers(),
                "--data-dir", job.folder().resolve("data").toString(),
                "--workers", String.valueOf(Job.THREADS),
                "--commit-interval", job.commitIntervalMs() + "ms",
                "--name", job.name());
    }

    private Path manifest(Workload workload) {
        return Bench.ROOT.resolve(workload.manifest() + variant + ".toml").toAbsolutePath();
    }
}
