package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.zip.CRC32C;

/** A summary of records that depends on each key's values and their order, but not on how keys interleave. */
final class Digest implements Workload.Sink {
    private static final long ODD_MULTIPLIER = 0x9E3779B97F4A7C15L;

    private final Map<String, Long> hashes = new HashMap<>();
    private final CRC32C checksum = new CRC32C();
    private long records;

    @Override
    public void accept(byte[] key, byte[] value) {
        hashes.merge(key == null ? null : new String(key, UTF_8), hash(value), (all, next) -> all * ODD_MULTIPLIER + next);
        records++;
    }

    long records() {
        return records;
    }

    /** Says how this differs from what was expected, if it does. */
    Optional<String> differenceFrom(Digest expected) {
        if (records != expected.records) {
            return Optional.of("%,d records where %,d were expected".formatted(records, expected.records));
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
