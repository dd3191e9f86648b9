package weir.peers.workloads;

import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import weir.peers.logic.Auctions;
import weir.peers.logic.Leaders;

/** Nexmark's q7: the highest bids in each tumbling window. Each auction's come first, so that few records are repartitioned. */
final class HighestBid implements Workload {
    @Override
    public String name() {
        return "nexmark-q7";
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
        return List.of(Nexmark.BIDS);
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Nexmark.bids(run, records);
    }

    @Override
    public Oracle oracle() {
        long size = Auctions.WINDOW.toMillis();
        return (run, output) -> run.stream()
                .collect(Collectors.toMap(bid -> bid.time() / size * size, bid -> Auctions.offer(bid.value()), Leaders::plus))
                .forEach((start, leaders) -> output.accept(start.toString(), leaders.row()));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return Stored.overall(source.apply(Nexmark.BIDS)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeWithNoGrace(Auctions.WINDOW))
                .aggregate(
                        () -> Leaders.NONE,
                        (key, bid, leaders) -> leaders.plus(Auctions.offer(bid)),
                        Materialized.with(Serdes.String(), Stored.LEADERS))
                .toStream());
    }
}
