package weir.peers.oracle;

import java.util.List;

/** The outputs of a case, and the indexes of the inputs that Kafka Streams counted as dropped from anything. */
record Answer(List<Output> outputs, List<Integer> dropped) {
    /** {@code cause} is the index of the input during which it came out. */
    record Output(String key, List<Long> window, Object value, long timestamp, int cause) {}
}
