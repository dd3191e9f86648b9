package weir.peers.debezium;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.util.RawValue;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.StringReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;

/** One Debezium connector, and the records that Kafka Connect's JsonConverter makes of its events. */
final class Capture implements AutoCloseable {
    private static final long WAIT_LIMIT_MS = 120_000;

    private static final String SETTINGS = """
            connector.class=io.debezium.connector.postgresql.PostgresConnector
            plugin.name=pgoutput
            table.include.list=public.customers
            offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
            poll.interval.ms=50
            """;

    private final DebeziumEngine<ChangeEvent<String, String>> engine;
    private final List<String> lines = new ArrayList<>();
    private String ending;

    /** Starts the connector. Its name must be fit for a replication slot. */
    Capture(Postgres postgres, String name, boolean withSchema, String decimalHandling) throws IOException {
        Properties settings = new Properties();
        settings.load(new StringReader(SETTINGS));
        settings.setProperty("name", name);
        settings.setProperty("topic.prefix", name);
        settings.setProperty("slot.name", name);
        settings.setProperty("publication.name", name);
        settings.setProperty("database.hostname", Postgres.HOST);
        settings.setProperty("database.port", String.valueOf(postgres.port));
        settings.setProperty("database.dbname", Postgres.DATABASE);
        settings.setProperty("database.user", Postgres.USER);
        settings.setProperty("database.password", postgres.password);
        settings.setProperty("converter.schemas.enable", String.valueOf(withSchema));
        settings.setProperty("decimal.handling.mode", decimalHandling);
        engine = DebeziumEngine.create(Json.class).using(settings).notifying(this::add).using(this::end).build();
        new Thread(engine).start();
    }

    /** Waits for exactly so many records since the start, and returns them as JSON lines. */
    synchronized List<String> await(int count) throws IOException, InterruptedException {
        long deadline = System.currentTimeMillis() + WAIT_LIMIT_MS;
        while (lines.size() < count && ending == null && System.currentTimeMillis() < deadline) {
            wait(1000);
        }
        if (lines.size() != count) {
            String reason = ending == null ? "" : ", and stopped: " + ending;
            throw new IOException("Debezium gave %d records for %d%s".formatted(lines.size(), count, reason));
        }
        return List.copyOf(lines);
    }

    private synchronized void add(ChangeEvent<String, String> event) {
        // Raw, so that the envelope stays as the converter wrote it, to the byte.
        lines.add(JsonNodeFactory.instance.objectNode()
                .put("topic", "customers")
                .put("key", event.key())
                .putRawValue("value", new RawValue(event.value() == null ? "null" : event.value()))
                .toString());
        notifyAll();
    }

    private synchronized void end(boolean success, String message, Throwable error) {
        ending = message;
        notifyAll();
    }

    @Override
    public void close() throws IOException {
        engine.close();
    }
}
