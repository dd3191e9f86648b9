package weir.peers.workloads;

import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/** Generates JSON purchases of about 170 bytes. */
final class Purchases {
    static final String TOPIC = "purchases";
    private static final String[] COUNTRIES = {"BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"};
    private static final String[] CATEGORIES = {"books", "clothing", "electronics", "fuel", "groceries", "travel"};

    private Purchases() {}

    /** Keyed by customer, each as likely as the next. */
    static List<Event> byCustomer(String topic, int customers, int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            events.add(byCustomer(topic, random.nextInt(customers), Event.timeOf(run, i), random));
        }
        return events;
    }

    static Event byCustomer(String topic, long customer, long time, SplittableRandom random) {
        return Event.of(topic, "customer-" + customer, json(newId(random), customer, time, random), time);
    }

    static String newId(SplittableRandom random) {
        return Long.toHexString(random.nextLong());
    }

    static String json(String id, long customer, long time, SplittableRandom random) {
        return "{\"id\":\"" + id
                + "\",\"customer\":\"customer-" + customer
                + "\",\"merchant\":\"merchant-" + random.nextInt(5_000)
                + "\",\"category\":\"" + CATEGORIES[random.nextInt(CATEGORIES.length)]
                + "\",\"country\":\"" + COUNTRIES[random.nextInt(COUNTRIES.length)]
                + "\",\"amount_cents\":" + random.nextInt(100, 100_000)
                + ",\"time\":" + time
                + "}";
    }
}
