//! SQL that is refused, and where the diagnostic points.

use super::{INPUTS, compile_sql};

/// In each line, `^` marks where the diagnostic must point, and a phrase of its message follows `=>`.
const CASES: &str = "
CREATE STREAM r AS SELECT ^DISTINCT a FROM s => DISTINCT is not supported
CREATE STREAM r AS SELECT a FROM s ^ORDER BY a => ORDER BY is not supported
CREATE STREAM r AS SELECT a FROM s ^LIMIT 3 => LIMIT
CREATE STREAM r AS SELECT a FROM s ^UNION SELECT a FROM s => UNION is not supported
CREATE STREAM r AS SELECT a FROM ^(SELECT a FROM s) => a subquery is not supported
CREATE STREAM r AS SELECT a FROM s WHERE a IN (^SELECT a FROM u) => a subquery is not supported
CREATE STREAM r AS SELECT TRANSFORM(l, x ^=> x + 1) FROM s => a lambda is not supported
CREATE STREAM r AS SELECT SUM(a) ^OVER (PARTITION BY k) FROM s => OVER
CREATE STREAM r AS SELECT a FROM s^, u => a join by comma is not supported
CREATE STREAM r AS SELECT a FROM s ^CROSS JOIN u => CROSS JOIN is not supported
CREATE STREAM r AS SELECT t FROM s JOIN u ^USING (k) => USING is not supported
CREATE STREAM r AS SELECT t FROM s JOIN u ON ^s.k > u.k => anything but equalities
CREATE STREAM r AS SELECT t FROM s JOIN u ON ^s.t = u.city => its whole PRIMARY KEY
CREATE STREAM r AS SELECT t FROM s ^FULL JOIN u ON s.k = u.k => a FULL JOIN of a stream with a table
CREATE STREAM r AS SELECT x.a FROM s x ^JOIN s y ON x.k = y.k => WITHIN
CREATE STREAM r AS SELECT ^a FROM s JOIN u ON s.k = u.k => `A` is ambiguous
CREATE STREAM r AS SELECT a + ^aa FROM s => there is no column `AA`
CREATE STREAM r AS SELECT a FROM ^ss => there is no stream or table `SS`
CREATE STREAM r AS SELECT 1 + ^nosuch(a) FROM s => nosuch
CREATE STREAM r AS SELECT ^NOW() FROM s => clock
CREATE STREAM r AS SELECT a ^+ t FROM s => number
CREATE STREAM r AS SELECT a FROM s WHERE ^a => a condition is true or false
CREATE STREAM r AS SELECT a, ^a FROM s => two columns `A`
CREATE STREAM r AS SELECT ^WINDOWSTART FROM s => only the results of a WINDOW
CREATE STREAM r AS SELECT ^ROWOFFSET FROM s => `ROWOFFSET` is not supported
CREATE STREAM r AS SELECT a FROM s ^EMIT FINAL => never final
CREATE STREAM r AS SELECT a FORM ^s => expected FROM
CREATE STREAM ^r AS SELECT k, COUNT(*) FROM s GROUP BY k => write CREATE TABLE
CREATE STREAM ^r AS SELECT * FROM r => reads itself
CREATE STREAM ^s AS SELECT * FROM u => declared twice
CREATE TABLE r AS SELECT k, ^a, COUNT(*) FROM s GROUP BY k => neither in GROUP BY nor inside an aggregate
CREATE TABLE r AS SELECT k, ^SUM(t) FROM s GROUP BY k => takes a number
CREATE TABLE r AS SELECT k, COUNT(*) FROM s WINDOW ^SLIDING (SIZE 1 HOUR) GROUP BY k => SLIDING is not supported
CREATE TABLE r AS SELECT k, COUNT(*) FROM s WINDOW SESSION (1 HOUR, ^RETENTION 2 DAYS) GROUP BY k => RETENTION is not supported
CREATE TABLE r AS SELECT k, COUNT(*) FROM s WINDOW TUMBLING (SIZE 1 ^WEEK) GROUP BY k => HOURS or DAYS
CREATE TABLE r AS SELECT k, COUNT(*) FROM s ^WINDOW TUMBLING (SIZE 0 HOURS) GROUP BY k => at least
CREATE TABLE r AS SELECT k, COUNT(*) FROM u ^WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY k => a WINDOW over a table
CREATE TABLE ^r (a INT) WITH (KAFKA_TOPIC='r') => needs a PRIMARY KEY
CREATE STREAM r (a ^UUID) WITH (KAFKA_TOPIC='r') => the type `UUID` is not supported
CREATE STREAM r (a INT ^NOT NULL) WITH (KAFKA_TOPIC='r') => NOT NULL is not supported
CREATE STREAM r (a INT) WITH (KAFKA_TOPIC='r', ^REPLICAS=3) => the property REPLICAS is not supported
CREATE STREAM r (a INT) WITH (KAFKA_TOPIC='r', ^SCHEMA_REGISTRY_URL='http://a') => SCHEMA_REGISTRY_URL is not supported
CREATE STREAM r (a INT) WITH (KAFKA_TOPIC='r', VALUE_FORMAT=^'XML') => the format XML is not supported
CREATE STREAM r (a INT) WITH (KAFKA_TOPIC='r', TIMESTAMP='^b') => there is no column `b`
CREATE STREAM r (a INT) WITH (KAFKA_TOPIC=^'r => unterminated
INSERT INTO s ^VALUES ('a', 1) => VALUES is not supported
INSERT INTO ^u SELECT k, t, a FROM s => INSERT INTO a table is not supported
CREATE STREAM r (^rowtime BIGINT) WITH (KAFKA_TOPIC='r') => every record's timestamp
CREATE STREAM r AS SELECT ^LENGTH(CAST(t AS BYTES)) FROM s => of BYTES is not supported
CREATE STREAM r AS SELECT ^CONCAT(t, CAST(t AS BYTES)) FROM s => of BYTES is not supported
^DESCRIBE FUNCTION ucase => DESCRIBE FUNCTION is not supported
^DROP STREAM s => DROP is not supported
^SELECT * FROM s EMIT CHANGES => rows go nowhere
SET ^'num.stream.threads' = '2' => is not supported
SET 'cache.max.bytes.buffering' = ^'10MB' => a number of bytes
";

#[test]
fn what_is_wrong_is_named_at_its_line_and_column() {
    let mut failures = String::new();
    for (statement, phrase) in CASES.trim().lines().map(|case| case.rsplit_once(" => ").unwrap()) {
        let location = format!("test.sql:3:{}\n", statement.find('^').unwrap() + 1);
        let refusal = compile_sql(&format!("{INPUTS}{}", statement.replace('^', "")))
            .err()
            .unwrap_or_default();
        if !refusal.contains(&location) || !refusal.contains(phrase) {
            failures += &format!("{statement} => {phrase}\n{refusal}\n\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let each = |count, part: &dyn Fn(usize) -> String| String::from_iter((0..count).map(part));
    let select = |items: String| format!("CREATE STREAM r AS SELECT {items} FROM s");
    let cases = [
        (" ".repeat(256 << 10), "limit of 256 KiB"),
        ("SET 'idle' = '1s';".repeat(200), "limit of 200 statements"),
        (select(each(1001, &|number| format!("a c{number},")) + "k"), "at most 1000 columns"),
        (select("a,".repeat(5000) + "k"), "limit of 5000 expressions"),
        (
            select("a".into())
                + &each(17, &|number| format!(" JOIN u u{number} ON s.k = u{number}.k")),
            "at most 16 joins",
        ),
        (select(format!("{}a{}", "(".repeat(500), ")".repeat(500))), "100"),
        (select(format!("{}a{}", "(".repeat(50_000), ")".repeat(50_000))), "2000"),
        (select(format!("{}a{}", "ARRAY[".repeat(17), "]".repeat(17))), "limit of 16 levels"),
        (select(format!("a AS {}", "n".repeat(257))), "1 to 256 bytes"),
        (format!("CREATE STREAM {} AS SELECT * FROM s", "n".repeat(49)), "at most 48"),
        ("EXPLAIN ".repeat(10_000), "expected `;`"),
    ];
    for (text, phrase) in cases {
        let refusal = compile_sql(&format!("{INPUTS}{text}")).err().unwrap_or_default();
        assert!(
            refusal.contains(phrase) && refusal.len() < 2000,
            "no {phrase:?} in {refusal:.2000}"
        );
    }
}
