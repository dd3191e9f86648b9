package weir.peers.logic;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;

/** The highest score so far, and all that have it, in order. */
public record Leaders(long score, List<long[]> ties) {
    public static final Leaders NONE = new Leaders(0, List.of());

    private record Row(Leaders leaders) {}

    public static Leaders of(long score, long... entry) {
        return new Leaders(score, List.of(entry));
    }

    public Leaders plus(Leaders other) {
        if (score != other.score) {
            return score > other.score ? this : other;
        }
        Set<long[]> all = new TreeSet<>(Arrays::compare);
        all.addAll(ties);
        all.addAll(other.ties);
        return new Leaders(score, List.copyOf(all));
    }

    public byte[] row() {
        return Json.write(new Row(this));
    }

    /** Stored in binary, which is cheaper than JSON. */
    public byte[] pack() {
        int width = ties.isEmpty() ? 0 : ties.get(0).length;
        ByteBuffer bytes = ByteBuffer.allocate(9 + 8 * width * ties.size()).putLong(score).put((byte) width);
        for (long[] tie : ties) {
            for (long number : tie) {
                bytes.putLong(number);
            }
        }
        return bytes.array();
    }

    public static Leaders unpack(byte[] packed) {
        ByteBuffer bytes = ByteBuffer.wrap(packed);
        Leaders leaders = new Leaders(bytes.getLong(), new ArrayList<>(1));
        for (int width = bytes.get(); bytes.hasRemaining(); ) {
            long[] tie = new long[width];
            Arrays.setAll(tie, any -> bytes.getLong());
            leaders.ties.add(tie);
        }
        return leaders;
    }
}
