package weir.peers.workloads;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import weir.peers.logic.Auctions;
import weir.peers.logic.Leaders;

/** Nexmark's q5: the auctions with most bids in each hopping window. A count only rises, so its updates need no retraction. */
final class HotItems implements Workload {
    @Override
    public String name() {
        return "nexmark-q5";
    }

    @Override
    public boolean updates() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 500_000;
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
        long advance = Auctions.ADVANCE.toMillis();
        return (run, output) -> {
            Map<Long, Map<String, Long>> windows = new HashMap<>();
            for (Event bid : run) {
                long earliest = bid.time() - Auctions.WINDOW.toMillis();
                for (long start = bid.time() / advance * advance; start > earliest; start -= advance) {
                    windows.computeIfAbsent(start, any -> new HashMap<>()).merge(bid.key(), 1L, Long::sum);
                }
            }
            windows.forEach((start, counts) -> output.accept(start.toString(), counts.entrySet().stream()
                    .map(count -> Leaders.of(count.getValue(), Long.parseLong(count.getKey())))
                    .reduce(Leaders.NONE, Leaders::plus)
                    .row()));
        };
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return Stored.overall(source.apply(Nexmark.BIDS)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeWithNoGrace(Auctions.WINDOW).advanceBy(Auctions.ADVANCE))
                .count()
                .toStream()
                .mapValues((key, bids) -> Leaders.of(bids, Long.parseLong(key.key()))));
    }
}
