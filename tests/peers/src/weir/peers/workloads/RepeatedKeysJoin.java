package weir.peers.workloads;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Shop;

/** Pairs each purchase with the same customer's payments of the next 200 ms. With 1,000 customers, that is about one. */
final class RepeatedKeysJoin implements Workload {
    private static final int CUSTOMERS = 1_000;

    @Override
    public String name() {
        return "repeated-keys-join";
    }

    @Override
    public boolean ordered() {
        return false;
    }

    @Override
    public boolean joinsStreams() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 300_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC, StreamJoin.PAYMENTS);
    }

    @Override
    public List<Event> generate(int run, int records) {
        SplittableRandom random = new SplittableRandom(run);
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            Event purchase = Purchases.byCustomer(Purchases.TOPIC, random.nextInt(CUSTOMERS), Event.timeOf(run, i), random);
            events.add(random.nextBoolean()
                    ? purchase
                    : StreamJoin.payment(purchase.key(), Purchases.newId(random), purchase.time(), random));
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        long within = Shop.SOON_AFTER.toMillis();
        return (run, output) -> run.stream().collect(Collectors.groupingBy(Event::key)).forEach((customer, events) -> {
            Map<Boolean, List<Event>> isPurchase =
                    events.stream().collect(Collectors.partitioningBy(event -> event.topic().equals(Purchases.TOPIC)));
            for (Event purchase : isPurchase.get(true)) {
                for (Event payment : isPurchase.get(false)) {
                    if (payment.time() >= purchase.time() && payment.time() <= purchase.time() + within) {
                        output.accept(customer, Shop.paid(purchase.value(), payment.value()));
                    }
                }
            }
        });
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return StreamJoin.join(source, Shop.SOON_AFTER);
    }
}
