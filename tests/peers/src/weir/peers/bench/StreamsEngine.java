package weir.peers.bench;

import java.util.List;

/** Kafka Streams, in a JVM of its own. */
final class StreamsEngine implements Engine {
    static final List<String> JVM_OPTIONS = List.of(
            "-Xmx512m",
            // The collector that spends the least CPU.
            "-XX:+UseParallelGC",
            // A compiler thread that exits takes the record of its CPU time with it.
            "-XX:-UseDynamicNumberOfCompilerThreads");

    @Override
    public String name() {
        return "kafka-streams";
    }

    @Override
    public List<String> command(Job job) {
        return Child.java(JVM_OPTIONS, StreamsMain.class, job.arguments().toArray(String[]::new));
    }
}
