package weir.peers.debezium;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** The table, and seeded changes to it. Each change is one statement, on one row. */
final class Customers {
    private static final String TABLE = """
            CREATE TABLE customers (
                id integer PRIMARY KEY,
                name text,
                balance numeric(12,2),
                points bigint,
                active boolean,
                score double precision,
                born date,
                seen timestamp(6),
                updated timestamptz,
                notes text
            )""";
    private static final List<String> NAMES =
            List.of("Ada", "Zoë Müller", "山田 太郎", "Ольга", "O'Brien \"Bob\"", "🦫 Castor", "two\nlines", "");
    /** Random letters do not compress, and a row of over 2 KB is TOASTed. */
    private static final int LONG_NOTES = 2200;
    private static final int FIRST_ROWS = 6;

    private enum Change {
        INSERT, UPDATE, UPDATE_KEY, DELETE, REINSERT, INSERT_TOASTED, UPDATE_BESIDE_TOASTED, UPDATE_KEY_OF_TOASTED
    }

    private static final List<Change> COMMON =
            List.of(Change.INSERT, Change.UPDATE, Change.UPDATE, Change.UPDATE_KEY, Change.DELETE, Change.REINSERT);

    private final Connection connection;
    private final Random random;
    private final List<Integer> plain = new ArrayList<>();
    private final List<Integer> toasted = new ArrayList<>();
    private final List<Integer> deleted = new ArrayList<>();
    private int nextId = 1;
    private int events;

    /** Creates the table, with its first rows. */
    Customers(Connection connection, long seed, String replicaIdentity) throws SQLException {
        this.connection = connection;
        random = new Random(seed);
        execute("SET TIME ZONE 'UTC'");
        execute(TABLE);
        execute("ALTER TABLE customers REPLICA IDENTITY " + replicaIdentity);
        make(Change.INSERT_TOASTED);
        insertExtremes();
        while (events < FIRST_ROWS) {
            make(Change.INSERT);
        }
    }

    /** How many records Debezium owes for all so far, tombstones included. */
    int events() {
        return events;
    }

    /** Makes one change of each kind, as far as the count allows, and then random ones. */
    void change(int count) throws SQLException {
        Change[] each = Change.values();
        for (int i = 0; i < count; i++) {
            Change change = i < each.length ? each[i] : pick(COMMON);
            make(plain.isEmpty() ? Change.INSERT : change);
        }
    }

    List<String> rowsAsJson() throws SQLException {
        List<String> rows = new ArrayList<>();
        try (var query = connection.prepareStatement("SELECT row_to_json(customers) FROM customers ORDER BY id");
                ResultSet result = query.executeQuery()) {
            while (result.next()) {
                rows.add(result.getString(1));
            }
        }
        return rows;
    }

    private void make(Change change) throws SQLException {
        switch (change) {
            case INSERT -> insert(plain, nextId++, shortNotes());
            case REINSERT -> insert(plain, deleted.isEmpty() ? nextId++ : take(deleted), shortNotes());
            case INSERT_TOASTED -> insert(toasted, nextId++, letters(LONG_NOTES));
            case UPDATE -> update(pick(plain));
            // The snapshot's row keeps its key, and the one inserted since gets another.
            case UPDATE_BESIDE_TOASTED -> update(toasted.get(0));
            case UPDATE_KEY_OF_TOASTED -> updateKey(toasted, toasted.remove(toasted.size() - 1));
            case UPDATE_KEY -> updateKey(plain, take(plain));
            case DELETE -> delete(take(plain));
        }
    }

    private void insert(List<Integer> ids, int id, String notes) throws SQLException {
        execute("INSERT INTO customers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                id, orNull(pick(NAMES)), orNull(balance()), orNull(random.nextLong()), orNull(random.nextBoolean()),
                orNull(random.nextGaussian() * 100), orNull(LocalDate.ofEpochDay(random.nextInt(-10_000, 15_000))),
                orNull(moment()), orNull(moment().atOffset(ZoneOffset.ofHours(2))), notes);
        ids.add(id);
        events++;
    }

    private void insertExtremes() throws SQLException {
        execute("""
                INSERT INTO customers VALUES (?, NULL, -9999999999.99, -9223372036854775808, false, 1e-300,
                    '1969-12-31', '1969-12-31 23:59:59.999999', '2000-01-01 00:00:00+00', NULL)""", nextId++);
        events++;
    }

    private void update(int id) throws SQLException {
        execute("UPDATE customers SET name = ?, balance = ?, updated = ? WHERE id = ?",
                orNull(pick(NAMES)), orNull(balance()), moment().atOffset(ZoneOffset.UTC), id);
        events++;
    }

    private void updateKey(List<Integer> ids, int id) throws SQLException {
        execute("UPDATE customers SET id = ? WHERE id = ?", nextId, id);
        ids.add(nextId++);
        deleted.add(id);
        // A delete, its tombstone and a create.
        events += 3;
    }

    private void delete(int id) throws SQLException {
        execute("DELETE FROM customers WHERE id = ?", id);
        deleted.add(id);
        events += 2;
    }

    private void execute(String sql, Object... parameters) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int i = 0; i < parameters.length; i++) {
                statement.setObject(i + 1, parameters[i]);
            }
            statement.execute();
        }
    }

    private BigDecimal balance() {
        return BigDecimal.valueOf(random.nextLong(-1_000_000, 100_000_000), 2);
    }

    private LocalDateTime moment() {
        return LocalDateTime.of(2020, 1, 1, 0, 0).plus(random.nextLong(100_000_000_000_000L), ChronoUnit.MICROS);
    }

    private String shortNotes() {
        return orNull(letters(8));
    }

    private String letters(int length) {
        int[] letters = random.ints(length, 'a', 'z' + 1).toArray();
        return new String(letters, 0, length);
    }

    private <T> T orNull(T value) {
        return random.nextInt(6) == 0 ? null : value;
    }

    private <T> T pick(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private int take(List<Integer> ids) {
        return ids.remove(random.nextInt(ids.size()));
    }
}
