package weir.peers.bench;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import weir.peers.workloads.Event;
import weir.peers.workloads.WordCount;
import weir.peers.workloads.Workload;

/** What an application costs while it waits for input. {@code cpuShare} is a share of one core. */
record Idle(long threads, long rssBytes, double cpuShare) {
    private static final int RECORDS = 1_000;
    private static final Duration SETTLING = Duration.ofSeconds(10);

    /** Measures new word counts side by side, after a little input has shown that they run. */
    static Map<String, Idle> measure(Rig rig, List<Engine> engines, int seconds) throws Exception {
        System.err.printf("idle: %d s%n", seconds);
        Workload workload = new WordCount();
        List<Application> applications = rig.start(workload, engines, Job.COMMIT_INTERVAL_MS);
        List<Event> events = workload.generate(0, RECORDS);
        Digest expected = Digest.expected(workload, workload.oracle(), events);
        for (Application application : applications) {
            var difference = application.run(events, expected, rig.broker(), Optional.empty()).difference();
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
            results.put(applications.get(i).engine().name(), new Idle(process.threads(), process.rssBytes(), cpuShare));
        }
        rig.clear();
        return results;
    }
}
