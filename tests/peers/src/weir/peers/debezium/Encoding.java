package weir.peers.debezium;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.connect.source.SourceRecord;

/** A way for Kafka Connect to turn Debezium's events into records. */
interface Encoding {
    /** Adds the event's key and value to its line. */
    void encode(SourceRecord event, ObjectNode line) throws IOException;

    /** Writes a JSON line for each event. */
    default void write(Path file, String topic, List<SourceRecord> events) throws IOException {
        List<String> lines = new ArrayList<>();
        for (SourceRecord event : events) {
            ObjectNode line = JsonNodeFactory.instance.objectNode().put("topic", topic);
            encode(event, line);
            lines.add(line.toString());
        }
        Files.write(file, lines);
    }
}
