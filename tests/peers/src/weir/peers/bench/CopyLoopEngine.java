package weir.peers.bench;

import java.util.List;
import weir.peers.workloads.PassThrough;
import weir.peers.workloads.Workload;

/** The bare rdkafka loop in tests/bench/copy_loop.rs. */
final class CopyLoopEngine implements Engine {
    @Override
    public String name() {
        return "copy-loop";
    }

    @Override
    public boolean runs(Workload workload) {
        return workload instanceof PassThrough;
    }

    @Override
    public List<String> command(Job job) {
        return List.of(
                Bench.ROOT.resolve("dist/copy-loop").toString(), job.brokers(), job.name(), job.inputs().get(0),
                job.output(), String.valueOf(Job.THREADS), String.valueOf(job.commitIntervalMs()));
    }
}
