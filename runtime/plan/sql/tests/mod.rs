//! Tests of what compiles and what is refused. `tests/scenarios/sql-*` test what queries do when they run.

mod properties;
mod refusals;

use weir_model::codec::SchemaRegistry;

use super::{Relation, SchemaAccess, compile, is_complete};
use crate::Manifest;

/// The relations that the tests' queries read. They take two lines, so a test's own statement is on line 3.
const INPUTS: &str = "\
CREATE STREAM s (k VARCHAR KEY, a INT, b BIGINT, d DECIMAL(6, 2), t VARCHAR, l ARRAY<INT>) WITH (KAFKA_TOPIC='s');
CREATE TABLE u (k VARCHAR PRIMARY KEY, city VARCHAR, a INT) WITH (KAFKA_TOPIC='u');
";

fn compile_sql(text: &str) -> Result<(Manifest, Vec<Relation>), String> {
    let (registry, read) =
        (&SchemaRegistry::default(), &mut |_: &str| anyhow::bail!("no such file"));
    let mut schemas = SchemaAccess { registry, read, check_subject: &|_| Ok(()), outage: None };
    compile("test.sql", text, &mut schemas).map_err(|invalid| invalid.0)
}

/// The columns of a query's result, with a star before each column of the key.
#[track_caller]
fn columns(noun: &str, query: &str) -> String {
    let text = format!("{INPUTS}CREATE {noun} r AS {query}");
    let relation = compile_sql(&text).unwrap_or_else(|error| panic!("{error}")).1.pop().unwrap();
    let columns = relation.columns.iter();
    let columns = columns.map(|column| {
        format!("{}{} {}", if column.is_key { "*" } else { "" }, column.name, column.kind)
    });
    Vec::from_iter(columns).join(", ")
}

#[test]
fn columns_are_named_as_in_ksqldb() {
    let cases = [
        (
            "SELECT k, a AS n, b m, t AS `mixed Case` FROM s",
            "*K VARCHAR, N INTEGER, M BIGINT, mixed Case VARCHAR",
        ),
        ("SELECT a + 1, k, a + 2 FROM s", "*K VARCHAR, KSQL_COL_0 INTEGER, KSQL_COL_1 INTEGER"),
        ("SELECT t FROM s", "*K VARCHAR, T VARCHAR"),
        ("SELECT k, t FROM s PARTITION BY t", "*T VARCHAR, K VARCHAR"),
        ("SELECT k, AS_VALUE(k) AS copy FROM s", "*K VARCHAR, COPY VARCHAR"),
        (
            "SELECT s.k, s.a, u.a, city FROM s JOIN u ON s.k = u.k",
            "*S_K VARCHAR, S_A INTEGER, U_A INTEGER, CITY VARCHAR",
        ),
        ("SELECT k, ROWTIME AS timestamp FROM s", "*K VARCHAR, TIMESTAMP BIGINT"),
    ];
    for (query, expected) in cases {
        assert_eq!(columns("STREAM", query), expected, "{query}");
    }
}

#[test]
fn expressions_have_types() {
    let cases = [
        ("a + b", "BIGINT"),
        ("a / 2", "INTEGER"),
        ("a * 1e0", "DOUBLE"),
        ("d * d", "DECIMAL(13, 4)"),
        ("d + a", "DECIMAL(13, 2)"),
        ("d / 3", "DOUBLE"),
        ("t + t", "VARCHAR"),
        ("CASE WHEN a > 0 THEN a ELSE b END", "BIGINT"),
        ("l[1]", "INTEGER"),
        ("EXPLODE(SPLIT(t, ' '))", "VARCHAR"),
        ("STRUCT(x := a, y := ARRAY[t])", "STRUCT<X INTEGER, Y ARRAY<VARCHAR>>"),
        ("MAP('x' := d)", "MAP<VARCHAR, DECIMAL(6, 2)>"),
        ("FROM_UNIXTIME(b)", "TIMESTAMP"),
    ];
    for (expression, kind) in cases {
        let found = columns("STREAM", &format!("SELECT k, {expression} AS x FROM s"));
        assert_eq!(found, format!("*K VARCHAR, X {kind}"), "{expression}");
    }
    assert_eq!(
        columns(
            "TABLE",
            "SELECT COUNT(*) n, SUM(d) total, AVG(a) mean, COLLECT_LIST(b) every, t FROM s GROUP BY t"
        ),
        "*T VARCHAR, N BIGINT, TOTAL DECIMAL(38, 2), MEAN DOUBLE, EVERY ARRAY<BIGINT>"
    );
}

#[test]
fn grace_is_ksqldbs_where_it_is_left_out() {
    let cases = [
        ("TUMBLING (SIZE 1 HOUR) GROUP BY k", "82800000ms"),
        ("TUMBLING (SIZE 2 DAYS) GROUP BY k", "0ms"),
        ("SESSION (1 HOUR, GRACE PERIOD 5 SECONDS) GROUP BY k", "5000ms"),
        ("TUMBLING (SIZE 1 HOUR) GROUP BY k EMIT FINAL", "0ms"),
    ];
    for (window, grace) in cases {
        let text = format!("{INPUTS}CREATE TABLE r AS SELECT k, COUNT(*) FROM s WINDOW {window}");
        let manifest: toml::Table = compile_sql(&text).unwrap().0.toml.parse().unwrap();
        assert_eq!(manifest["step"]["R"]["window"]["grace"].as_str(), Some(grace), "{window}");
    }
}

#[test]
fn a_statement_ends_at_a_semicolon_outside_quotes_and_comments() {
    let texts = ["", "SHOW STREAMS; -- all", "SHOW STREAMS", "SELECT ';", "SELECT 1 -- ;", "/* ;"];
    assert_eq!(texts.map(is_complete), [true, true, false, false, false, false]);
}
