package weir.peers.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.time.Duration;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.triggers.Trigger;
import org.apache.flink.streaming.api.windowing.triggers.TriggerResult;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import weir.peers.logic.Shop;
import weir.peers.logic.Spend;
import weir.peers.logic.Words;

/** The stateful workloads, in Flink's DataStream API. */
@SuppressWarnings("serial")
final class Jobs {
    private Jobs() {}

    static DataStream<Tuple2<String, byte[]>> wordCount(DataStream<Tuple2<String, byte[]>> lines) {
        return lines
                .<String>flatMap((line, out) -> Words.split(new String(line.f1, UTF_8), out::collect), Types.STRING)
                .keyBy(word -> word, Types.STRING)
                .process(new Counter(), FlinkMain.RECORD);
    }

    /** Only the amount crosses the shuffle. */
    static DataStream<Tuple2<String, byte[]>> tumbling(DataStream<Tuple2<String, byte[]>> purchases) {
        TypeInformation<Tuple2<String, Long>> amounts = Types.TUPLE(Types.STRING, Types.LONG);
        TypeInformation<Spend> spend = TypeInformation.of(Spend.class);
        return purchases
                .map(purchase -> Tuple2.of(purchase.f0, Spend.of(purchase.f1).cents()), amounts)
                .keyBy(amount -> amount.f0, Types.STRING)
                .window(TumblingEventTimeWindows.of(Shop.TUMBLING))
                .trigger(new OnEachRecord())
                .aggregate(new Spending(), new Rows(), spend, spend, FlinkMain.RECORD);
    }

    static DataStream<Tuple2<String, byte[]>> streamJoin(
            DataStream<Tuple2<String, byte[]>> purchases, DataStream<Tuple2<String, byte[]>> payments) {
        return purchases
                .keyBy(purchase -> purchase.f0, Types.STRING)
                .intervalJoin(payments.keyBy(payment -> payment.f0, Types.STRING))
                .between(Duration.ZERO, Shop.PAID_WITHIN)
                .process(new Pairs(), FlinkMain.RECORD);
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

    private static final class Pairs
            extends ProcessJoinFunction<Tuple2<String, byte[]>, Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        @Override
        public void processElement(
                Tuple2<String, byte[]> purchase, Tuple2<String, byte[]> payment, Context context,
                Collector<Tuple2<String, byte[]>> out) {
            out.collect(Tuple2.of(purchase.f0, Shop.paid(purchase.f1, payment.f1)));
        }
    }
}
