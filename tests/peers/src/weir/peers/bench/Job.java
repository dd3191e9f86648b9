package weir.peers.bench;

import java.nio.file.Path;
import java.util.List;
import weir.peers.workloads.Workload;

/** Where one engine runs one workload: under a name of its own, with its own topics and folder. */
record Job(Workload workload, String name, String brokers, Path folder, int commitIntervalMs) {
    static final int THREADS = 2;
    /** Weir's default, and that of Kafka Streams under exactly-once. */
    static final int COMMIT_INTERVAL_MS = 100;
    static final String COMPRESSION = "lz4";

    /** The job's own topic for one that the workload names. */
    String topic(String named) {
        return name + "-" + named;
    }

    List<String> inputs() {
        return workload.inputs().stream().map(this::topic).toList();
    }

    String output() {
        return topic(workload.output());
    }

    /** The same job, as it is for an engine that reaches the broker at another address. */
    Job at(String address) {
        return new Job(workload, name, address, folder, commitIntervalMs);
    }

    /** For a peer's main class. */
    List<String> arguments() {
        return List.of(workload.name(), name, brokers, folder.toString(), String.valueOf(commitIntervalMs));
    }
}
