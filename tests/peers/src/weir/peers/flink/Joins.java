package weir.peers.flink;

import java.io.IOException;
import java.time.Duration;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.util.Collector;
import weir.peers.logic.Shop;

/** The workloads that join purchases, in Flink's DataStream API. */
@SuppressWarnings("serial")
final class Joins {
    private Joins() {}

    static DataStream<Tuple2<String, byte[]>> streamJoin(
            DataStream<Tuple2<String, byte[]>> purchases, DataStream<Tuple2<String, byte[]>> payments, Duration within) {
        return purchases
                .keyBy(purchase -> purchase.f0, Types.STRING)
                .intervalJoin(payments.keyBy(payment -> payment.f0, Types.STRING))
                .between(Duration.ZERO, within)
                .process(new Pairs(), FlinkMain.RECORD);
    }

    static DataStream<Tuple2<String, byte[]>> tableJoin(
            DataStream<Tuple2<String, byte[]>> purchases, DataStream<Tuple2<String, byte[]>> customers) {
        return purchases
                .connect(customers)
                .keyBy(purchase -> purchase.f0, customer -> customer.f0, Types.STRING)
                .process(new Lookup(), FlinkMain.RECORD);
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

    private static final class Lookup
            extends KeyedCoProcessFunction<String, Tuple2<String, byte[]>, Tuple2<String, byte[]>, Tuple2<String, byte[]>> {
        private transient ValueState<byte[]> customer;

        @Override
        public void open(OpenContext context) {
            customer = getRuntimeContext().getState(new ValueStateDescriptor<>("customer", byte[].class));
        }

        @Override
        public void processElement1(Tuple2<String, byte[]> purchase, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            out.collect(Tuple2.of(purchase.f0, Shop.enrich(purchase.f1, customer.value())));
        }

        @Override
        public void processElement2(Tuple2<String, byte[]> row, Context context, Collector<Tuple2<String, byte[]>> out)
                throws IOException {
            customer.update(row.f1);
        }
    }
}
