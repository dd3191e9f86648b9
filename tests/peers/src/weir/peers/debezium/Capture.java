package weir.peers.debezium;

import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.io.IOException;
import java.io.StringReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.source.SourceRecord;

/** One Debezium connector, and its events. */
final class Capture implements AutoCloseable {
    private static final long WAIT_LIMIT_MS = 120_000;

    private static final String SETTINGS = """
            connector.class=io.debezium.connector.postgresql.PostgresConnector
            plugin.name=pgoutput
            offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
            poll.interval.ms=50
            """;

    private final DebeziumEngine<ChangeEvent<SourceRecord, SourceRecord>> engine;
    private final List<SourceRecord> events = new ArrayList<>();
    private String ending;

    /** Starts the connector. Its name must be fit for a replication slot. */
    Capture(Postgres postgres, String name, Table table, Map<String, String> otherSettings) throws IOException {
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
        settings.setProperty("table.include.list", "public." + table.name);
        settings.putAll(otherSettings);
        engine = DebeziumEngine.create(Connect.class).using(settings).notifying(this::add).using(this::end).build();
        new Thread(engine).start();
    }

    /** Waits for exactly so many records since the start, and returns them. */
    synchronized List<SourceRecord> await(int count) throws IOException, InterruptedException {
        long deadline = System.currentTimeMillis() + WAIT_LIMIT_MS;
        while (events.size() < count && ending == null && System.currentTimeMillis() < deadline) {
            wait(1000);
        }
        if (events.size() != count) {
            String reason = ending == null ? "" : ", and stopped: " + ending;
            throw new IOException("Debezium gave %d records for %d%s".formatted(events.size(), count, reason));
        }
        return List.copyOf(events);
    }

    private synchronized void add(ChangeEvent<SourceRecord, SourceRecord> event) {
        events.add(event.value());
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
