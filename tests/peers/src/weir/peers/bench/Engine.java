package weir.peers.bench;

import java.io.IOException;
import java.util.List;

/** A stream processor that runs as one process, exactly once, until it gets SIGTERM. */
interface Engine {
    String name();

    /** Prepares any files in the job's folder, and returns the command line. */
    List<String> command(Workload workload, Job job) throws IOException;

    default boolean runs(Workload workload) {
        return true;
    }

    default boolean byDefault() {
        return true;
    }
}
