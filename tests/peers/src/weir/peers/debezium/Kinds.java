package weir.peers.debezium;

import static java.util.stream.Collectors.joining;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** The table {@code kinds}, which has a column of each type that Debezium spells in a way of its own. */
final class Kinds extends Table {
    /** The columns after {@code id} and {@code email}. */
    private enum Column {
        AMOUNT("numeric(38,18)"),
        RATIO("numeric"),
        DAY("date"),
        TIME_MS("time(3)"),
        TIME_US("time"),
        TIME_TZ("timetz"),
        STAMP_MS("timestamp(3)"),
        STAMP_US("timestamp"),
        STAMP_TZ("timestamptz"),
        SPAN("interval"),
        SCORE("double precision"),
        TAGS("text[]"),
        COUNTS("integer[]"),
        UUIDS("uuid[]"),
        PRICES("numeric(10,2)[]"),
        STAMPS("timestamp[]"),
        NOTES("text"),
        BLOB("bytea"),
        DOC("jsonb");

        final String type;

        Column(String type) {
            this.type = type;
        }

        String sqlName() {
            return name().toLowerCase(Locale.ROOT);
        }

        String parameter() {
            return "?::" + type;
        }
    }

    private enum Change {
        INSERT, UPDATE, UPDATE_EMAIL, UPDATE_KEY, DELETE, INSERT_TOASTED, UPDATE_FIRST_TOASTED, UPDATE_LAST_TOASTED,
        INSERT_NULLS, INSERT_INFINITY, INSERT_MINUS_INFINITY, INSERT_LATEST, INSERT_EARLIEST
    }

    private static final List<Column> COLUMNS = List.of(Column.values());
    private static final Set<Column> LARGE =
            Set.of(Column.TAGS, Column.COUNTS, Column.UUIDS, Column.NOTES, Column.BLOB, Column.DOC);
    private static final List<Column> SMALL = COLUMNS.stream().filter(column -> !LARGE.contains(column)).toList();
    private static final String ALL_DIGITS = "99999999999999999999.999999999999999999";

    /** A snapshot reads values by other code than the stream does, so both get every extreme. */
    private static final List<Change> FIRST = List.of(Change.INSERT_TOASTED, Change.INSERT_NULLS,
            Change.INSERT_INFINITY, Change.INSERT_MINUS_INFINITY, Change.INSERT_LATEST, Change.INSERT_EARLIEST,
            Change.INSERT, Change.INSERT);
    private static final List<Change> COMMON = List.of(Change.INSERT, Change.INSERT, Change.UPDATE,
            Change.UPDATE_EMAIL, Change.UPDATE_KEY, Change.DELETE, Change.UPDATE_LAST_TOASTED);

    private int emails;

    /** Creates the table, with its first rows. */
    Kinds(Connection connection, long seed, String replicaIdentity) throws SQLException {
        super(connection, "kinds", "id integer PRIMARY KEY, email text UNIQUE NOT NULL, "
                + list(COLUMNS, column -> column.sqlName() + " " + column.type), seed, replicaIdentity);
        for (Change change : FIRST) {
            make(change);
        }
    }

    @Override
    void change(int count) throws SQLException {
        for (int i = 0; i < count; i++) {
            Change change = choose(i, Change.values(), COMMON);
            make(plain.isEmpty() ? Change.INSERT : change);
        }
    }

    /** The rows of extremes never change, so that the table ends with them. */
    private void make(Change change) throws SQLException {
        switch (change) {
            case INSERT -> plain.add(insert(this::ordinaryOrNull));
            case UPDATE -> update(pick(plain), COLUMNS);
            case UPDATE_EMAIL -> write("UPDATE kinds SET email = ? WHERE id = ?", newEmail(), pick(plain));
            case UPDATE_KEY -> updateKey(plain, take(plain));
            case DELETE -> delete(take(plain));
            case INSERT_TOASTED -> toasted.add(insert(this::large));
            case UPDATE_FIRST_TOASTED -> update(toasted.get(0), SMALL);
            case UPDATE_LAST_TOASTED -> update(toasted.get(toasted.size() - 1), SMALL);
            case INSERT_NULLS -> insert(column -> null);
            case INSERT_INFINITY -> insert(column -> infinite(column, "infinity"));
            case INSERT_MINUS_INFINITY -> insert(column -> infinite(column, "-infinity"));
            case INSERT_LATEST -> insert(this::latest);
            case INSERT_EARLIEST -> insert(this::earliest);
        }
    }

    /** Returns the new row's key. */
    private int insert(Function<Column, String> value) throws SQLException {
        List<Object> parameters = new ArrayList<>(List.of(nextId, newEmail()));
        COLUMNS.forEach(column -> parameters.add(value.apply(column)));
        write("INSERT INTO kinds VALUES (?, ?, %s)".formatted(list(COLUMNS, Column::parameter)), parameters.toArray());
        return nextId++;
    }

