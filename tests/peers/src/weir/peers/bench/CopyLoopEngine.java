package weir.peers.bench;

import java.util.List;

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
    public List<String> command(Workload workload, Job job) {
        return List.of(
                Bench.ROOT.resolve("dist/copy-loop").toString(),
                job.brokers(), job.name(), job.input(), job.output(), String.valueOf(Job.THREADS));
    }
}
