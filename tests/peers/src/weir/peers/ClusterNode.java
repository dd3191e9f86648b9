package weir.peers;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.utils.Time;

/**
 * A broker or a controller of a cluster, with the settings in a file and no others.
 *
 * <p>It formats its folder if that is new, and prints one line once it is ready. It then serves
 * {@link AdminRequests} until stdin closes. SIGTERM gives a controlled shutdown.
 */
public final class ClusterNode {
    private ClusterNode() {}

    public static void main(String[] args) {
        Flags flags = new Flags("scripts/peer ClusterNode --settings FILE --cluster-id ID", args);
        PrintStream stdout = System.out;
        System.setOut(System.err);
        // A controlled shutdown would wait for the controller, which ends at the same time.
        AdminRequests.serve(stdout, () -> Runtime.getRuntime().halt(0));
        try {
            start(Path.of(flags.text("--settings")), flags.text("--cluster-id"));
        } catch (Exception e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        stdout.println("{}");
    }

    private static void start(Path file, String clusterId) throws IOException {
        Properties settings = new Properties();
        try (InputStream in = Files.newInputStream(file)) {
            settings.load(in);
        }
        if (!Files.exists(Path.of(settings.getProperty("log.dirs")))) {
            String[] command = {"format", "--cluster-id=" + clusterId, "--config", file.toString()};
            if (StorageTool.execute(command, new PrintStream(OutputStream.nullOutputStream())) != 0) {
                throw new IOException("could not format the folder of " + file);
            }
        }
        KafkaRaftServer server = new KafkaRaftServer(KafkaConfig.fromProps(settings, false), Time.SYSTEM);
        Runtime.getRuntime().addShutdownHook(new Thread(server::shutdown));
        server.startup();
    }
}
