//! Seeded random queries give what DuckDB does. `WEIR_SEED` chooses others.

use std::collections::BTreeMap;

use rand::RngExt as _;
use serde_json::{Value, json};

use super::random::{COLUMNS, Random};
use crate::local::folder::{Folder, having};
use crate::support::peer;

const ROWS: i64 = 80;
const QUERIES: usize = 40;

/// Its key's columns come first.
struct Query {
    weir: String,
    duckdb: String,
    keys: usize,
    is_table: bool,
}

/// Streams `a` and `c`, and tables `p` and `q`, some of whose rows are replaced or deleted.
fn inputs(random: &mut Random, folder: &Folder) -> (String, Vec<String>) {
    let (mut weir, mut duckdb) = (String::new(), vec!["SET integer_division = true".to_owned()]);
    for (name, is_table) in [("a", false), ("c", false), ("p", true), ("q", true)] {
        let (noun, key) = if is_table { ("TABLE", "PRIMARY KEY") } else { ("STREAM", "KEY") };
        weir += &format!(
            "CREATE {noun} {name} (k BIGINT {key}, {COLUMNS}) WITH (KAFKA_TOPIC = '{name}');\n"
        );
        let records = Vec::from_iter((0..ROWS).map(|id| {
            let (row, key) =
                (random.row(id), if is_table { random.0.random_range(-15..15) } else { id });
            let is_deleted = is_table && random.0.random_bool(0.15);
            json!({"key": key, "timestamp": row["ts"], "value": (!is_deleted).then_some(&row)})
        }));
        folder.write_records(name, &records);
        let last = BTreeMap::from_iter(
            records.iter().map(|it| (it["key"].as_i64().unwrap(), &it["value"])),
        );
        let rows = last.iter().filter_map(|(key, row)| {
            let cells = row.as_object()?.iter().map(|(name, value)| match &**name {
                "t" => format!("epoch_ms({value}::BIGINT)"),
                _ => value.to_string().replace('"', "'"),
            });
            Some(format!("({key}, {})", Vec::from_iter(cells).join(", ")))
        });
        let rows = Vec::from_iter(rows).join(", ");
        duckdb.push(format!(
            "CREATE TABLE {name} (k BIGINT, {COLUMNS}); INSERT INTO {name} VALUES {rows}"
        ));
    }
    (weir, duckdb)
}

/// With 10 digits, so that sums may be taken in any order. The nudge takes short decimals off a tie.
fn rounded(value: &Value) -> String {
    value.as_f64().map_or_else(
        || value.to_string(),
        |it| format!("{:.9e}", if it.abs() < 1e-9 { 0.0 } else { it * (1.0 + 1e-12) }),
    )
}

fn weirs_rows(query: &Query, records: &[Value]) -> Vec<Vec<String>> {
    let place = |(number, record): (usize, &Value)| match query.is_table {
        true => format!("{} {}", record["key"], record["headers"]),
        false => number.to_string(),
    };
    let last = BTreeMap::from_iter(records.iter().enumerate().map(|it| (place(it), it.1)));
    let rows = last.values().filter_map(|record| {
        let key = record["key"].as_str().unwrap_or("null");
        let key = match serde_json::from_str(key) {
            Ok(Value::Object(columns)) => Value::from_iter(columns.into_values()).to_string(),
            _ => key.to_owned(),
        };
        Some([key].into_iter().chain(record["value"].as_object()?.values().map(rounded)).collect())
    });
    rows.collect()
}

fn duckdbs_rows(query: &Query, rows: &Value) -> Vec<Vec<String>> {
    let rows = rows.as_array().unwrap().iter().map(|row| {
        let (key, values) = row.as_array().unwrap().split_at(query.keys);
        let key = match key {
            [Value::String(text)] => text.clone(),
            [only] => only.to_string(),
            all => json!(all).to_string(),
        };
        [key].into_iter().chain(values.iter().map(rounded)).collect()
    });
    rows.collect()
}

fn agree(rounds: u64, make: impl Fn(&mut Random) -> Query) {
    let first = std::env::var("WEIR_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + rounds {
        let (mut random, folder) = (Random::new(seed), Folder::new());
        let (mut weir, setup) = inputs(&mut random, &folder);
        let queries = Vec::from_iter((0..QUERIES).map(|_| make(&mut random)));
        for (number, query) in queries.iter().enumerate() {
            weir += &format!(
                "CREATE {} r{number} AS {};\n",
                if query.is_table { "TABLE" } else { "STREAM" },
                query.weir
            );
        }
        folder.write("app.sql", &weir);
        let read = ["a", "c", "p", "q"].into_iter().filter(|it| {
            *it > "c"
                || weir.contains(&format!("FROM {it} "))
                || weir.contains(&format!("JOIN {it} "))
        });
        let inputs = String::from_iter(read.map(|it| format!(" --input {it}={it}.jsonl")));
        let out = folder
            .weir(&format!("run app.sql --records --partitions {}{inputs}", 1 + seed % 3))
            .ok()
            .records();
        let answers =
            peer("python-peer duckdb", setup.iter().chain(queries.iter().map(|it| &it.duckdb)));
        let mut compared = 0;
        for (number, (query, answer)) in queries.iter().zip(&answers[setup.len()..]).enumerate() {
            let mut rows = [
                weirs_rows(query, &having(&out, "topic", &format!("R{number}"))),
                duckdbs_rows(query, answer),
            ];
            rows.iter_mut().for_each(|rows| rows.sort());
            let [ours, theirs] = &rows;
            let difference = (0..ours.len().max(theirs.len()))
                .map(|at| (ours.get(at), theirs.get(at)))
                .find(|(a, b)| a != b);
            assert_eq!(
                difference, None,
                "seed {seed}, Weir's row and then DuckDB's, of {}",
                query.weir
            );
            compared += ours.len();
        }
        assert!(compared > QUERIES * 2, "seed {seed} gives only {compared} rows");
    }
}

