package weir.peers.bench;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import weir.peers.workloads.Workload;

/** Records a second through a guest that only computes, on a file, with one worker and with two. */
record Workers(double one, double two) {
    private static final int RECORDS = 200_000;

    static Workers measure(Path folder, Options options) throws Exception {
        System.err.println("workers");
        int records = (int) (RECORDS * options.scale);
        Path input = Files.write(folder.resolve("numbers.txt"), IntStream.range(0, records).mapToObj(String::valueOf).toList());
        double[][] rates = new double[2][options.runs];
        Set<List<String>> outputs = new LinkedHashSet<>();
        // The first round compiles the guest.
        for (int round = -1; round < options.runs; round++) {
            for (int workers = 1; workers <= 2; workers++) {
                Path output = folder.resolve("stirred.jsonl");
                rates[workers - 1][Math.max(round, 0)] = records / seconds(workers, input, output);
                outputs.add(Files.readAllLines(output).stream().sorted().toList());
            }
        }
        if (outputs.size() != 1 || outputs.iterator().next().size() != records) {
            throw new Failure("one worker and two did not write one and the same result for each record");
        }
        return new Workers(Throughput.median(rates[0]), Throughput.median(rates[1]));
    }

    private static double seconds(int workers, Path input, Path output) throws Exception {
        ProcessBuilder builder = new ProcessBuilder(
                WeirEngine.PROGRAM.toString(), "run", Bench.ROOT.resolve("tests/guests/workloads/stir.toml").toString(),
                "--input", "numbers=" + input, "--partitions", String.valueOf(Workload.PARTITIONS),
                "--workers", String.valueOf(workers));
        long start = System.nanoTime();
        Child weir = Child.start("weir", builder.redirectOutput(output.toFile()), output.resolveSibling("stirred.log"));
        if (weir.process().waitFor() != 0) {
            throw weir.failure("failed");
        }
        return (System.nanoTime() - start) / 1e9;
    }
}
