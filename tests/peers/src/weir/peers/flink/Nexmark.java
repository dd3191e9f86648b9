package weir.peers.flink;

import static java.nio.charset.StandardCharsets.UTF_8;
import static weir.peers.logic.Auctions.ADVANCE;
import static weir.peers.logic.Auctions.WINDOW;

import java.io.IOException;
import java.util.Arrays;
import java.util.Objects;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.triggers.Trigger;
import org.apache.flink.streaming.api.windowing.triggers.TriggerResult;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import weir.peers.logic.Auctions;
import weir.peers.logic.Leaders;

/** Nexmark's stateful queries, in Flink's DataStream API. */
@SuppressWarnings("serial")
final class Nexmark {
    private static final TypeInformation<Tuple2<String, Long>> COUNT = Types.TUPLE(Types.STRING, Types.LONG);

    private Nexmark() {}

    static DataStream<Tuple2<String, byte[]>> localItems(
            DataStream<Tuple2<String, byte[]>> auctions, DataStream<Tuple2<String, byte[]>> persons) {
        return Jobs.mapValues(auctions, Auctions::inCategory)
                .connect(Jobs.mapValues(persons, Auctions::inStates))
                .keyBy(auction -> Auctions.seller(auction.f1), person -> person.f0, Types.STRING)
                .process(new SellersAuctions(), FlinkMain.RECORD);
    }

    static DataStream<Tuple2<String, byte[]>> hotItems(DataStream<Tuple2<String, byte[]>> bids) {
        WindowFunction<Tuple2<String, Long>, Tuple2<String, byte[]>, String, TimeWindow> byWindow = (auction, window, count, out) ->
                out.collect(Tuple2.of(String.valueOf(window.getStart()),
                        Leaders.of(count.iterator().next().f1, Long.parseLong(auction)).pack()));
        return overall(bids.map(bid -> Tuple2.of(bid.f0, 1L), COUNT)
                .keyBy(bid -> bid.f0, Types.STRING)
                .window(SlidingEventTimeWindows.of(WINDOW, ADVANCE))
                .trigger(new Updates())
                .reduce((one, other) -> Tuple2.of(one.f0, one.f1 + other.f1), byWindow, FlinkMain.RECORD));
    }

    static DataStream<Tuple2<String, byte[]>> highestBid(DataStream<Tuple2<String, byte[]>> bids) {
        WindowFunction<Tuple2<String, byte[]>, Tuple2<String, byte[]>, String, TimeWindow> byWindow = (auction, window, best, out) ->
                out.collect(Tuple2.of(String.valueOf(window.getStart()), best.iterator().next().f1));
        return overall(Jobs.mapValues(bids, bid -> Auctions.offer(bid).pack())
                .keyBy(bid -> bid.f0, Types.STRING)
                .window(TumblingEventTimeWindows.of(WINDOW))
                .trigger(new Updates())
                .reduce((one, other) -> Tuple2.of(one.f0, plus(one.f1, other.f1)), byWindow, FlinkMain.RECORD));
    }

    static DataStream<Tuple2<String, byte[]>> newUsers(
            DataStream<Tuple2<String, byte[]>> auctions, DataStream<Tuple2<String, byte[]>> persons) {
        return auctions.process(new KeyByWindow(true), FlinkMain.RECORD)
                .connect(persons.process(new KeyByWindow(false), FlinkMain.RECORD))
                .keyBy(auction -> auction.f0, person -> person.f0, Types.STRING)
                .process(new NewSellers(), FlinkMain.RECORD);
    }

    private static byte[] plus(byte[] leaders, byte[] others) {
        return Leaders.unpack(leaders).plus(Leaders.unpack(others)).pack();
    }

    private static DataStream<Tuple2<String, byte[]>> overall(DataStream<Tuple2<String, byte[]>> byWindow) {
        return byWindow.keyBy(leaders -> leaders.f0, Types.STRING).process(new Overall(), FlinkMain.RECORD);
    }

    private static long windowStart(long time) {
        return time - time % WINDOW.toMillis();
    }

    /** Fires a window that has changed as often as the other engines commit, and as it closes. */
    private static final class Updates extends Trigger<Object, TimeWindow> {
        @Override
        public TriggerResult onElement(Object record, long time, TimeWindow window, TriggerContext context) {
            context.registerProcessingTimeTimer(Jobs.nextEmit(context.getCurrentProcessingTime()));
            return TriggerResult.CONTINUE;
        }

