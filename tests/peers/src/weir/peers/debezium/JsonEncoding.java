package weir.peers.debezium;

import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/** The records that Kafka Connect's JsonConverter makes. */
final class JsonEncoding implements Encoding {
    private final JsonConverter converter = new JsonConverter();

    JsonEncoding(boolean withSchema) {
        converter.configure(Map.of("schemas.enable", withSchema), false);
    }

    @Override
    public void encode(SourceRecord event, ObjectNode line) {
        String value = convert(event.topic(), event.valueSchema(), event.value());
        // Raw, so that the envelope stays as the converter wrote it, to the byte.
        line.put("key", convert(event.topic(), event.keySchema(), event.key()))
                .putRawValue("value", new RawValue(value == null ? "null" : value));
    }

    private String convert(String topic, Schema schema, Object data) {
        byte[] json = converter.fromConnectData(topic, schema, data);
        return json == null ? null : new String(json, StandardCharsets.UTF_8);
    }
}
