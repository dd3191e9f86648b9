package weir.peers.bench;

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
import java.util.regex.Pattern;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Splits lines of about ten Zipf-distributed words, and emits each word with its running count. */
final class WordCount implements Workload {
    private static final int VOCABULARY = 50_000;
    private static final String STORE = "counts";
    private static final byte[] NOTHING = {};

    @Override
    public String name() {
        return "word-count";
    }

    @Override
    public boolean stateful() {
        return true;
    }

    @Override
    public int recordsPerRun() {
        return 150_000;
    }

    @Override
    public void generate(long seed, int records, Sink input) {
        String[] words = vocabulary();
        double[] cumulative = new double[VOCABULARY];
        Arrays.setAll(cumulative, rank -> 1.0 / (rank + 1));
        Arrays.parallelPrefix(cumulative, Double::sum);

        SplittableRandom random = new SplittableRandom(seed);
        for (int i = 0; i < records; i++) {
            StringBuilder line = new StringBuilder();
            for (int left = random.nextInt(5, 16); left > 0; left--) {
                int found = Arrays.binarySearch(cumulative, random.nextDouble(cumulative[VOCABULARY - 1]));
                line.append(words[found < 0 ? -found - 1 : found]).append(left > 1 ? ' ' : '.');
            }
            line.setCharAt(0, Character.toUpperCase(line.charAt(0)));
            input.accept(null, line.toString().getBytes(UTF_8));
        }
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

    @Override
    public Oracle oracle() {
        Pattern letters = Pattern.compile("\\p{L}+");
        Map<String, Long> counts = new HashMap<>();
        return (key, value, output) -> letters.matcher(new String(value, UTF_8)).results().forEach(match -> {
            String word = match.group().toLowerCase(Locale.ROOT);
            output.accept(word.getBytes(UTF_8), counts.merge(word, 1L, Long::sum).toString().getBytes(UTF_8));
        });
    }

    @Override
    public WeirApp weirApp() {
        return new WeirApp("plugins/word-count", "lines", "word-counts");
    }

    @Override
    public void define(StreamsBuilder builder, String input, String output, boolean cached) {
        KStream<String, byte[]> words = builder.stream(input, Consumed.with(Serdes.ByteArray(), Serdes.String()))
                .flatMap((key, line) -> split(line));
        KStream<String, Long> counts = cached ? countThroughCache(builder, words) : count(words);
        counts.mapValues(count -> count.toString()).to(output, Produced.with(Serdes.String(), Serdes.String()));
    }

    /** A loop, as a regular expression would cost Kafka Streams more. */
    private static List<KeyValue<String, byte[]>> split(String line) {
        List<KeyValue<String, byte[]>> words = new ArrayList<>(16);
        int start = 0;
        for (int i = 0; i <= line.length(); i++) {
            if (i == line.length() || !Character.isLetter(line.charAt(i))) {
                if (i > start) {
                    words.add(KeyValue.pair(line.substring(start, i).toLowerCase(Locale.ROOT), NOTHING));
                }
                start = i + 1;
            }
        }
        return words;
    }

    private static KStream<String, Long> count(KStream<String, byte[]> words) {
        return words.groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .count(Materialized.<String, Long>as(Stores.persistentTimestampedKeyValueStore(STORE))
                        .withCachingDisabled())
                .toStream();
    }

    private static KStream<String, Long> countThroughCache(StreamsBuilder builder, KStream<String, byte[]> words) {
        builder.addStateStore(
                Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.String(), Serdes.Long())
                        .withCachingEnabled());
        return words.repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()))
                .processValues(Counter::new, STORE);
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
