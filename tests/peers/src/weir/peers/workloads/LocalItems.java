package weir.peers.workloads;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import weir.peers.logic.Auctions;

/** Nexmark's q3: the auctions in one category whose sellers live in three states. */
final class LocalItems implements Workload {
    @Override
    public String name() {
        return "nexmark-q3";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 400_000;
    }

    @Override
    public List<String> inputs() {
        return List.of(Nexmark.AUCTIONS, Nexmark.PERSONS);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Nexmark.personsAndAuctions(run, records);
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> {
            Map<String, byte[]> sellers = new HashMap<>();
            run.stream()
                    .filter(event -> event.topic().equals(Nexmark.PERSONS))
                    .forEach(person -> sellers.put(person.key(), Auctions.inStates(person.value())));
            for (Event event : run) {
                byte[] auction = event.topic().equals(Nexmark.AUCTIONS) ? Auctions.inCategory(event.value()) : null;
                byte[] seller = auction == null ? null : sellers.get(Auctions.seller(auction));
                if (seller != null) {
                    output.accept(event.key(), Auctions.local(auction, seller));
                }
            }
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        KTable<String, byte[]> auctions = table(source.apply(Nexmark.AUCTIONS).mapValues(Auctions::inCategory));
        KTable<String, byte[]> sellers = table(source.apply(Nexmark.PERSONS).mapValues(Auctions::inStates));
        return auctions.join(sellers, Auctions::seller, Auctions::local).toStream();
    }

    private static KTable<String, byte[]> table(KStream<String, byte[]> rows) {
        return rows.filter((key, row) -> row != null).toTable(Materialized.with(Serdes.String(), Serdes.ByteArray()));
    }
}
