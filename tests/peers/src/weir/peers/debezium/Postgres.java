package weir.peers.debezium;

import com.sun.security.auth.module.UnixSystem;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import weir.peers.Folders;

/** A throwaway PostgreSQL server on loopback, which ends with this process, however that does. */
final class Postgres {
    static final String HOST = "127.0.0.1";
    static final String USER = "weir";
    static final String DATABASE = "postgres";
    private static final long START_LIMIT_MS = 60_000;

    // The server does not watch its stdin, so a shell does, and then asks for an immediate shutdown.
    private static final String UNTIL_STDIN_CLOSES = "\"$@\" & read -r _; kill -QUIT $!; wait";

    final String password = UUID.randomUUID().toString();
    final int port;
    private final Path folder = Files.createTempDirectory("weir-postgres-");
    private final Path log = folder.resolve("log");
    private volatile Process server;

    Postgres() throws IOException, InterruptedException {
        Runtime.getRuntime().addShutdownHook(new Thread(this::stop));
        Path data = folder.resolve("data");
        Path passwordFile = Files.writeString(folder.resolve("password"), password);
        Process initdb = start(List.of(), "initdb", "--pgdata=" + data, "--username=" + USER,
                "--pwfile=" + passwordFile, "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync");
        if (initdb.waitFor() != 0) {
            throw new IOException("initdb failed:\n" + Files.readString(log));
        }
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
            port = socket.getLocalPort();
        }
        server = start(List.of("sh", "-c", UNTIL_STDIN_CLOSES, "sh"), "postgres", "-D", data.toString(),
                "--listen_addresses=" + HOST, "--port=" + port, "--unix_socket_directories=",
                "--wal_level=logical", "--fsync=off", "--timezone=UTC");
    }

    /** Waits for the server to start. */
    Connection connect() throws IOException, InterruptedException {
        String url = "jdbc:postgresql://%s:%d/%s".formatted(HOST, port, DATABASE);
        long deadline = System.currentTimeMillis() + START_LIMIT_MS;
        while (true) {
            try {
                return DriverManager.getConnection(url, USER, password);
            } catch (SQLException e) {
                if (System.currentTimeMillis() > deadline) {
                    throw new IOException("postgres did not start:\n" + Files.readString(log), e);
                }
                Thread.sleep(100);
            }
        }
    }

    private Process start(List<String> wrapper, String program, String... arguments) throws IOException {
        List<String> command = new ArrayList<>(wrapper);
        // PostgreSQL will not run as root, and no other user can read root's cache folder. In a user
        // namespace it is "nobody", with no capabilities, and root's files are its own.
        if (new UnixSystem().getUid() == 0) {
            command.addAll(List.of("unshare", "--user", "--map-user=65534", "--map-group=65534"));
        }
        command.add(Path.of(System.getProperty("weir.postgres"), program).toString());
        command.addAll(List.of(arguments));
        return new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile()).start();
    }

    private void stop() {
        try {
            if (server != null) {
                server.getOutputStream().close();
                server.waitFor();
            }
        } catch (IOException | InterruptedException e) {
            System.err.println("postgres may not have stopped: " + e);
        }
        Folders.delete(folder);
    }
}
