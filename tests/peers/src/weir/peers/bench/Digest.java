package weir.peers.bench;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.zip.CRC32C;
import weir.peers.workloads.Event;
import weir.peers.workloads.Workload;

/**
 * A summary of records that does not depend on how keys interleave. It covers each key's values in
 * order, if they have one, or of a table's updates only the last.
 */
final class Digest implements Workload.Sink {
    private static final long ODD_MULTIPLIER = 0x9E3779B97F4A7C15L;

    private final boolean updates;
    private final boolean ordered;
    private final Map<String, Long> hashes = new HashMap<>();
    private final CRC32C checksum = new CRC32C();
    private long records;

    Digest(Workload workload) {
        updates = workload.updates();
        ordered = workload.ordered();
    }

    static Digest expected(Workload workload, Workload.Oracle oracle, List<Event> run) {
        Digest digest = new Digest(workload);
        oracle.process(run, digest);
        return digest;
    }

    @Override
    public void accept(String key, byte[] value) {
        records++;
        if (!updates) {
            hashes.merge(key, hash(value), (all, next) -> (ordered ? all * ODD_MULTIPLIER : all) + next);
        } else if (value == null) {
            hashes.remove(key);
        } else {
            hashes.put(key, hash(value));
        }
    }

    long records() {
        return records;
    }

    /** Says how this differs from what was expected, if it does. */
    Optional<String> differenceFrom(Digest expected) {
        if (hashes.size() != expected.hashes.size()) {
            return Optional.of("%,d keys where %,d were expected".formatted(hashes.size(), expected.hashes.size()));
        }
        return hashes.entrySet().stream()
                .filter(entry -> !entry.getValue().equals(expected.hashes.get(entry.getKey())))
                .map(entry -> "wrong or reordered values for the key " + entry.getKey())
                .findFirst();
    }

    private long hash(byte[] value) {
        if (value == null) {
            return -1;
        }
        checksum.reset();
        checksum.update(value);
        return checksum.getValue() + 1;
    }
}
