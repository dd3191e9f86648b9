package weir.peers.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import weir.peers.workloads.Regrouping;
import weir.peers.workloads.Workload;

/**
 * Flink, as a cluster in one JVM. Its libraries clash with Kafka Streams', so it is built apart. Its state is in
 * RocksDB, unless it is {@code onHeap}.
 */
record FlinkEngine(boolean onHeap) implements Engine {
    private static final int DEFAULT_ROCKSDB_MIB = 512;

    @Override
    public String name() {
        return onHeap ? "flink-heap" : "flink";
    }

    @Override
    public boolean runs(Workload workload) {
        return !(workload instanceof Regrouping)
                && (!onHeap || (workload.stateful() && workload.memoryBudget().isEmpty()));
    }

    /** It tells Kafka its offsets only after a poll, which with no input takes ten seconds. */
    @Override
    public Optional<String> group(Job job) {
        return Optional.empty();
    }

    @Override
    public List<String> command(Job job) {
        List<String> command = new ArrayList<>(List.of(
                "env", "JDK_JAVA_OPTIONS=" + String.join(" ", StreamsEngine.JVM_OPTIONS) + (onHeap ? " -Xmx3g" : " -Xmx1g"),
                Bench.ROOT.resolve("scripts/peer").toString(), "flink.FlinkMain"));
        command.addAll(job.arguments());
        command.add(String.valueOf(Job.THREADS));
        boolean usesRocksDb = job.workload().stateful() && !onHeap;
        command.add(String.valueOf(usesRocksDb ? job.workload().memoryBudget().orElse(DEFAULT_ROCKSDB_MIB) : 0));
        return command;
    }
}
