package weir.peers.debezium;

import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.source.SourceRecord;
import weir.peers.Flags;

/**
 * Records what Debezium says of seeded changes to a PostgreSQL table.
 *
 * <p>It writes the records as {@code with-schema.jsonl} and {@code without-schema.jsonl}, and the
 * rows that the table ends with as {@code table.jsonl}.
 *
 * <p>For {@code customers}, the decimals of {@code without-schema.jsonl} are strings, and the replica
 * identity is full unless a flag says otherwise. For {@code kinds}, PostgreSQL and the connector keep
 * their defaults, and it also writes {@code avro.jsonl} and {@code avro-schemas.json}.
 */
public final class Recorder {
    private static final String USAGE = "scripts/peer debezium.Recorder --output FOLDER [--seed N] [--changes N]"
            + " [--table customers|kinds] [--replica-identity full|default]";

    private Recorder() {}

    public static void main(String[] args) {
        Flags flags = new Flags(USAGE, args)
                .withDefault("--seed", 1)
                .withDefault("--changes", 16)
                .withDefault("--table", "customers");
        boolean isKinds = flags.matching("--table", "customers|kinds").equals("kinds");
        String replicaIdentity = flags.withDefault("--replica-identity", isKinds ? "default" : "full")
                .matching("--replica-identity", "full|default");
        Path output = Path.of(flags.text("--output"));
        int seed = flags.count("--seed");
        int changes = flags.count("--changes");
        // Exits outright, since a connector that has failed may leave threads running.
        try {
            Files.createDirectories(output);
            Postgres postgres = new Postgres();
            try (Connection connection = postgres.connect()) {
                if (isKinds) {
                    recordKinds(output, postgres, new Kinds(connection, seed, replicaIdentity), changes);
                } else {
                    recordCustomers(output, postgres, new Customers(connection, seed, replicaIdentity), changes);
                }
            }
            System.exit(0);
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void recordCustomers(Path output, Postgres postgres, Table table, int changes) throws Exception {
        try (Capture precise = new Capture(postgres, "shop", table, Map.of());
                Capture plain = new Capture(postgres, "shop_plain", table, Map.of("decimal.handling.mode", "string"))) {
            record(output, table, changes, precise, plain);
        }
    }

    private static void recordKinds(Path output, Postgres postgres, Table table, int changes) throws Exception {
        try (Capture capture = new Capture(postgres, "shop", table, Map.of())) {
            record(output, table, changes, capture, capture);
            List<SourceRecord> events = capture.await(table.events());
            AvroEncoding avro = new AvroEncoding();
            avro.write(output.resolve("avro.jsonl"), table.name, events);
            avro.writeSchemas(output.resolve("avro-schemas.json"));
        }
    }

    private static void record(Path output, Table table, int changes, Capture withSchema, Capture withoutSchema)
            throws Exception {
        // Both snapshots come first, so that both connectors see the same changes.
        withSchema.await(table.events());
        withoutSchema.await(table.events());
        table.change(changes);
        int count = table.events();
        new JsonEncoding(true).write(output.resolve("with-schema.jsonl"), table.name, withSchema.await(count));
        new JsonEncoding(false).write(output.resolve("without-schema.jsonl"), table.name, withoutSchema.await(count));
        Files.write(output.resolve("table.jsonl"), table.rowsAsJson());
    }
}
