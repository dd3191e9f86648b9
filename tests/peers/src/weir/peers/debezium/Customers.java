package weir.peers.debezium;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.ZoneOffset;
import java.util.List;

/** The table {@code customers}, which has columns of the common types. */
final class Customers extends Table {
    private static final String COLUMNS = """
            id integer PRIMARY KEY,
            name text,
            balance numeric(12,2),
            points bigint,
            active boolean,
            score double precision,
            born date,
            seen timestamp(6),
            updated timestamptz,
            notes text""";
    private static final int FIRST_ROWS = 6;

    private enum Change {
        INSERT, UPDATE, UPDATE_KEY, DELETE, REINSERT, INSERT_TOASTED, UPDATE_BESIDE_TOASTED, UPDATE_KEY_OF_TOASTED
    }

    private static final List<Change> COMMON =
            List.of(Change.INSERT, Change.UPDATE, Change.UPDATE, Change.UPDATE_KEY, Change.DELETE, Change.REINSERT);

    /** Creates the table, with its first rows. */
    Customers(Connection connection, long seed, String replicaIdentity) throws SQLException {
        super(connection, "customers", COLUMNS, seed, replicaIdentity);
        make(Change.INSERT_TOASTED);
        insertExtremes();
        while (events() < FIRST_ROWS) {
            make(Change.INSERT);
        }
    }

    @Override
    void change(int count) throws SQLException {
        for (int i = 0; i < count; i++) {
            Change change = choose(i, Change.values(), COMMON);
            make(plain.isEmpty() ? Change.INSERT : change);
        }
    }

    private void make(Change change) throws SQLException {
        switch (change) {
            case INSERT -> insert(plain, nextId++, shortNotes());
            case REINSERT -> insert(plain, deleted.isEmpty() ? nextId++ : take(deleted), shortNotes());
            case INSERT_TOASTED -> insert(toasted, nextId++, letters(TOASTED_BYTES));
            case UPDATE -> update(pick(plain));
            // The snapshot's row keeps its key, and the one inserted since gets another.
            case UPDATE_BESIDE_TOASTED -> update(toasted.get(0));
            case UPDATE_KEY_OF_TOASTED -> updateKey(toasted, toasted.remove(toasted.size() - 1));
            case UPDATE_KEY -> updateKey(plain, take(plain));
            case DELETE -> delete(take(plain));
        }
    }

    private void insert(List<Integer> ids, int id, String notes) throws SQLException {
        write("INSERT INTO customers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                id, orNull(pick(NAMES)), orNull(balance()), orNull(random.nextLong()), orNull(random.nextBoolean()),
                orNull(random.nextGaussian() * 100), orNull(day()),
                orNull(moment()), orNull(moment().atOffset(ZoneOffset.ofHours(2))), notes);
        ids.add(id);
    }

    private void insertExtremes() throws SQLException {
        write("""
                INSERT INTO customers VALUES (?, NULL, -9999999999.99, -9223372036854775808, false, 1e-300,
                    '1969-12-31', '1969-12-31 23:59:59.999999', '2000-01-01 00:00:00+00', NULL)""", nextId++);
    }

    private void update(int id) throws SQLException {
        write("UPDATE customers SET name = ?, balance = ?, updated = ? WHERE id = ?",
                orNull(pick(NAMES)), orNull(balance()), moment().atOffset(ZoneOffset.UTC), id);
    }

    private BigDecimal balance() {
        return BigDecimal.valueOf(random.nextLong(-1_000_000, 100_000_000), 2);
    }

    private String shortNotes() {
        return orNull(letters(8));
    }
}
