package weir.peers;

import java.io.IOException;
import java.io.PrintStream;
import java.io.StringReader;
import java.net.ConnectException;
import java.net.HttpURLConnection;
import java.net.InetAddress;
import java.net.Proxy;
import java.net.ServerSocket;
import java.net.URI;
import java.util.List;

/**
 * A throwaway Apicurio Registry on loopback, which keeps its schemas in memory.
 *
 * <p>Once it is ready, it prints one line to stdout: the base URL of its Confluent-compatible API.
 * Everything else goes to stderr.
 */
public final class Registry {
    private static final String USAGE = "usage: scripts/peer Registry [--until-stdin-closes]";
    private static final String HOST = "127.0.0.1";
    private static final long START_LIMIT_MS = 180_000;

    private static final String SETTINGS = """
            quarkus.http.host=%1$s
            quarkus.http.port=%2$d
            quarkus.management.host=%1$s
            quarkus.management.port=0

            quarkus.banner.enabled=false
            quarkus.http.access-log.enabled=false
            quarkus.log.console.level=ERROR

            # Confluent's default. Apicurio's own is to check nothing.
            apicurio.rules.global.compatibility=BACKWARD
            """;

    private Registry() {}

    public static void main(String[] args) throws Exception {
        if (List.of(args).equals(List.of("--until-stdin-closes"))) {
            Stdin.exitWhenClosed();
        } else if (args.length > 0) {
            System.err.println(USAGE);
            System.exit(2);
        }

        PrintStream stdout = System.out;
        System.setOut(System.err);
        int port = freePort();
        System.getProperties().load(new StringReader(SETTINGS.formatted(HOST, port)));
        new Thread(Registry::serve).start();

        String url = "http://%s:%d/apis/ccompat/v7".formatted(HOST, port);
        long deadline = System.currentTimeMillis() + START_LIMIT_MS;
        while (!answers(url + "/subjects")) {
            if (System.currentTimeMillis() > deadline) {
                System.err.println("error: the registry did not start in time");
                System.exit(1);
            }
            Thread.sleep(100);
        }
        stdout.println(url);
    }

    private static int freePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
            return socket.getLocalPort();
        }
    }

    /** By reflection, as Apicurio is on the class path only when this runs. */
    private static void serve() {
        try {
            Class.forName("io.quarkus.bootstrap.runner.QuarkusEntryPoint")
                    .getMethod("main", String[].class)
                    .invoke(null, (Object) new String[0]);
        } catch (ReflectiveOperationException e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static boolean answers(String url) throws IOException {
        var connection = (HttpURLConnection) URI.create(url).toURL().openConnection(Proxy.NO_PROXY);
        try {
            return connection.getResponseCode() == HttpURLConnection.HTTP_OK;
        } catch (ConnectException e) {
            return false;
        } finally {
            connection.disconnect();
        }
    }
}
