package weir.peers.debezium;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** A table whose key is {@code id}, and seeded changes to it. Each change is one statement, on one row. */
abstract class Table {
    static final List<String> NAMES =
            List.of("Ada", "Zoë Müller", "山田 太郎", "Ольга", "O'Brien \"Bob\"", "🦫 Castor", "two\nlines", "");
    /** Random letters do not compress, and a row of over 2 KB is TOASTed. */
    static final int TOASTED_BYTES = 2200;

    final String name;
    final Random random;
    final List<Integer> plain = new ArrayList<>();
    final List<Integer> toasted = new ArrayList<>();
    final List<Integer> deleted = new ArrayList<>();
    int nextId = 1;
    private final Connection connection;
    private int events;

    /** Creates the table. */
    Table(Connection connection, String name, String columns, long seed, String replicaIdentity) throws SQLException {
        this.connection = connection;
        this.name = name;
        random = new Random(seed);
        execute("SET TIME ZONE 'UTC'");
        execute("CREATE TABLE %s (%s)".formatted(name, columns));
        execute("ALTER TABLE %s REPLICA IDENTITY %s".formatted(name, replicaIdentity));
    }

    /** Makes one change of each kind, as far as the count allows, and then random ones. */
    abstract void change(int count) throws SQLException;

    /** The change at an index: one of each kind in turn, and then common ones. */
    final <T> T choose(int index, T[] each, List<T> common) {
        return index < each.length ? each[index] : pick(common);
    }

    /** How many records Debezium owes for all so far, tombstones included. */
    final int events() {
        return events;
    }

    final List<String> rowsAsJson() throws SQLException {
        List<String> rows = new ArrayList<>();
        try (var query = connection.prepareStatement("SELECT row_to_json(t) FROM " + name + " t ORDER BY id");
                ResultSet result = query.executeQuery()) {
            while (result.next()) {
                rows.add(result.getString(1));
            }
        }
        return rows;
    }

    /** Runs an insert, or an update that keeps the key. */
    final void write(String sql, Object... parameters) throws SQLException {
        execute(sql, parameters);
        events++;
    }

    final void updateKey(List<Integer> ids, int id) throws SQLException {
        execute("UPDATE " + name + " SET id = ? WHERE id = ?", nextId, id);
        ids.add(nextId++);
        deleted.add(id);
        // A delete, its tombstone and a create.
        events += 3;
    }

    final void delete(int id) throws SQLException {
        execute("DELETE FROM " + name + " WHERE id = ?", id);
        deleted.add(id);
        events += 2;
    }

    final LocalDate day() {
        return LocalDate.ofEpochDay(random.nextInt(-10_000, 15_000));
    }

    final LocalDateTime moment() {
        return LocalDateTime.of(2020, 1, 1, 0, 0).plus(random.nextLong(100_000_000_000_000L), ChronoUnit.MICROS);
    }

    final String letters(int length) {
        int[] letters = random.ints(length, 'a', 'z' + 1).toArray();
        return new String(letters, 0, length);
    }

    final <T> T orNull(T value) {
        return random.nextInt(6) == 0 ? null : value;
    }

    final <T> T pick(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    final int take(List<Integer> ids) {
        return ids.remove(random.nextInt(ids.size()));
    }

    private void execute(String sql, Object... parameters) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int i = 0; i < parameters.length; i++) {
                statement.setObject(i + 1, parameters[i]);
            }
            statement.execute();
        }
    }
}
