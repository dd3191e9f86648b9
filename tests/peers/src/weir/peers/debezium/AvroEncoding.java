package weir.peers.debezium;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.apicurio.registry.utils.converter.avro.AvroDataConfig;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceRecord;

/** The records that Apicurio's Avro converter makes, in Confluent's framing. Schema ids count from 1. */
final class AvroEncoding implements Encoding {
    private final AvroData converter = new AvroData(new AvroDataConfig(Map.of()));
    private final Map<String, Integer> ids = new LinkedHashMap<>();

    @Override
    public void encode(SourceRecord event, ObjectNode line) throws IOException {
        line.put("key_base64", convert(event.keySchema(), event.key()));
        if (event.value() == null) {
            line.putNull("value");
        } else {
            line.put("value_base64", convert(event.valueSchema(), event.value()));
        }
    }

    /** Writes the text of each schema so far, by its id. */
    void writeSchemas(Path file) throws IOException {
        ObjectNode schemas = JsonNodeFactory.instance.objectNode();
        ids.forEach((schema, id) -> schemas.put(id.toString(), schema));
        Files.write(file, List.of(schemas.toPrettyString()));
    }

    private byte[] convert(Schema schema, Object data) throws IOException {
        GenericRecord record = (GenericRecord) converter.fromConnectData(schema, data);
        int id = ids.computeIfAbsent(record.getSchema().toString(), text -> ids.size() + 1);
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        bytes.write(ByteBuffer.allocate(5).put((byte) 0).putInt(id).array());
        new GenericDatumWriter<>(record.getSchema())
                .write(record, EncoderFactory.get().directBinaryEncoder(bytes, null));
        return bytes.toByteArray();
    }
}
