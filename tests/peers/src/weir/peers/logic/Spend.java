package weir.peers.logic;

import java.nio.ByteBuffer;

/** What a customer has spent in a window. */
public record Spend(long purchases, long cents, long largest) {
    public static final Spend NONE = new Spend(0, 0, 0);

    private record Amount(long amountCents) {}

    private record Row(Spend spend, long windowStart, long windowEnd) {}

    public static Spend of(byte[] purchase) {
        long cents = Json.read(purchase, Amount.class).amountCents();
        return new Spend(1, cents, cents);
    }

    public Spend plus(Spend other) {
        return new Spend(purchases + other.purchases, cents + other.cents, Math.max(largest, other.largest));
    }

    public byte[] row(long start, long end) {
        return Json.write(new Row(this, start, end));
    }

    /** Stored in binary, which is cheaper than JSON. */
    public byte[] pack() {
        return ByteBuffer.allocate(24).putLong(purchases).putLong(cents).putLong(largest).array();
    }

    public static Spend unpack(byte[] packed) {
        ByteBuffer bytes = ByteBuffer.wrap(packed);
        return new Spend(bytes.getLong(), bytes.getLong(), bytes.getLong());
    }
}
