package weir.peers.bench;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What an application costs while it waits for input. {@code cpuShare} is a share of one core. */
record Idle(long threads, long rssBytes, double cpuShare) {
    private static final int RECORDS = 1_000;
    private static final Duration SETTLING = Duration.ofSeconds(10);

    /** Measures newly started applications side by side, after a little input has shown that they run. */
    static Map<String, Idle> measure(List<Application> applications, Workload workload, int seconds) throws Exception {
        System.err.printf("idle: %d s%n", seconds);
        Digest expected = new Digest();
        Workload.Oracle oracle = workload.oracle();
        workload.generate(0, RECORDS, (key, value) -> oracle.process(key, value, expected));
        for (Application application : applications) {
            application.input().stage(workload, 0, RECORDS);
            application.input().release();
            application.output().await(expected.records(), application.process());
            var difference = application.output().read().differenceFrom(expected);
            if (difference.isPresent()) {
                throw application.process().failure("wrote " + difference.get());
            }
        }
        Thread.sleep(SETTLING.toMillis());

        double[] before = new double[applications.size()];
        for (int i = 0; i < before.length; i++) {
            before[i] = applications.get(i).process().cpuSeconds();
        }
        Thread.sleep(seconds * 1_000L);
        Map<String, Idle> results = new LinkedHashMap<>();
        for (int i = 0; i < before.length; i++) {
            Child process = applications.get(i).process();
            double cpuShare = (process.cpuSeconds() - before[i]) / seconds;
            results.put(applications.get(i).engine(), new Idle(process.threads(), process.rssBytes(), cpuShare));
        }
        return results;
    }
}
