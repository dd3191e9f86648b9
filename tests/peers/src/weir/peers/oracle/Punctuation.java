package weir.peers.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.List;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;

/** Emits an empty record at each callback of a stream-time schedule. */
record Punctuation(Duration interval) implements Processor<String, String, String, String> {
    static KStream<?, ?> define(StreamsBuilder builder, JsonNode operator) {
        Duration interval = Fields.duration(operator, "interval");
        return builder.<String, String>stream(List.of("left", "right")).process(() -> new Punctuation(interval));
    }

    @Override
    public void init(ProcessorContext<String, String> context) {
        context.schedule(
                interval, PunctuationType.STREAM_TIME, time -> context.forward(new Record<>(null, null, time)));
    }

    @Override
    public void process(Record<String, String> record) {}
}
