package weir.peers.bench;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import weir.peers.Broker;
import weir.peers.Folders;
import weir.peers.workloads.Workload;

/** The broker and the applications running on it. Nothing outlives the benchmark, even on Ctrl-C. */
final class Rig implements AutoCloseable {
    private final List<Application> applications = new CopyOnWriteArrayList<>();
    private final DelayedLink link = new DelayedLink();
    private final Path folder;
    private final Child broker;
    private final String address;
    private final Admin admin;
    private int jobs;

    Rig() throws IOException {
        if (!Files.exists(Path.of("/proc/self/stat"))) {
            throw new Failure("the benchmark reads /proc, so it needs Linux");
        }
        folder = Files.createTempDirectory("weir-bench-");
        List<String> command = Child.java(
                List.of("-Xms1g", "-Xmx1g"), Broker.class, "--until-stdin-closes", "--link", link.address());
        broker = Child.start("the broker", new ProcessBuilder(command), folder.resolve("broker.log"));
        Runtime.getRuntime().addShutdownHook(new Thread(this::stopProcesses));
        String description = broker.process().inputReader().readLine();
        if (description == null) {
            throw broker.failure("did not start");
        }
        JsonNode listeners = new ObjectMapper().readTree(description);
        address = listeners.get("plaintext").asText();
        link.forwardTo(Integer.parseInt(listeners.get("linked").asText().split(":")[1]));
        admin = Admin.create(Map.of("bootstrap.servers", address));
    }

    Child broker() {
        return broker;
    }

    Path folder() {
        return folder;
    }

    /** Starts each engine on the workload, with empty topics of its own. */
    List<Application> start(Workload workload, List<Engine> engines, int commitIntervalMs) throws Exception {
        return start(workload, engines, commitIntervalMs, false);
    }

    /** With {@code isRemote}, the engines reach the broker over a {@link DelayedLink}. */
    List<Application> start(Workload workload, List<Engine> engines, int commitIntervalMs, boolean isRemote) throws Exception {
        for (Engine engine : engines) {
            String name = "bench-" + ++jobs;
            Job job = new Job(workload, name, address, Files.createDirectory(folder.resolve(name)), commitIntervalMs);
            createTopics(Stream.concat(job.inputs().stream(), workload.outputs().stream().map(job::topic)).toList(), workload);
            List<String> command = engine.command(isRemote ? job.at(link.address()) : job);
            ProcessBuilder builder = new ProcessBuilder(command).redirectOutput(ProcessBuilder.Redirect.DISCARD);
            Child child = Child.start(engine.name(), builder, job.folder().resolve("log"));
            applications.add(new Application(engine, job, child, new Input(job), new Output(job, admin), admin));
        }
        return List.copyOf(applications);
    }

    /** Returns once the broker knows of the topics, which may be well after the controller does. */
    private void createTopics(List<String> names, Workload workload) throws Exception {
        admin.createTopics(names.stream()
                .map(topic -> new NewTopic(topic, workload.partitions(), (short) 1).configs(Map.of("retention.ms", "-1")))
                .toList()).all().get();
        while (!admin.listTopics().names().get().containsAll(names)) {
            Thread.sleep(Application.POLL.toMillis());
        }
    }

    /** Stops the applications and deletes every topic. */
    void clear() throws Exception {
        stopApplications();
        admin.deleteTopics(admin.listTopics().names().get()).all().get();
    }

    @Override
    public void close() throws IOException {
        stopApplications();
        link.close();
        admin.close(Duration.ZERO);
    }

    private void stopApplications() {
        for (Application application : applications) {
            application.process().stop();
            application.input().close();
            application.output().close();
        }
        applications.forEach(application -> Folders.delete(application.job().folder()));
        applications.clear();
    }

    private void stopProcesses() {
        applications.forEach(application -> application.process().stop());
        broker.stop();
        Folders.delete(folder);
    }
}
