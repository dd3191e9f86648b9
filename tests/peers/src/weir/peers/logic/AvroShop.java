package weir.peers.logic;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;

/** As {@link Shop#tax}, on Avro with no registry. The schemas are those that SQL makes from columns. */
public final class AvroShop {
    private static final Schema PURCHASE = SchemaBuilder.record("Purchase").fields()
            .optionalString("id")
            .optionalString("customer")
            .optionalString("merchant")
            .optionalString("category")
            .optionalString("country")
            .optionalLong("amount_cents")
            .optionalLong("time")
            .endRecord();
    private static final Schema TAXED = SchemaBuilder.record("Taxed").fields()
            .optionalString("id")
            .optionalString("country")
            .optionalLong("tax_cents")
            .endRecord();
    private static final GenericData DATA = new GenericData().setFastReaderEnabled(true);
    private static final GenericDatumReader<GenericRecord> READER = new GenericDatumReader<>(PURCHASE, PURCHASE, DATA);
    private static final GenericDatumWriter<GenericRecord> PURCHASES = new GenericDatumWriter<>(PURCHASE);
    private static final GenericDatumWriter<GenericRecord> TAXES = new GenericDatumWriter<>(TAXED);

    private AvroShop() {}

    public static byte[] fromJson(byte[] json) {
        GenericRecord purchase = new GenericData.Record(PURCHASE);
        Map<?, ?> fields = Json.read(json, Map.class);
        fields.forEach((name, value) -> purchase.put((String) name, value instanceof Number n ? (Object) n.longValue() : value));
        return write(PURCHASES, purchase);
    }

    public static byte[] tax(byte[] value) {
        GenericRecord purchase;
        try {
            purchase = READER.read(null, DecoderFactory.get().binaryDecoder(value, null));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        long cents = (Long) purchase.get("amount_cents");
        if (cents < 50_000) {
            return null;
        }
        GenericRecord taxed = new GenericData.Record(TAXED);
        taxed.put(0, purchase.get("id"));
        taxed.put(1, purchase.get("country"));
        taxed.put(2, cents / 5);
        return write(TAXES, taxed);
    }

    private static byte[] write(GenericDatumWriter<GenericRecord> writer, GenericRecord value) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try {
            writer.write(value, EncoderFactory.get().directBinaryEncoder(bytes, null));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }
}
