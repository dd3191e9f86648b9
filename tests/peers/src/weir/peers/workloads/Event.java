package weir.peers.workloads;

import static java.nio.charset.StandardCharsets.UTF_8;

/** A record of input. Events come at 10,000 a second of event time, and each run has an hour to itself. */
public record Event(String topic, String key, byte[] value, long time) {
    private static final long FIRST_HOUR = 1_700_002_800_000L;

    /** When the event with this index in a run happens. */
    static long timeOf(int run, long index) {
        return FIRST_HOUR + run * 3_600_000L + index / 10;
    }

    static Event of(String topic, String key, String value, long time) {
        return new Event(topic, key, value.getBytes(UTF_8), time);
    }
}
