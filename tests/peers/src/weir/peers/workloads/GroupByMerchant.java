package weir.peers.workloads;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import weir.peers.logic.Json;
import weir.peers.logic.Sale;
import weir.peers.logic.Spend;

/** Sums up what each of 5,000 merchants has taken. The input is keyed by customer, so it must be repartitioned. */
final class GroupByMerchant implements Workload {
    @Override
    public String name() {
        return "sql-group-by";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 750_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Purchases.TOPIC);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Purchases.byCustomer(Purchases.TOPIC, 100_000, run, records);
    }

    @Override
    public Oracle oracle() {
        Map<String, Spend> totals = new HashMap<>();
        return (run, output) -> run.forEach(event -> {
            Sale sale = Sale.of(event.value());
            output.accept(sale.merchant(), Json.write(totals.merge(sale.merchant(), sale.spend(), Spend::plus)));
        });
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return source.apply(Purchases.TOPIC)
                .mapValues(Sale::of)
                .map((customer, sale) -> KeyValue.pair(sale.merchant(), sale.spend()))
                .groupByKey(Grouped.with(Serdes.String(), Stored.SPEND))
                .reduce(Spend::plus)
                .toStream()
                .mapValues(spend -> Json.write(spend));
    }
}
