package weir.peers.bench;

import java.util.function.BiConsumer;
import org.apache.kafka.streams.StreamsBuilder;

/** One task for every engine: its input, its correct output, and how each engine is told to do it. */
interface Workload {
    /** Takes records as key and value. */
    interface Sink extends BiConsumer<byte[], byte[]> {}

    /** A plain implementation, which keeps its state from one run to the next as the engines do. */
    interface Oracle {
        void process(byte[] key, byte[] value, Sink output);
    }

    /** A Weir application's folder in the checkout, and the topics that its manifest names. */
    record WeirApp(String folder, String input, String output) {}

    String name();

    boolean stateful();

    int recordsPerRun();

    /** Generates input, the same for the same seed. */
    void generate(long seed, int records, Sink input);

    Oracle oracle();

    WeirApp weirApp();

    /** Defines the Kafka Streams topology; see {@link StreamsEngine} for {@code cached}. */
    void define(StreamsBuilder builder, String input, String output, boolean cached);
}
