package weir.peers;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.StringReader;
import java.lang.management.ManagementFactory;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.stream.Stream;
import javax.management.ObjectName;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.Time;

/**
 * A throwaway one-node Apache Kafka broker on loopback.
 *
 * <p>Once it is ready, it prints one line of JSON to stdout: the addresses {@code plaintext} and
 * {@code secure} (SASL_SSL, with PLAIN and SCRAM-SHA-256), and the latter's {@code ca} file,
 * {@code user} and {@code password}. Everything else goes to stderr.
 *
 * <p>With {@code --folder} its files are kept, and a later broker given the same folder goes on
 * with the same data, addresses, settings and password.
 *
 * <p>{@code --set} changes a setting, and an empty value gives it Kafka's default. {@code --link}
 * adds a listener, printed as {@code linked}, which is advertised at the address of a proxy. With
 * {@code --until-stdin-closes} the broker serves {@link AdminRequests}.
 */
public final class Broker {
    private static final String USAGE =
            "usage: scripts/peer Broker [--port PORT] [--folder FOLDER] [--set NAME=VALUE]... [--link ADDRESS]"
                    + " [--until-stdin-closes]";
    private static final String HOST = "127.0.0.1";
    private static final String USER = "weir";
    private static final long SHUTDOWN_LIMIT_MS = 5_000;

    /** A setting that differs from Kafka's default can hide a fault, so each says why it hides none. */
    private static final String SETTINGS = """
            process.roles=broker,controller
            node.id=1
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=PLAINTEXT
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LINKED:PLAINTEXT,SECURE:SASL_SSL
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            ssl.keystore.type=PKCS12

            # One broker can hold only one replica. A test of its own covers a broker that lacks these.
            offsets.topic.replication.factor=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1

            # The only broker is every coordinator, however many partitions these topics have.
            offsets.topic.num.partitions=1
            transaction.state.log.num.partitions=1

            # The only broker has no other to hand its partitions to.
            controlled.shutdown.enable=false

            # This saves memory, and still holds a million keys, which is more than a test compacts.
            log.cleaner.dedupe.buffer.size=33554432

            # These bounds only let a test ask for short timeouts. Weir's own are within Kafka's bounds.
            group.min.session.timeout.ms=1000
            group.consumer.min.session.timeout.ms=1000
            group.consumer.min.heartbeat.interval.ms=100

            # These shorten waits, so a slow client is dropped, and its transaction aborted, sooner than
            # by default. The tests on three brokers run with Kafka's own timeouts.
            group.initial.rebalance.delay.ms=0
            transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
            group.consumer.session.timeout.ms=4000
            group.consumer.heartbeat.interval.ms=300
            """;

    private final Path folder;
    private final boolean keepsFolder;
    private final Map<String, String> changes;
    private final String link;
    private final String password = UUID.randomUUID().toString();
    private volatile KafkaRaftServer server;
    private volatile boolean stopping;

    private Broker(Path kept, Map<String, String> changes, String link) throws IOException {
        this.changes = changes;
        this.link = link;
        keepsFolder = kept != null;
        folder = keepsFolder ? Files.createDirectories(kept) : Files.createTempDirectory("weir-kafka-");
    }

    public static void main(String[] args) throws IOException {
        int port = 0;
        Path kept = null;
        Map<String, String> changes = new HashMap<>();
        String link = null;
        boolean untilStdinCloses = false;
        for (int i = 0; i < args.length; i++) {
            if (args[i].equals("--until-stdin-closes")) {
                untilStdinCloses = true;
            } else if (args[i].equals("--port") && i + 1 < args.length && isPort(args[i + 1])) {
                port = Integer.parseInt(args[++i]);
            } else if (args[i].equals("--folder") && i + 1 < args.length) {
                kept = Path.of(args[++i]).toAbsolutePath();
            } else if (args[i].equals("--set") && i + 1 < args.length && args[i + 1].contains("=")) {
                String[] setting = args[++i].split("=", 2);
                changes.put(setting[0], setting[1]);
            } else if (args[i].equals("--link") && i + 1 < args.length) {
                link = args[++i];
            } else {
                System.err.println(USAGE);
                System.exit(2);
            }
        }

        PrintStream stdout = System.out;
        System.setOut(System.err);
        Broker broker = new Broker(kept, changes, link);
        Runtime.getRuntime().addShutdownHook(new Thread(broker::stop));
        if (untilStdinCloses) {
            AdminRequests.serve(stdout, () -> System.exit(0));
        }
        try {
            stdout.println(broker.start(port));
        } catch (BindException e) {
            System.err.printf("error: cannot listen on %s:%d: %s%n", HOST, port, e.getMessage());
            System.exit(1);
        } catch (Exception e) {
            if (!broker.stopping) {
                e.printStackTrace();
                System.exit(1);
            }
        }
        if (!untilStdinCloses && !broker.stopping) {
            System.err.println("Kafka is ready. Ctrl-C stops it" + (kept == null ? " and deletes its data." : "."));
        }
    }

    private static boolean isPort(String text) {
        return text.matches("\\d{1,5}") && Integer.parseInt(text) <= 65_535;
    }

