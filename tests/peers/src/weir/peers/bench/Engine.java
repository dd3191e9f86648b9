package weir.peers.bench;

import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import weir.peers.workloads.Workload;

/** A stream processor that runs as one process, exactly once, until it gets SIGTERM. */
interface Engine {
    List<Engine> ALL = Stream.concat(
            WeirEngine.all(),
            Stream.of(new StreamsEngine(), new FlinkEngine(false), new FlinkEngine(true), new CopyLoopEngine())).toList();

    String name();

    /** Prepares any files in the job's folder, and returns the command line. */
    List<String> command(Job job) throws IOException;

    default boolean runs(Workload workload) {
        return true;
    }

    /**
     * Whether it may put work off for longer than the quiet second after a run. All its CPU time since its last
     * run then counts toward the next, even what it spent idle.
     */
    default boolean putsWorkOff() {
        return false;
    }

    /** The consumer group whose offsets show how far it has got, if any does. */
    default Optional<String> group(Job job) {
        return Optional.of(job.name());
    }
}
