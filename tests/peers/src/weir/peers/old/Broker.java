package weir.peers.old;

import java.io.OutputStream;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaServer;
import org.apache.kafka.common.network.ListenerName;
import org.apache.kafka.common.utils.Time;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;
import scala.Option;
import scala.collection.immutable.List$;
import weir.peers.Flags;

/**
 * A broker of Kafka 2.4, the last that cannot fence a transaction by its consumer group, with its
 * ZooKeeper.
 *
 * <p>It keeps its files in the folder that it is given. It prints one line of JSON with the
 * address {@code plaintext}, and ends when stdin closes.
 */
public final class Broker {
    private static final String HOST = "127.0.0.1";

    private Broker() {}

    public static void main(String[] args) {
        Path folder = Path.of(new Flags("scripts/peer old.Broker --folder FOLDER", args).text("--folder"));
        PrintStream stdout = System.out;
        System.setOut(System.err);
        try {
            stdout.printf("{\"plaintext\":\"%s:%d\"}%n", HOST, start(folder));
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (Exception e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        Runtime.getRuntime().halt(0);
    }

    /** Returns the broker's port. */
    private static int start(Path folder) throws Exception {
        ServerCnxnFactory zooKeeper = ServerCnxnFactory.createFactory(new InetSocketAddress(HOST, 0), 10);
        zooKeeper.startup(new ZooKeeperServer(folder.toFile(), folder.toFile(), 2_000));
        Properties settings = new Properties();
        settings.putAll(Map.of(
                "zookeeper.connect", HOST + ":" + zooKeeper.getLocalPort(),
                "zookeeper.session.timeout.ms", "30000",
                "listeners", "PLAINTEXT://" + HOST + ":0",
                "log.dirs", folder.resolve("data").toString(),
                "log.cleaner.enable", "false",
                "offsets.topic.replication.factor", "1",
                "offsets.topic.num.partitions", "1",
                "transaction.state.log.replication.factor", "1",
                "transaction.state.log.min.isr", "1",
                "transaction.state.log.num.partitions", "1"));
        KafkaServer server =
                new KafkaServer(KafkaConfig.fromProps(settings, false), Time.SYSTEM, Option.empty(), List$.MODULE$.empty());
        server.startup();
        return server.boundPort(new ListenerName("PLAINTEXT"));
    }
}
