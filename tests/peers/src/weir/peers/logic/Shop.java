package weir.peers.logic;

import java.time.Duration;

/** What the workloads do with a purchase. tests/guests/workloads has the same in Rust. */
public final class Shop {
    public static final Duration TUMBLING = Duration.ofMinutes(2);
    public static final Duration PAID_WITHIN = Duration.ofSeconds(10);
    public static final Duration SOON_AFTER = Duration.ofMillis(200);
    public static final Duration VISIT_GAP = Duration.ofSeconds(10);

    private record Priced(String id, String country, long amountCents) {}

    private record Taxed(String id, String country, long taxCents) {}

    private record Purchase(String id, long amountCents) {}

    private record Customer(String name, String tier) {}

    private record Enriched(String id, long amountCents, String name, String tier) {}

    private record Payment(String method) {}

    private record Paid(String id, long amountCents, String method) {}

    private Shop() {}

    /** The tax on a large purchase, or null for a small one. */
    public static byte[] tax(byte[] value) {
        Priced purchase = Json.read(value, Priced.class);
        long cents = purchase.amountCents();
        return cents < 50_000 ? null : Json.write(new Taxed(purchase.id(), purchase.country(), cents / 5));
    }

    public static byte[] enrich(byte[] left, byte[] right) {
        Purchase purchase = Json.read(left, Purchase.class);
        Customer customer = Json.read(right, Customer.class);
        return Json.write(new Enriched(purchase.id(), purchase.amountCents(), customer.name(), customer.tier()));
    }

    public static byte[] paid(byte[] left, byte[] right) {
        Purchase purchase = Json.read(left, Purchase.class);
        return Json.write(new Paid(purchase.id(), purchase.amountCents(), Json.read(right, Payment.class).method()));
    }
}
