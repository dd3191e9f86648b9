package weir.peers.logic;

/** A purchase, as its merchant sees it. */
public record Sale(String merchant, long amountCents) {
    public static Sale of(byte[] purchase) {
        return Json.read(purchase, Sale.class);
    }

    public Spend spend() {
        return new Spend(1, amountCents, amountCents);
    }
}
