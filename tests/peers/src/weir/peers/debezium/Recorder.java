package weir.peers.debezium;

import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import weir.peers.Flags;

/**
 * Records what Debezium says of seeded changes to a PostgreSQL table.
 *
 * <p>It writes the records as {@code with-schema.jsonl} and {@code without-schema.jsonl}, whose
 * decimals are strings, and the rows that the table ends with as {@code table.jsonl}.
 */
public final class Recorder {
    private static final String USAGE = "scripts/peer debezium.Recorder --output FOLDER [--seed N] [--changes N]"
            + " [--replica-identity full|default]";

    private Recorder() {}

    public static void main(String[] args) {
        Flags flags = new Flags(USAGE, args)
                .withDefault("--seed", 1)
                .withDefault("--changes", 16)
                .withDefault("--replica-identity", "full");
        // Exits outright, since a connector that has failed may leave threads running.
        try {
            record(Path.of(flags.text("--output")), flags.count("--seed"), flags.count("--changes"),
                    flags.matching("--replica-identity", "full|default"));
            System.exit(0);
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void record(Path output, int seed, int changes, String replicaIdentity) throws Exception {
        Files.createDirectories(output);
        Postgres postgres = new Postgres();
        try (Connection connection = postgres.connect()) {
            Customers customers = new Customers(connection, seed, replicaIdentity);
            try (Capture withSchema = new Capture(postgres, "shop", true, "precise");
                    Capture withoutSchema = new Capture(postgres, "shop_plain", false, "string")) {
                // Both snapshots come first, so that both connectors see the same changes.
                withSchema.await(customers.events());
                withoutSchema.await(customers.events());
                customers.change(changes);
                Files.write(output.resolve("with-schema.jsonl"), withSchema.await(customers.events()));
                Files.write(output.resolve("without-schema.jsonl"), withoutSchema.await(customers.events()));
                Files.write(output.resolve("table.jsonl"), customers.rowsAsJson());
            }
        }
    }
}