        @Override
        public TriggerResult onProcessingTime(long time, TimeWindow window, TriggerContext context) {
            return TriggerResult.FIRE;
        }

        @Override
        public TriggerResult onEventTime(long time, TimeWindow window, TriggerContext context) {
            return TriggerResult.FIRE;
        }

        @Override
        public void clear(TimeWindow window, TriggerContext context) {}
    }

    /** Emits a window's leaders among all auctions whenever they change. */
    private static final class Overall extends KeyedProcessFunction<String, Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        private transient ValueState<byte[]> leaders;

        @Override
        public void open(OpenContext context) {
            leaders = getRuntimeContext().getState(new ValueStateDescriptor<>("leaders", byte[].class));
        }

        @Override
        public void processElement(Tuple2<String, byte[]> update, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            byte[] before = leaders.value();
            byte[] after = before == null ? update.f1 : plus(before, update.f1);
            if (!Arrays.equals(before, after)) {
                leaders.update(after);
                out.collect(Tuple2.of(update.f0, Leaders.unpack(after).row()));
            }
        }
    }

    private static final class SellersAuctions
            extends KeyedCoProcessFunction<String, Tuple2<String, byte[]>, Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        private transient ValueState<byte[]> seller;
        private transient ListState<Tuple2<String, byte[]>> auctions;

        @Override
        public void open(OpenContext context) {
            seller = getRuntimeContext().getState(new ValueStateDescriptor<>("seller", byte[].class));
            auctions = getRuntimeContext().getListState(new ListStateDescriptor<>("auctions", FlinkMain.RECORD));
        }

        @Override
        public void processElement1(Tuple2<String, byte[]> auction, Context context, Collector<Tuple2<String, byte[]>> out)
                throws Exception {
            auctions.add(auction.copy());
            byte[] person = seller.value();
            if (person != null) {
                out.collect(Tuple2.of(auction.f0, Auctions.local(auction.f1, person)));
            }
        }

        @Override
        public void processElement2(Tuple2<String, byte[]> person, Context context, Collector<Tuple2<String, byte[]>> out)
                throws Exception {
            seller.update(person.f1);
            for (Tuple2<String, byte[]> auction : auctions.get()) {
                out.collect(Tuple2.of(auction.f0, Auctions.local(auction.f1, person.f1)));
            }
        }
    }

    /** Keys an auction or a person by the person and the window. Only a person's name crosses the shuffle. */
    private static final class KeyByWindow extends ProcessFunction<Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        private final boolean isAuction;

        KeyByWindow(boolean isAuction) {
            this.isAuction = isAuction;
        }

        @Override
        public void processElement(Tuple2<String, byte[]> event, Context context, Collector<Tuple2<String, byte[]>> out) {
            String window = "@" + windowStart(context.timestamp());
            out.collect(isAuction
                    ? Tuple2.of(Auctions.seller(event.f1) + window, new byte[0])
                    : Tuple2.of(event.f0 + window, Auctions.name(event.f1).getBytes(UTF_8)));
        }
    }

    private static final class NewSellers
            extends KeyedCoProcessFunction<String, Tuple2<String, byte[]>, Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        /** The person's name, which is empty until it is known, and the count of auctions. */
        private transient ValueState<Tuple2<String, Long>> seller;

        @Override
        public void open(OpenContext context) {
            seller = getRuntimeContext().getState(new ValueStateDescriptor<>("seller", COUNT));
        }

        @Override
        public void processElement1(Tuple2<String, byte[]> auction, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            update(null, 1, context, out);
        }

        @Override
        public void processElement2(Tuple2<String, byte[]> person, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            update(new String(person.f1, UTF_8), 0, context, out);
        }

        private void update(String name, long auctions, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            Tuple2<String, Long> before = seller.value();
            if (before == null) {
                before = Tuple2.of("", 0L);
                context.timerService().registerEventTimeTimer(windowStart(context.timestamp()) + WINDOW.toMillis());
            }
            Tuple2<String, Long> after = Tuple2.of(Objects.requireNonNullElse(name, before.f0), before.f1 + auctions);
            seller.update(after);
            if (!after.f0.isEmpty() && after.f1 > 0) {
                out.collect(Tuple2.of(context.getCurrentKey(), Auctions.newSeller(after.f0, after.f1)));
            }
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Tuple2<String, byte[]>> out) {
            seller.clear();
        }
    }
}
