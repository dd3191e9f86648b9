package weir.peers.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Weir with its default settings, running the workload's guest. */
final class WeirEngine implements Engine {
    private static final Pattern COMPONENT = Pattern.compile("(?m)^component\\s*=\\s*\"([^\"]+)\"");

    @Override
    public String name() {
        return "weir";
    }

    @Override
    public List<String> command(Workload workload, Job job) throws IOException {
        Path manifest = Files.writeString(job.folder().resolve("app.toml"), manifest(workload.weirApp(), job));
        return List.of(
                Bench.ROOT.resolve("dist/weir").toString(), "run", manifest.toString(),
                "--brokers", job.brokers(),
                "--data-dir", job.folder().resolve("data").toString(),
                "--workers", String.valueOf(Job.THREADS),
                "--name", job.name());
    }

    /** The application's manifest, moved to the job's topics and folder. */
    private static String manifest(Workload.WeirApp app, Job job) throws IOException {
        Path folder = Bench.ROOT.resolve(app.folder()).toAbsolutePath();
        String text = Files.readString(folder.resolve("app.toml"));
        text = replaceTopic(text, app.input(), job.input());
        text = replaceTopic(text, app.output(), job.output());
        return COMPONENT.matcher(text)
                .replaceAll(match -> Matcher.quoteReplacement("component = \"" + folder.resolve(match.group(1)) + "\""));
    }

    private static String replaceTopic(String manifest, String from, String to) {
        Matcher matcher = Pattern.compile("(?m)^topic\\s*=\\s*\"" + Pattern.quote(from) + "\"").matcher(manifest);
        if (!matcher.find()) {
            throw new Failure("the workload's manifest no longer names the topic " + from);
        }
        return matcher.replaceAll("topic = \"" + to + "\"");
    }
}
