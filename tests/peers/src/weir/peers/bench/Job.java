package weir.peers.bench;

import java.nio.file.Path;

/** Where one engine runs one workload: under a name of its own, with its own topics and folder. */
record Job(String name, String brokers, Path folder) {
    static final int PARTITIONS = 4;
    static final int THREADS = 2;
    /** This and the compression are also Weir's defaults and the copy loop's settings. */
    static final int COMMIT_INTERVAL_MS = 100;
    static final String COMPRESSION = "lz4";

    String input() {
        return name + "-in";
    }

    String output() {
        return name + "-out";
    }
}
