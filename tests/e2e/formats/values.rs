//! Values keep their digits, their branches and their years, from a topic to a topic.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::local::folder::{Folder, cause, column, having};

/// Runs SQL whose only source is the topic `in`, on these values, and returns the values of `OUT` as text.
fn run_sql(sql: &str, values: &[&str]) -> Vec<String> {
    let folder = Folder::new();
    folder.write("app.sql", sql);
    let lines = values
        .iter()
        .map(|value| format!("{{\"key\":\"k\",\"timestamp\":1700000000000,\"value\":{value}}}\n"));
    folder.write("in.jsonl", String::from_iter(lines));
    let output = folder.weir("run app.sql --records --input in=in.jsonl").ok().stdout;
    let lines = output.lines().filter(|line| line.contains(r#""topic":"OUT""#));
    lines
        .map(|line| {
            line.split_once(r#""value":"#)
                .unwrap()
                .1
                .rsplit_once(r#","timestamp""#)
                .unwrap()
                .0
                .into()
        })
        .collect()
}

fn select(columns: &str, items: &str, value: &str) -> String {
    let sql = format!(
        "CREATE STREAM s ({columns}) WITH (KAFKA_TOPIC = 'in'); CREATE STREAM out AS SELECT {items} FROM s;"
    );
    run_sql(&sql, &[value]).concat()
}

/// Runs an application on the embedded log, with these bytes in the topic `in`.
pub fn run_on_bytes(folder: &Folder, app: &str, values: &[Vec<u8>]) {
    let records = values.iter().enumerate().map(|(index, bytes)| {
        json!({"key": index.to_string(), "value_base64": BASE64_STANDARD.encode(bytes)})
    });
    folder.write_records("in", &Vec::from_iter(records));
    folder.weir("produce in in.jsonl --records --format bytes").ok();
    folder.weir(&format!("run {app} --until-end")).ok();
}

/// The bytes of a topic's values.
pub fn bytes_of(folder: &Folder, topic: &str) -> Vec<Vec<u8>> {
    let records = folder.weir(&format!("consume {topic} --format bytes")).ok().records();
    let decode = |record: &Value| match (&record["value_base64"], &record["value"]) {
        (Value::String(text), _) => BASE64_STANDARD.decode(text).unwrap(),
        (_, text) => text.as_str().unwrap().into(),
    };
    records.iter().map(decode).collect()
}

#[test]
fn a_decimal_is_exact_to_its_declared_precision() {
    let items = "a - 80000000000 AS less, a * a AS square, a / 3 AS third, ROUND(a, 1) AS near, a = 80000000000.01 AS same";
    assert_eq!(
        select("a DECIMAL(38, 18)", items, r#"{"a":80000000000.01}"#),
        concat!(
            r#"{"LESS":0.010000000000000000,"SQUARE":6400000000001600000000.000100000000000000000000000000000000,"#,
            r#""THIRD":26666666666.67000000000000000000000000000,"NEAR":80000000000.000000000000000000,"SAME":true}"#
        )
    );
    let sql = "CREATE STREAM s (k VARCHAR KEY, a DECIMAL(38, 2)) WITH (KAFKA_TOPIC = 'in');
        CREATE TABLE out AS SELECT k, SUM(a) AS s, AVG(a) AS m, COUNT_DISTINCT(a) AS n FROM s GROUP BY k;";
    let out = run_sql(
        sql,
        &[
            r#"{"a":700100020003000400050006000701.01}"#,
            r#"{"a":700100020003000400050006000701.02}"#,
        ],
    );
    assert_eq!(
        out[1],
        r#"{"S":1400200040006000800100012001402.03,"M":700100020003000400050006000701.0150000000000,"N":2}"#
    );
}

#[test]
fn a_number_that_would_be_rounded_fails_and_names_its_field() {
    let folder = Folder::new();
    folder.write("app.sql", "CREATE STREAM s (a DECIMAL(5, 2), b INT) WITH (KAFKA_TOPIC = 'in'); CREATE STREAM o AS SELECT * FROM s;");
    folder.write("in.jsonl", r#"{"a":1.005}"#);
    folder
        .weir("run app.sql --input in=in.jsonl")
        .says(1, &["`A`: `1.005` does not fit DECIMAL(5, 2) without rounding"]);
}

#[test]
fn a_column_that_nothing_reads_fails_nothing() {
    assert_eq!(select("a INT, b INT, c DATE", "a", r#"{"a":1,"b":"x","c":[]}"#), r#"{"A":1}"#);
}

#[test]
fn the_last_day_of_9999_and_infinity_are_values() {
    let items = "d, t, YEAR(d) AS y, CAST(t AS VARCHAR) AS s, TIMESTAMPADD(DAY, 1, d) AS next, t > '2024-01-01' AS later, i > t AS endless";
    assert_eq!(
        select(
            "d DATE, t TIMESTAMP, i TIMESTAMP",
            items,
            r#"{"d":"9999-12-31","t":"9999-12-31T23:59:59Z","i":"infinity"}"#
        ),
        r#"{"D":2932896,"T":253402300799000,"Y":9999,"S":"9999-12-31T23:59:59.000","NEXT":2932897,"LATER":true,"ENDLESS":true}"#
    );
}

#[test]
fn times_keep_nanoseconds_and_doubles_need_not_be_finite() {
    let items = "t, t - u AS gap, CAST(t AS VARCHAR) AS s, CAST(t AS TIMESTAMP) AS cut, t = '2024-01-01T00:00:00.123456789Z' AS same, \
                 o, CAST(o AS VARCHAR) AS clock, o > '09:00:00' AS late, x + 1 AS more, x > 1e300 AS huge";
    let value = r#"{"t":"2024-01-01T00:00:00.123456789Z","u":1704067200000,"o":"25:30:00.5","x":"Infinity"}"#;
    assert_eq!(
        select("t TIMESTAMP(9), u TIMESTAMP, o TIME, x DOUBLE", items, value),
        concat!(
            r#"{"T":1704067200123.456789,"GAP":123.456789,"S":"2024-01-01T00:00:00.123456789","CUT":1704067200123,"SAME":true,"#,
            r#""O":91800500,"CLOCK":"25:30:00.5","LATE":true,"MORE":"Infinity","HUGE":true}"#
        )
    );
}

#[test]
fn a_manifest_reads_a_declared_date_as_a_date() {
    let folder = Folder::new();
    folder.write(
        "app.toml",
        "name = 'a'
        source.in = { topic = 'in', columns = { d = 'DATE' } }
        step.a = { from = 'in', select = { year = 'year(d)', next = 'd + 1', late = \"d > '2024-01-01'\" } }
        sink.out = { from = 'a', topic = 'out' }",
    );
    let out = folder.run_on(&[json!({"value": {"d": "2024-03-01"}})], "").ok().records();
    assert_eq!(out[0]["value"], json!({"year": 2024, "next": 19784, "late": true}));
}

#[test]
fn taking_a_row_out_of_a_sum_leaves_what_the_others_give() {
    let folder = Folder::new();
    folder.write(
        "app.sql",
        "CREATE TABLE t (id VARCHAR PRIMARY KEY, site VARCHAR, kw DOUBLE) WITH (KAFKA_TOPIC = 'in');
        CREATE TABLE o AS SELECT site, SUM(kw) AS kw, AVG(kw) AS mean FROM t GROUP BY site;",
    );
    let readings = [
        ("1", json!(21.5)),
        ("2", json!(3.4e38)),
        ("2", json!("NaN")),
        ("2", json!(20)),
        ("1", json!(0.1)),
        ("2", json!(0)),
    ];
    let records = readings.map(|(id, kw)| json!({"key": id, "value": {"site": "x", "kw": kw}}));
    let out = folder.run_on(&records, "").ok().records();
    assert_eq!(column(&out, "/value/KW"), json!([21.5, 3.4e38, "NaN", 41.5, 20.1, 0.1]));
    assert_eq!(out[3]["value"]["MEAN"], 20.75);
}

#[test]
fn javas_patterns_and_zones_are_read() {
    for (text, pattern, zone, millis) in [
        ("2021-05-06T07:08:09.2+0000", "yyyy-MM-dd''T''HH:mm:ss.SX", "UTC", 200),
        ("2021-05-06T07:08:09.3850848Z", "yyyy-MM-dd''T''HH:mm:ss.SSSSSSSX", "Asia/Tokyo", 385),
        ("2021-05-06T09:08:09.200+0200", "yyyy-MM-dd''T''HH:mm:ss.SSSxxxx", "UTC", 200),
        ("2021-05-06T07:08:09Z", "yyyy-MM-dd''T''HH:mm:ss[.SSS]X", "UTC", 0),
        ("2021-05-06T07:08:09.007Z", "yyyy-MM-dd''T''HH:mm[:ss[.SSS]]XXX", "UTC", 7),
        ("2021-05-06 07:08:09 UTC", "yyyy-MM-dd HH:mm:ss z", "+05:00", 0),
        ("2021-05-06 00:08:09 PDT", "yyyy-MM-dd HH:mm:ss z", "UTC", 0),
        ("2021-05-06 08:08:09 Europe/Lisbon", "yyyy-MM-dd HH:mm:ss VV", "UTC", 0),
        ("2021-05-06 09:08:09", "yyyy-MM-dd HH:mm:ss", "+02:00", 0),
        ("2021-05-06 09:08:09", "yyyy-MM-dd HH:mm:ss", "GMT+2", 0),
    ] {
        let parsed = select(
            "a VARCHAR",
            &format!("PARSE_TIMESTAMP(a, '{pattern}', '{zone}') AS t"),
            &json!({"a": text}).to_string(),
        );
        assert_eq!(
            parsed,
            format!(r#"{{"T":{}}}"#, 1_620_284_889_000_i64 + millis),
            "{text} by {pattern}"
        );
    }
}

const TICKET: &str = r#"{"type": "record", "name": "Ticket", "namespace": "help-desk", "fields": [
    // Both branches have the same fields.
    {"name": "event", "type": [
        {"type": "record", "name": "Opened", "fields": [{"name": "id", "type": "string"}]},
        {"type": "record", "name": "Closed", "fields": [{"name": "id", "type": "string"}]}]}]}"#;

#[test]
fn a_step_can_tell_a_unions_branches_apart() {
    let folder = Folder::new();
    folder.write("t.avsc", TICKET);
    folder.write(
        "app.toml",
        "name = 'a'
        source.in = { topic = 'in', format = 'avro', registry = false, schema = 't.avsc' }
        step.a = { from = 'in', select = { id = 'event.id', closed = 'event.Closed IS NOT NULL', event = 'event' } }
        sink.out = { from = 'a', topic = 'out' }",
    );
    let events = [b"\0\x02a".to_vec(), b"\x02\x02b".to_vec()];
    run_on_bytes(&folder, "app.toml", &events);
    assert_eq!(
        column(&folder.consume("out"), "/value"),
        json!([{"id": "a", "closed": false, "event": {"id": "a"}}, {"id": "b", "closed": true, "event": {"id": "b"}}])
    );

    folder.write(
        "b.sql",
        "CREATE STREAM s WITH (KAFKA_TOPIC = 'in', VALUE_FORMAT = 'AVRO_NOSR', VALUE_SCHEMA_FILE = 't.avsc');
        CREATE STREAM j WITH (VALUE_FORMAT = 'JSON') AS SELECT * FROM s;
        CREATE STREAM a WITH (VALUE_SCHEMA_FILE = 't.avsc') AS SELECT * FROM s;",
    );
    folder.weir("run b.sql --until-end").ok();
    assert_eq!(
        column(&folder.consume("J"), "/value/EVENT"),
        json!([{"OPENED": {"ID": "a"}, "CLOSED": null}, {"OPENED": null, "CLOSED": {"ID": "b"}}])
    );
    assert_eq!(bytes_of(&folder, "A"), events);
}

#[test]
fn json_that_suits_two_branches_must_name_one() {
    let folder = Folder::new();
    folder.write("t.avsc", TICKET);
    folder.write(
        "app.toml",
        "name = 'a'
        on-error.dead-letter = 'dead'
        source.in.topic = 'in'
        sink.out = { from = 'in', topic = 'out', format = 'avro', registry = false, schema = 't.avsc' }",
    );
    run_on_bytes(
        &folder,
        ".",
        &[br#"{"event":{"id":"a"}}"#.to_vec(), br#"{"event":{"Closed":{"id":"b"}}}"#.to_vec()],
    );
    assert_eq!(bytes_of(&folder, "out"), [b"\x02\x02b"]);
    assert!(
        cause(&folder.consume("dead")[0])
            .contains("suits the branches `Opened` and `Closed` equally")
    );
}

#[test]
fn each_format_has_its_own_rules_for_what_is_empty_or_absent() {
    let read = |format: &str, columns: &str, bytes: &[u8]| {
        let folder = Folder::new();
        let sql = format!(
            "CREATE STREAM s ({columns}) WITH (KAFKA_TOPIC = 'in', VALUE_FORMAT = '{format}');
            CREATE STREAM o WITH (VALUE_FORMAT = 'JSON') AS SELECT * FROM s;"
        );
        folder.write("app.sql", sql);
        run_on_bytes(&folder, "app.sql", &[bytes.into()]);
        folder.consume("O")[0]["value"].clone()
    };
    assert_eq!(
        read("DELIMITED", "a VARCHAR, b VARCHAR, c INT", br#""",,"""#),
        json!({"A": "", "B": null, "C": null})
    );
    assert_eq!(
        read("PROTOBUF_NOSR", "a INT, b VARCHAR, c INT", b"\x18\x07"),
        json!({"A": 0, "B": "", "C": 7})
    );
    assert_eq!(read("JSON", "id INT", b"\0\0\0\0\x07{\"id\":1}"), json!({"ID": 1}));
}

#[test]
fn a_quoted_code_in_a_file_stays_text() {
    let folder = Folder::new();
    folder.write("in.csv", "code,n\n\"12E3\",\"1\"\n\"A7\",\"2.5\"\n\"7.0\",3e2\n");
    folder.write(
        "app.toml",
        "name = 'a'\nsource.in.topic = 'in'\nsink.out = { from = 'in', topic = 'out' }",
    );
    let out = having(&folder.weir("run . --input in=in.csv").ok().records(), "topic", "out");
    assert_eq!(
        column(&out, "/value"),
        json!([{"code": "12E3", "n": 1}, {"code": "A7", "n": 2.5}, {"code": "7.0", "n": 300.0}])
    );
}

#[test]
fn a_date_stays_one_as_a_time_and_through_an_aggregate() {
    let folder = Folder::new();
    folder.write(
        "app.toml",
        "name = 'a'
         source.in = { topic = 'in', columns = { d = 'DATE' }, time = 'd' }
         step.last = { from = 'in', aggregate = { d = 'max(d)', y = 'year(max(d))' } }
         step.shown = { from = 'last', select = { y = 'y', m = 'month(d)' } }
         sink.out = { from = 'shown', topic = 'out' }",
    );
    let out = folder.run_on(&[json!({"key": "k", "value": {"d": 19782}})], "").ok().records();
    assert_eq!(out[0]["value"], json!({"y": 2024, "m": 2}));
    assert_eq!(out[0]["timestamp"], 1_709_164_800_000_i64);
}

#[test]
fn avros_times_are_ordered_as_times() {
    let folder = Folder::new();
    let time = json!({"type": "long", "logicalType": "timestamp-micros"});
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "t", "type": time}]});
    folder.write("r.avsc", schema.to_string());
    folder.write(
        "app.toml",
        r#"name = 'a'
        source.in = { topic = 'in', format = 'avro', schema = 'r.avsc', registry = false, key = "'k'" }
        step.s = { from = 'in', aggregate = { first = 'min(t)', last = 'max(t)', later = "count(*) FILTER (WHERE t > '1970-01-01T00:00:00Z')" } }
        sink.out = { from = 's', topic = 'out' }"#,
    );
    // 0 and 1 microseconds.
    run_on_bytes(&folder, ".", &[vec![0], vec![2]]);
    assert_eq!(
        folder.consume("out")[1]["value"],
        json!({"first": "1970-01-01T00:00:00Z", "last": "1970-01-01T00:00:00.000001Z", "later": 1})
    );
}

#[test]
fn a_time_of_day_and_an_int_stay_in_their_ranges() {
    let items = "t + INTERVAL '2' HOUR AS a, t + 7200000 AS b, TRY_CAST(n AS INT) AS c, TRY_CAST(n / 4 AS INT) AS d";
    assert_eq!(
        select("t TIME, n BIGINT", items, r#"{"t":82800000,"n":4000000000}"#),
        r#"{"A":3600000,"B":3600000,"C":null,"D":1000000000}"#
    );
}
