package weir.peers.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.Objects;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.triggers.Trigger;
import org.apache.flink.streaming.api.windowing.triggers.TriggerResult;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import weir.peers.logic.Json;
import weir.peers.logic.Sale;
import weir.peers.logic.Shop;
import weir.peers.logic.Spend;
import weir.peers.logic.Words;

/** The workloads that map or aggregate one stream, in Flink's DataStream API. */
@SuppressWarnings("serial")
final class Jobs {
    private static final TypeInformation<Tuple2<String, Long>> AMOUNT = Types.TUPLE(Types.STRING, Types.LONG);

    private Jobs() {}

    /** Leaves out the values that map to null. */
    static DataStream<Tuple2<String, byte[]>> mapValues(
            DataStream<Tuple2<String, byte[]>> records, MapFunction<byte[], byte[]> map) {
        return records.flatMap((record, out) -> {
            byte[] value = map.map(record.f1);
            if (value != null) {
                out.collect(Tuple2.of(record.f0, value));
            }
        }, FlinkMain.RECORD);
    }

    /** The next of the times at which updates go out, which are as far apart as the other engines' commits. */
    static long nextEmit(long processingTime) {
        return (processingTime / 100 + 1) * 100;
    }

    static DataStream<Tuple2<String, byte[]>> wordCount(DataStream<Tuple2<String, byte[]>> lines) {
        return lines
                .<String>flatMap((line, out) -> Words.split(new String(line.f1, UTF_8), out::collect), Types.STRING)
                .keyBy(word -> word, Types.STRING)
                .process(new Counter(), FlinkMain.RECORD);
    }

    /** Only the amount crosses the shuffle. */
    private static KeyedStream<Tuple2<String, Long>, String> amounts(DataStream<Tuple2<String, byte[]>> purchases) {
        return purchases
                .map(purchase -> Tuple2.of(purchase.f0, Spend.of(purchase.f1).cents()), AMOUNT)
                .keyBy(amount -> amount.f0, Types.STRING);
    }

    static DataStream<Tuple2<String, byte[]>> tumbling(DataStream<Tuple2<String, byte[]>> purchases) {
        TypeInformation<Spend> spend = TypeInformation.of(Spend.class);
        return amounts(purchases)
                .window(TumblingEventTimeWindows.of(Shop.TUMBLING))
                .trigger(new OnEachRecord())
                .aggregate(new Spending(), new Rows(), spend, spend, FlinkMain.RECORD);
    }

    static DataStream<Tuple2<String, byte[]>> sessions(DataStream<Tuple2<String, byte[]>> purchases) {
        return amounts(purchases).process(new Visits(), FlinkMain.RECORD);
    }

    static DataStream<Tuple2<String, byte[]>> groupByMerchant(DataStream<Tuple2<String, byte[]>> purchases) {
        return purchases
                .map(purchase -> {
                    Sale sale = Sale.of(purchase.f1);
                    return Tuple2.of(sale.merchant(), sale.amountCents());
                }, AMOUNT)
                .keyBy(amount -> amount.f0, Types.STRING)
                .process(new Takings(), FlinkMain.RECORD);
    }

    /** Flink's own session windows cannot take back the result of a session that has grown. */
    private static final class Visits extends KeyedProcessFunction<String, Tuple2<String, Long>, Tuple2<String, byte[]>> {
        /** A visit's start and end, and then its spend. */
        private transient ValueState<long[]> visit;

        @Override
        public void open(OpenContext context) {
            visit = getRuntimeContext().getState(new ValueStateDescriptor<>("visit", long[].class));
        }

        @Override
        public void processElement(Tuple2<String, Long> amount, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            long end = context.timestamp();
            long start = end;
            Spend spend = new Spend(1, amount.f1, amount.f1);
            long[] last = visit.value();
            if (last == null) {
                context.timerService().registerEventTimeTimer(end + Shop.VISIT_GAP.toMillis());
            } else if (end - last[1] <= Shop.VISIT_GAP.toMillis()) {
                out.collect(Tuple2.of(amount.f0 + "@" + last[0] + "/" + last[1], null));
                start = last[0];
                spend = spend.plus(new Spend(last[2], last[3], last[4]));
            }
            visit.update(new long[] {start, end, spend.purchases(), spend.cents(), spend.largest()});
            out.collect(Tuple2.of(amount.f0 + "@" + start + "/" + end, spend.row(start, end)));
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Tuple2<String, byte[]>> out) throws IOException {
            long closesAt = visit.value()[1] + Shop.VISIT_GAP.toMillis();
            if (closesAt > time) {
                context.timerService().registerEventTimeTimer(closesAt);
            } else {
                visit.clear();
            }
        }
    }

    private static final class Takings extends KeyedProcessFunction<String, Tuple2<String, Long>, Tuple2<String, byte[]>> {
        private transient ValueState<Spend> total;

        @Override
        public void open(OpenContext context) {
            total = getRuntimeContext().getState(new ValueStateDescriptor<>("total", Spend.class));
        }

        @Override
        public void processElement(Tuple2<String, Long> amount, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            total.update(Objects.requireNonNullElse(total.value(), Spend.NONE).plus(new Spend(1, amount.f1, amount.f1)));
            context.timerService().registerProcessingTimeTimer(nextEmit(context.timerService().currentProcessingTime()));
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Tuple2<String, byte[]>> out) throws IOException {
            out.collect(Tuple2.of(context.getCurrentKey(), Json.write(total.value())));
        }
    }

    private static final class Counter extends KeyedProcessFunction<String, String, Tuple2<String, byte[]>> {
        private transient ValueState<Long> count;

        @Override
        public void open(OpenContext context) {
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("counts", Types.LONG));
        }

        @Override
        public void processElement(String word, Context context, Collector<Tuple2<String, byte[]>> out) throws IOException {
            Long before = count.value();
            Long total = before == null ? 1 : before + 1;
            count.update(total);
            out.collect(Tuple2.of(word, total.toString().getBytes(UTF_8)));
        }
    }

    /** Among a million keys, the other engines' last update in each commit is nearly every update too. */
    private static final class OnEachRecord extends Trigger<Object, TimeWindow> {
        @Override
        public TriggerResult onElement(Object record, long time, TimeWindow window, TriggerContext context) {
            return TriggerResult.FIRE;
        }

        @Override
        public TriggerResult onProcessingTime(long time, TimeWindow window, TriggerContext context) {
            return TriggerResult.CONTINUE;
        }

        @Override
        public TriggerResult onEventTime(long time, TimeWindow window, TriggerContext context) {
            return TriggerResult.CONTINUE;
        }

        @Override
        public void clear(TimeWindow window, TriggerContext context) {}
    }

    private static final class Spending implements AggregateFunction<Tuple2<String, Long>, Spend, Spend> {
        @Override
        public Spend createAccumulator() {
            return Spend.NONE;
        }

        @Override
        public Spend add(Tuple2<String, Long> amount, Spend spend) {
            return spend.plus(new Spend(1, amount.f1, amount.f1));
        }

        @Override
        public Spend getResult(Spend spend) {
            return spend;
        }

        @Override
        public Spend merge(Spend one, Spend other) {
            return one.plus(other);
        }
    }

    private static final class Rows extends ProcessWindowFunction<Spend, Tuple2<String, byte[]>, String, TimeWindow> {
        @Override
        public void process(String key, Context context, Iterable<Spend> spend, Collector<Tuple2<String, byte[]>> out) {
            long start = context.window().getStart();
            long end = context.window().getEnd();
            out.collect(Tuple2.of(key + "@" + start + "/" + end, spend.iterator().next().row(start, end)));
        }
    }
}