    /** Starts the broker, on a free port if given 0, and returns the line that describes it. */
    private String start(int port) throws Exception {
        Path description = folder.resolve("broker.json");
        boolean isRestart = Files.exists(description);
        if (!isRestart) {
            Files.writeString(description, prepare(port));
        }
        Properties settings = new Properties();
        try (InputStream in = Files.newInputStream(settingsFile())) {
            settings.load(in);
        }
        if (isRestart) {
            fencePredecessor(settings);
        }
        server = new KafkaRaftServer(KafkaConfig.fromProps(settings, false), Time.SYSTEM);
        server.startup();
        String line = Files.readString(description);
        // With more replicas than brokers, a coordinator never comes up.
        if (Stream.of("offsets.topic", "transaction.state.log")
                .allMatch(topic -> "1".equals(settings.get(topic + ".replication.factor")))) {
            AdminRequests.awaitCoordinators(new ObjectMapper().readTree(line).get("plaintext").asText());
        }
        return line;
    }

    /** Chooses the ports and formats the folder. Returns the line that describes the broker. */
    private String prepare(int port) throws Exception {
        Certificate certificate = Certificate.create(folder, password);
        // The ports are held for as long as possible, so that nothing else is given them.
        try (ServerSocket first = reserve(port);
                ServerSocket second = reserve(0);
                ServerSocket third = reserve(0);
                ServerSocket fourth = reserve(0)) {
            Properties settings = settings(address(first), address(second), address(third), certificate);
            if (link != null) {
                settings.put("listeners", settings.get("listeners") + ",LINKED://" + address(fourth));
                settings.put("advertised.listeners", settings.get("advertised.listeners") + ",LINKED://" + link);
            }
            settings.putAll(changes);
            settings.values().removeIf(""::equals);
            format(settings);
            return JsonNodeFactory.instance.objectNode()
                    .put("plaintext", address(first))
                    .put("secure", address(second))
                    .put("linked", link == null ? null : address(fourth))
                    .put("ca", certificate.pem().toString())
                    .put("user", USER)
                    .put("password", password)
                    .toString();
        }
    }

    /**
     * Runs the controller alone until it has given up on the earlier broker, as one that had stayed
     * up would have. Otherwise the new broker begins to end transactions under the old one's
     * leadership, loses that midway, and drops their markers, which leaves them open for good.
     */
    private static void fencePredecessor(Properties settings) throws Exception {
        String listener = "CONTROLLER://" + settings.get("controller.quorum.bootstrap.servers");
        Properties alone = (Properties) settings.clone();
        alone.putAll(Map.of(
                "process.roles", "controller",
                "listeners", listener,
                "advertised.listeners", listener,
                "broker.heartbeat.interval.ms", "50",
                "broker.session.timeout.ms", "200"));
        KafkaRaftServer controller = new KafkaRaftServer(KafkaConfig.fromProps(alone, false), Time.SYSTEM);
        controller.startup();
        var fenced = new ObjectName("kafka.controller:type=KafkaController,name=FencedBrokerCount");
        while (!ManagementFactory.getPlatformMBeanServer().getAttribute(fenced, "Value").equals(1)) {
            Thread.sleep(20);
        }
        controller.shutdown();
        controller.awaitShutdown();
    }

    private Path settingsFile() {
        return folder.resolve("server.properties");
    }

    private static ServerSocket reserve(int port) throws IOException {
        return new ServerSocket(port, 1, InetAddress.getByName(HOST));
    }

    private static String address(ServerSocket socket) {
        return HOST + ":" + socket.getLocalPort();
    }

    private Properties settings(String plaintext, String secure, String controller, Certificate certificate)
            throws IOException {
        String listeners = "PLAINTEXT://%s,SECURE://%s,CONTROLLER://%s".formatted(plaintext, secure, controller);
        Properties settings = new Properties();
        settings.load(new StringReader(SETTINGS));
        settings.putAll(Map.of(
                "listeners", listeners,
                "advertised.listeners", listeners,
                "controller.quorum.bootstrap.servers", controller,
                "log.dirs", folder.resolve("data").toString(),
                "ssl.keystore.location", certificate.keyStore().toString(),
                "ssl.keystore.password", password,
                "listener.name.secure.plain.sasl.jaas.config",
                "org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=\"%s\";"
                        .formatted(USER, password),
                "listener.name.secure.scram-sha-256.sasl.jaas.config",
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"));
        return settings;
    }

    private void format(Properties settings) throws IOException {
        Path file = settingsFile();
        try (OutputStream out = Files.newOutputStream(file)) {
            settings.store(out, null);
        }
        String[] command = {
            "format", "--standalone", "--cluster-id=" + Uuid.randomUuid(), "--config", file.toString(),
            "--add-scram", "SCRAM-SHA-256=[name=%s,password=%s]".formatted(USER, password),
        };
        if (StorageTool.execute(command, new PrintStream(OutputStream.nullOutputStream())) != 0) {
            throw new IOException("could not format " + folder);
        }
    }

    private void stop() {
        stopping = true;
        // A running broker halts the process when its files vanish, which would cut the deletion short.
        if (server != null) {
            Thread shutdown = new Thread(server::shutdown);
            shutdown.start();
            try {
                shutdown.join(SHUTDOWN_LIMIT_MS);
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
            }
        }
        if (!keepsFolder) {
            Folders.delete(folder);
        }
    }
}
