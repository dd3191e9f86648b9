package weir.peers.logic;

import java.time.Duration;
import java.util.Set;

/** What Nexmark's queries do with an event; null leaves it out. tests/guests/workloads has the same in Rust. */
public final class Auctions {
    public static final Duration WINDOW = Duration.ofSeconds(10);
    public static final Duration ADVANCE = Duration.ofSeconds(2);

    private static final Set<String> STATES = Set.of("OR", "ID", "CA");

    private record Bid(long auction, long bidder, long price, long dateTime, String extra) {}

    private record Offer(long auction, long bidder, long price, long dateTime) {}

    private record Price(long auction, long price) {}

    private record Auction(long id, long seller, long category) {}

    private record Person(String name, String city, String state) {}

    private record Local(String name, String city, String state, long id) {}

    private record Named(String name) {}

    private record NewSeller(String name, long auctions) {}

    private Auctions() {}

    public static byte[] inEuros(byte[] value) {
        Bid bid = Json.read(value, Bid.class);
        return Json.write(new Bid(bid.auction(), bid.bidder(), bid.price() * 908 / 1000, bid.dateTime(), bid.extra()));
    }

    public static byte[] selected(byte[] value) {
        Price bid = Json.read(value, Price.class);
        return bid.auction() % 123 == 0 ? Json.write(bid) : null;
    }

    public static byte[] inCategory(byte[] value) {
        Auction auction = Json.read(value, Auction.class);
        return auction.category() == 10 ? Json.write(auction) : null;
    }

    public static byte[] inStates(byte[] value) {
        Person person = Json.read(value, Person.class);
        return STATES.contains(person.state()) ? Json.write(person) : null;
    }

    public static String seller(byte[] auction) {
        return String.valueOf(Json.read(auction, Auction.class).seller());
    }

    public static byte[] local(byte[] auction, byte[] seller) {
        Person person = Json.read(seller, Person.class);
        return Json.write(new Local(person.name(), person.city(), person.state(), Json.read(auction, Auction.class).id()));
    }

    public static Leaders offer(byte[] value) {
        Offer bid = Json.read(value, Offer.class);
        return Leaders.of(bid.price(), bid.auction(), bid.bidder(), bid.dateTime());
    }

    public static String name(byte[] person) {
        return Json.read(person, Named.class).name();
    }

    public static byte[] newSeller(String name, long auctions) {
        return Json.write(new NewSeller(name, auctions));
    }
}
