package weir.peers.workloads;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.regex.Pattern;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import weir.peers.logic.Words;

/**
 * Splits lines of about ten Zipf-distributed words, and emits each word with its running count.
 *
 * <p>The DSL emits every update only with its cache off. A processor over a caching store gives the
 * same output with far fewer writes to RocksDB and the changelog.
 */
public final class WordCount implements Workload {
    private static final int VOCABULARY = 50_000;
    private static final String STORE = "counts";
    private static final byte[] NOTHING = {};

    @Override
    public String name() {
        return "word-count";
    }

    @Override
    public int recordsPerRun() {
        return 150_000;
    }

    @Override
    public List<String> inputs() {
        return List.of("lines");
    }

    @Override
    public String output() {
        return "word-counts";
    }

    @Override
    public String manifest() {
        return "plugins/word-count/app";
    }

    @Override
    public List<Event> generate(int run, int records) {
        String[] words = vocabulary();
        double[] cumulative = new double[VOCABULARY];
        Arrays.setAll(cumulative, rank -> 1.0 / (rank + 1));
        Arrays.parallelPrefix(cumulative, Double::sum);

        SplittableRandom random = new SplittableRandom(run);
        List<Event> events = new ArrayList<>(records);
        for (int i = 0; i < records; i++) {
            StringBuilder line = new StringBuilder();
            for (int left = random.nextInt(5, 16); left > 0; left--) {
                int found = Arrays.binarySearch(cumulative, random.nextDouble(cumulative[VOCABULARY - 1]));
                line.append(words[found < 0 ? -found - 1 : found]).append(left > 1 ? ' ' : '.');
            }
            line.setCharAt(0, Character.toUpperCase(line.charAt(0)));
            events.add(Event.of("lines", null, line.toString(), Event.timeOf(run, i)));
        }
        return events;
    }

    @Override
    public Oracle oracle() {
        Pattern letters = Pattern.compile("\\p{L}+");
        Map<String, Long> counts = new HashMap<>();
        return (run, output) -> run.forEach(line -> letters.matcher(new String(line.value(), UTF_8)).results().forEach(match -> {
            String word = match.group().toLowerCase(Locale.ROOT);
            output.accept(word, counts.merge(word, 1L, Long::sum).toString().getBytes(UTF_8));
        }));
    }

    @Override
    public KStream<String, byte[]> define(StreamsBuilder builder, Function<String, KStream<String, byte[]>> source) {
        builder.addStateStore(
                Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.String(), Serdes.Long())
                        .withCachingEnabled());
        return source.apply("lines")
                .flatMap((key, line) -> {
                    List<KeyValue<String, byte[]>> words = new ArrayList<>(16);
                    Words.split(new String(line, UTF_8), word -> words.add(KeyValue.pair(word, NOTHING)));
                    return words;
                })
                .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()))
                .processValues(Counter::new, STORE)
                .mapValues(count -> count.toString().getBytes(UTF_8));
    }

    /** Distinct words, commonest first; as in prose, the common ones are short. */
    private static String[] vocabulary() {
        SplittableRandom random = new SplittableRandom(0);
        Set<String> words = new LinkedHashSet<>();
        while (words.size() < VOCABULARY) {
            int length = 2 + (int) Math.log10(words.size() + 1) + random.nextInt(4);
            words.add(new String(random.ints(length, 'a', 'z' + 1).toArray(), 0, length));
        }
        return words.toArray(String[]::new);
    }

    private static final class Counter extends ContextualFixedKeyProcessor<String, byte[], Long> {
        private KeyValueStore<String, Long> counts;

        @Override
        public void init(FixedKeyProcessorContext<String, Long> context) {
            super.init(context);
            counts = context.getStateStore(STORE);
        }

        @Override
        public void process(FixedKeyRecord<String, byte[]> record) {
            Long before = counts.get(record.key());
            Long count = before == null ? 1 : before + 1;
            counts.put(record.key(), count);
            context().forward(record.withValue(count));
        }
    }
}