fn list(count: usize, each: impl FnMut(usize) -> String) -> String {
    Vec::from_iter((0..count).map(each)).join(", ")
}

#[test]
fn expressions_agree() {
    agree(8, |random| {
        let items = list(8, |place| {
            let form = random.pick("$I; $D; $F; $S; $B; $I; $S; $B");
            format!("{} AS x{place}", random.fill(form, 3))
        });
        let (from, filter) = (random.pick("a; a; p"), random.fill("@B OR j > 0", 2));
        let text = format!("SELECT k, {items} FROM {from} WHERE {filter}");
        Query { duckdb: text.clone(), weir: text, keys: 1, is_table: from == "p" }
    });
}

#[test]
fn grouped_queries_agree() {
    const GROUPS: &str = "j; u; b; k % 3; i > j; LENGTH(s); UPPER(u); k";
    const CALLS: &str = "COUNT(*); COUNT($I); COUNT(DISTINCT $S); SUM($I); SUM($D); SUM($F); AVG($I); AVG($D); MIN($I); MAX($S); \
                         MIN($D); MAX($F); COUNT(*) FILTER (WHERE $B); SUM($I) + MAX($I); YEAR(MAX($T)); COALESCE(SUM($D), 0) * 2";
    agree(8, |random| {
        let mut groups = vec![random.pick(GROUPS), random.pick(GROUPS)];
        groups.truncate(if groups[0] == groups[1] { 1 } else { random.0.random_range(1..=2) });
        let calls = list(5, |_| {
            let form = random.pick(CALLS);
            random.fill(form, 2)
        });
        let (by, filter) = (groups.join(", "), random.fill("(@B OR i > 0)", 1));
        // As in ksqlDB, a group that has lost all its rows would stay.
        let having = random.pick("> 0; > 0; > 1; > 0 AND (SUM(i) > 0 OR MIN(m) IS NULL)");
        let having = format!("HAVING COUNT(*) {having}");
        let present = String::from_iter(groups.iter().map(|it| format!(" AND ({it}) IS NOT NULL")));
        // Each with a column for its window, and DuckDB's way to that.
        let (from, start, windows) = match random.0.random_range(0..5) {
            0 => ("a ", "0", "a, (SELECT 0 AS w)"),
            1 | 2 => ("p ", "0", "p, (SELECT 0 AS w)"),
            3 => (
                "a WINDOW TUMBLING (SIZE 20 SECONDS)",
                "WINDOWSTART",
                "(SELECT *, ts - ts % 20000 AS w FROM a)",
            ),
            _ => (
                "a WINDOW HOPPING (SIZE 30 SECONDS, ADVANCE BY 10 SECONDS)",
                "WINDOWSTART",
                "a JOIN range(0, 200000, 10000) starts(w) ON ts >= w AND ts < w + 30000",
            ),
        };
        Query {
            weir: format!(
                "SELECT {by}, {calls}, {start} AS w FROM {from} WHERE {filter} GROUP BY {by} {having}"
            ),
            duckdb: format!(
                "SELECT {by}, {calls}, w FROM {windows} WHERE {filter}{present} GROUP BY {by}, w {having}"
            ),
            keys: groups.len(),
            is_table: true,
        }
    });
}

#[test]
fn joins_agree() {
    agree(3, |random| {
        let items = "x.id AS one, y.id AS other, x.m + y.m AS total, COALESCE(x.s, y.s) AS word";
        let filter = random.pick("TRUE; x.b OR y.b; y.i IS NULL OR y.i > 0");
        let (column, is_table) = (random.pick("i; j; u"), random.0.random());
        let kind = random.pick("INNER; LEFT; RIGHT; FULL");
        let key = |column: &str| match kind {
            "RIGHT" => format!("y.{column}"),
            "FULL" => format!("COALESCE(x.{column}, y.{column})"),
            _ => format!("x.{column}"),
        };
        let (key, weir, duckdb) = match (is_table, kind) {
            (true, "INNER" | "LEFT") if column != "u" => {
                let from = format!("p x {kind} JOIN q y ON x.{column} = y.k");
                ("x.k".into(), from.clone(), from)
            }
            (true, _) => {
                let from = format!("p x {kind} JOIN q y ON x.k = y.k");
                (key("k"), from.clone(), from)
            }
            (false, _) => (
                key(column),
                format!(
                    "a x {kind} JOIN c y WITHIN (2 SECONDS, 5 SECONDS) GRACE PERIOD 1 HOUR ON x.{column} = y.{column}"
                ),
                format!(
                    "a x {kind} JOIN c y ON x.{column} = y.{column} AND y.ts BETWEEN x.ts - 2000 AND x.ts + 5000"
                ),
            ),
        };
        Query {
            weir: format!("SELECT {items} FROM {weir} WHERE {filter}"),
            duckdb: format!("SELECT {key}, {items} FROM {duckdb} WHERE {filter}"),
            keys: 1,
            is_table,
        }
    });
}
