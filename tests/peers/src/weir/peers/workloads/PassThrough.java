package weir.peers.workloads;

import java.util.List;
import java.util.function.Function;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;

/** Copies purchases, unchanged and undecoded. */
public final class PassThrough implements Workload {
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
    public List<String> inputs() {
        return List.of("pass-in");
    }

    @Override
    public String output() {
        return "pass-out";
    }

    @Override
    public String manifest() {
        return "tests/guests/pass-through/app";
    }

    @Override
    public List<Event> generate(int run, int records) {
        return Purchases.byCustomer("pass-in", 100_000, run, records);
    }

    @Override
    public Oracle oracle() {
        return (run, output) -> run.forEach(event -> output.accept(event.key(), event.value()));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        return source.apply("pass-in");
    }
}
