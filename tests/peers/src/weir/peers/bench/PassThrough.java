package weir.peers.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.SplittableRandom;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** Copies keyed JSON purchases of about 170 bytes, unchanged and undecoded. */
final class PassThrough implements Workload {
    private static final int CUSTOMERS = 100_000;
    private static final String[] COUNTRIES = {"BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"};
    private static final String[] CATEGORIES = {"books", "clothing", "electronics", "fuel", "groceries", "travel"};

    @Override
    public String name() {
        return "pass-through";
    }

    @Override
    public boolean stateful() {
        return false;
    }

    @Override
    public int recordsPerRun() {
        return 1_500_000;
    }

    @Override
    public void generate(long seed, int records, Sink input) {
        SplittableRandom random = new SplittableRandom(seed);
        for (int i = 0; i < records; i++) {
            String customer = "customer-" + random.nextInt(CUSTOMERS);
            String purchase = "{\"id\":\"" + Long.toHexString(random.nextLong())
                    + "\",\"customer\":\"" + customer
                    + "\",\"merchant\":\"merchant-" + random.nextInt(5_000)
                    + "\",\"category\":\"" + CATEGORIES[random.nextInt(CATEGORIES.length)]
                    + "\",\"country\":\"" + COUNTRIES[random.nextInt(COUNTRIES.length)]
                    + "\",\"amount_cents\":" + random.nextInt(100, 100_000)
                    + ",\"time\":" + (1_700_000_000_000L + i)
                    + "}";
            input.accept(customer.getBytes(UTF_8), purchase.getBytes(UTF_8));
        }
    }

    @Override
    public Oracle oracle() {
        return (key, value, output) -> output.accept(key, value);
    }

    @Override
    public WeirApp weirApp() {
        return new WeirApp("tests/guests/pass-through", "pass-in", "pass-out");
    }

    @Override
    public void define(StreamsBuilder builder, String input, String output, boolean cached) {
        builder.stream(input, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .to(output, Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
    }
}
