package weir.peers.bench;

import java.util.List;

/**
 * Kafka Streams, in a JVM of its own.
 *
 * <p>The DSL emits every update only with its record cache off. The {@code cached} variant gets the
 * same output from the Processor API over a caching store, which spares it most writes to RocksDB
 * and the changelog. That is the stronger peer, so it is the one that runs by default.
 */
record StreamsEngine(boolean cached) implements Engine {
    private static final List<String> JVM_OPTIONS = List.of(
            "-Xmx512m",
            // The collector that spends the least CPU.
            "-XX:+UseParallelGC",
            // A compiler thread that exits takes the record of its CPU time with it.
            "-XX:-UseDynamicNumberOfCompilerThreads");

    @Override
    public String name() {
        return cached ? "kafka-streams" : "kafka-streams-dsl";
    }

    @Override
    public boolean runs(Workload workload) {
        return cached || workload.stateful();
    }

    @Override
    public boolean byDefault() {
        return cached;
    }

    @Override
    public List<String> command(Workload workload, Job job) {
        return Child.java(JVM_OPTIONS, StreamsMain.class,
                workload.name(), job.name(), job.brokers(), job.folder().toString(), String.valueOf(cached));
    }
}