    private void update(int id, List<Column> columns) throws SQLException {
        String assignments = list(columns, column -> column.sqlName() + " = " + column.parameter());
        write("UPDATE kinds SET %s WHERE id = %d".formatted(assignments, id),
                columns.stream().map(this::ordinaryOrNull).toArray());
    }

    private String newEmail() {
        return letters(5) + ++emails + "@example.com";
    }

    private String ordinaryOrNull(Column column) {
        return orNull(ordinary(column));
    }

    /** A seeded value, as PostgreSQL reads it from text. */
    private String ordinary(Column column) {
        return switch (column) {
            case AMOUNT -> decimal(100, 18);
            case RATIO -> decimal(40, random.nextInt(10));
            case DAY -> day().toString();
            case TIME_MS, TIME_US -> moment().toLocalTime().toString();
            case TIME_TZ -> moment().toLocalTime().atOffset(offset()).toString();
            case STAMP_MS, STAMP_US -> moment().toString();
            case STAMP_TZ -> moment().atOffset(offset()).toString();
            case SPAN -> "%d months %d days %d microseconds".formatted(
                    random.nextInt(-3, 30), random.nextInt(-3, 40), random.nextLong(86_400_000_000L));
            case SCORE -> String.valueOf(random.nextGaussian() * 100);
            case TAGS -> shortArray(() -> pick(NAMES));
            case COUNTS -> shortArray(random::nextInt);
            case UUIDS -> shortArray(this::uuid);
            case PRICES -> shortArray(() -> decimal(24, 2));
            case STAMPS -> shortArray(this::moment);
            case NOTES -> pick(NAMES);
            case BLOB -> bytes(random.nextInt(12));
            case DOC -> document(8);
        };
    }

    private String large(Column column) {
        return switch (column) {
            case TAGS -> array(4, () -> letters(TOASTED_BYTES / 4));
            case COUNTS -> array(TOASTED_BYTES / 4, random::nextInt);
            case UUIDS -> array(TOASTED_BYTES / 16, this::uuid);
            case NOTES -> letters(TOASTED_BYTES);
            case BLOB -> bytes(TOASTED_BYTES);
            case DOC -> document(TOASTED_BYTES);
            default -> ordinary(column);
        };
    }

    private String infinite(Column column, String infinity) {
        return switch (column) {
            case DAY, STAMP_MS, STAMP_US, STAMP_TZ, SCORE -> infinity;
            default -> ordinary(column);
        };
    }

    private String latest(Column column) {
        return switch (column) {
            case AMOUNT, RATIO -> ALL_DIGITS;
            case DAY -> "9999-12-31";
            case TIME_MS, TIME_US -> "24:00:00";
            case TIME_TZ -> "24:00:00+00";
            case STAMP_MS -> "9999-12-31 23:59:59.999";
            case STAMP_US, STAMP_TZ -> "9999-12-31 23:59:59.999999";
            case SCORE -> "NaN";
            default -> ordinary(column);
        };
    }

    private String earliest(Column column) {
        return switch (column) {
            case AMOUNT, RATIO -> "-" + ALL_DIGITS;
            case DAY, STAMP_MS, STAMP_US, STAMP_TZ -> "0001-01-01";
            case TIME_MS, TIME_US, TIME_TZ -> "00:00:00";
            default -> ordinary(column);
        };
    }

    private String decimal(int bits, int scale) {
        BigDecimal size = new BigDecimal(new BigInteger(bits, random), scale);
        return (random.nextBoolean() ? size : size.negate()).toPlainString();
    }

    private ZoneOffset offset() {
        return ZoneOffset.ofTotalSeconds(random.nextInt(-16, 20) * 1800);
    }

    private UUID uuid() {
        return new UUID(random.nextLong(), random.nextLong());
    }

    private String bytes(int length) {
        byte[] bytes = new byte[length];
        random.nextBytes(bytes);
        return "\\x" + HexFormat.of().formatHex(bytes);
    }

    private String document(int letters) {
        return "{\"n\": %d, \"text\": \"%s\"}".formatted(random.nextInt(1000), letters(letters));
    }

    private String shortArray(Supplier<Object> element) {
        return array(random.nextInt(4), () -> orNull(element.get()));
    }

    private static String array(int length, Supplier<Object> element) {
        return Stream.generate(element).limit(length)
                .map(value -> value == null ? "NULL" : '"' + value.toString().replace("\"", "\\\"") + '"')
                .collect(joining(",", "{", "}"));
    }

    private static String list(List<Column> columns, Function<Column, String> sql) {
        return columns.stream().map(sql).collect(joining(", "));
    }
}
