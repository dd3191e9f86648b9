package weir.peers.workloads;

import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import weir.peers.logic.Json;

/**
 * Generates Nexmark's events: of each fifty, a person, three auctions and 46 bids.
 *
 * <p>Each kind has a topic, keyed by its id, or for bids by their auction's. Half of the bids go to one
 * hot auction, and three quarters of the bids and auctions come from one hot person.
 */
final class Nexmark {
    static final String PERSONS = "persons";
    static final String AUCTIONS = "auctions";
    static final String BIDS = "bids";

    private static final long EVENTS_PER_RUN = 50_000_000;
    private static final int HOT_FOR = 100;
    private static final int ACTIVE_PERSONS = 1_000;
    private static final int OPEN_AUCTIONS = 100;
    /** An event may name a person or an auction that is this far from being created. */
    private static final int LEAD = 10;
    private static final String[] STATES = {"AZ", "CA", "ID", "OR", "WA", "WY"};
    private static final String[] CHANNELS = {"web", "phone", "tablet", "agent"};

    private record Person(
            long id, String name, String emailAddress, String creditCard, String city, String state, long dateTime,
            String extra) {}

    private record Auction(
            long id, String itemName, String description, long initialBid, long reserve, long dateTime, long expires,
            long seller, long category, String extra) {}

    private record Bid(long auction, long bidder, long price, String channel, String url, long dateTime, String extra) {}

    private final SplittableRandom random;

    private Nexmark(int run) {
        random = new SplittableRandom(run);
    }

    static List<Event> bids(int run, int records) {
        return new Nexmark(run).generate(run, records, true);
    }

    static List<Event> personsAndAuctions(int run, int records) {
        return new Nexmark(run).generate(run, records, false);
    }

    /** The events that are left out still take their time. */
    private List<Event> generate(int run, int records, boolean bids) {
        List<Event> events = new ArrayList<>(records);
        for (long index = 0; events.size() < records; index++) {
            long round = ((run + 1) * EVENTS_PER_RUN + index) / 50;
            long place = index % 50;
            long time = Event.timeOf(run, index);
            if (bids == place > 3) {
                events.add(bids ? bid(round, time) : place == 0 ? person(round, time) : auction(round, place - 1, time));
            }
        }
        return events;
    }

    private Event person(long id, long time) {
        String card = String.valueOf(random.nextLong(1_000_000_000_000_000L, 10_000_000_000_000_000L));
        Person person = new Person(
                id, text(5) + " " + text(7), text(7) + "@example.com", card, text(9), pick(STATES), time, text(60));
        return new Event(PERSONS, String.valueOf(id), Json.write(person), time);
    }

    private Event auction(long round, long place, long time) {
        long id = 3 * round + place;
        long initial = price();
        Auction auction = new Auction(
                id, text(15), text(60), initial, initial + price(), time, time + random.nextInt(1, 340),
                recent(round, 4, ACTIVE_PERSONS), 10 + random.nextInt(5), text(280));
        return new Event(AUCTIONS, String.valueOf(id), Json.write(auction), time);
    }

    private Event bid(long round, long time) {
        long auction = recent(3 * round + 2, 2, OPEN_AUCTIONS);
        String channel = pick(CHANNELS);
        Bid bid = new Bid(
                auction, recent(round, 4, ACTIVE_PERSONS), price(), channel,
                "https://example.com/" + channel + "/item.htm?query=" + auction, time, text(random.nextInt(40, 80)));
        return new Event(BIDS, String.valueOf(auction), Json.write(bid), time);
    }

    /** The hot id, but for one time in {@code odds}. */
    private long recent(long last, int odds, int among) {
        return random.nextInt(odds) > 0 ? last / HOT_FOR * HOT_FOR : last + random.nextInt(-among, LEAD);
    }

    private long price() {
        return Math.round(Math.pow(10, random.nextDouble(6)) * 100);
    }

    private String pick(String[] choices) {
        return choices[random.nextInt(choices.length)];
    }

    private String text(int length) {
        char[] letters = new char[length];
        for (int i = 0; i < length; i++) {
            letters[i] = (char) ('a' + random.nextInt(26));
        }
        return new String(letters);
    }
}
