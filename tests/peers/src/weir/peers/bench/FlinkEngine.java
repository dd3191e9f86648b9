package weir.peers.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import weir.peers.workloads.Workload;

/** Flink, as a cluster in one JVM. Its libraries clash with Kafka Streams', so it is built apart. */
final class FlinkEngine implements Engine {
    private static final Set<String> WORKLOADS = Set.of("pass-through", "word-count", "tumbling", "stream-join");

    @Override
    public String name() {
        return "flink";
    }

    @Override
    public boolean runs(Workload workload) {
        return WORKLOADS.contains(workload.name());
    }

    /** It tells Kafka its offsets only after a poll, which with no input takes ten seconds. */
    @Override
    public Optional<String> group(Job job) {
        return Optional.empty();
    }

    @Override
    public List<String> command(Job job) {
        List<String> command = new ArrayList<>(List.of(
                "env", "JDK_JAVA_OPTIONS=" + String.join(" ", StreamsEngine.JVM_OPTIONS) + " -Xmx1g",
                Bench.ROOT.resolve("scripts/peer").toString(), "flink.FlinkMain"));
        command.addAll(job.arguments());
        command.add(String.valueOf(Job.THREADS));
        return command;
    }
}
