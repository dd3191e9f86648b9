package weir.peers.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** A process that the benchmark started, and what Linux says it has used. */
record Child(String name, Process process, Path log) {
    /** The unit of the times in /proc. */
    static final double TICK_SECONDS = 0.01;
    private static final int LOG_LINES_SHOWN = 40;

    static Child start(String name, ProcessBuilder builder, Path log) {
        try {
            return new Child(name, builder.redirectError(log.toFile()).start(), log);
        } catch (IOException e) {
            throw new Failure("could not start " + name + "; `make bench` builds it. " + e.getMessage());
        }
    }

    /** The command that runs one of this project's classes in a new JVM. */
    static List<String> java(List<String> options, Class<?> main, String... args) {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(List.of("-Xlog:disable", "--enable-native-access=ALL-UNNAMED"));
        command.addAll(options);
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
        command.addAll(List.of(args));
        return command;
    }

    /** User and system time, over all threads. */
    double cpuSeconds() throws IOException {
        checkAlive();
        return cpuSeconds(Files.readString(proc("stat")));
    }

    /** The part of {@link #cpuSeconds()} that a JVM spent compiling, which shows whether it is warm. */
    double jitSeconds() throws IOException {
        checkAlive();
        double seconds = 0;
        try (Stream<Path> threads = Files.list(proc("task"))) {
            for (Path thread : threads.toList()) {
                try {
                    String stat = Files.readString(thread.resolve("stat"));
                    seconds += stat.contains(" CompilerThre") ? cpuSeconds(stat) : 0;
                } catch (IOException e) {
                    if (Files.exists(thread)) {
                        throw e;
                    }
                }
            }
        }
        return seconds;
    }

    long rssBytes() throws IOException {
        return status("VmRSS") * 1024;
    }

    long peakRssBytes() throws IOException {
        return status("VmHWM") * 1024;
    }

    long threads() throws IOException {
        return status("Threads");
    }

    void checkAlive() throws IOException {
        if (!process.isAlive()) {
            throw failure("exited with status " + process.exitValue());
        }
    }

    Failure failure(String what) throws IOException {
        List<String> lines = Files.readAllLines(log);
        List<String> last = lines.subList(Math.max(0, lines.size() - LOG_LINES_SHOWN), lines.size());
        return new Failure(name + " " + what + (last.isEmpty() ? "" : ". Its log ends:\n" + String.join("\n", last)));
    }

    /** Sends SIGTERM and waits, with SIGKILL as the last resort. */
    void stop() {
        process.destroy();
        if (process.onExit().completeOnTimeout(process, 20, TimeUnit.SECONDS).join().isAlive()) {
            System.err.println("warning: " + name + " ignored SIGTERM, and was killed");
            process.destroyForcibly().onExit().join();
        }
    }

    private static double cpuSeconds(String stat) {
        // The name may hold spaces. After it come the state and ten more fields, then utime and stime.
        String[] fields = stat.substring(stat.lastIndexOf(')') + 2).split(" ");
        return (Long.parseLong(fields[11]) + Long.parseLong(fields[12])) * TICK_SECONDS;
    }

    private long status(String field) throws IOException {
        checkAlive();
        String line = Files.readAllLines(proc("status")).stream()
                .filter(candidate -> candidate.startsWith(field + ":"))
                .findAny()
                .orElseThrow();
        return Long.parseLong(line.split("\\s+")[1]);
    }

    private Path proc(String file) {
        return Path.of("/proc", String.valueOf(process.pid()), file);
    }
}
