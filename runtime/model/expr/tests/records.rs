//! Projections of whole records: shapes, keys, times, tombstones and field statistics.

use super::*;
use crate::fields::{Extractor, FieldPath};

type Output = Option<(Option<String>, Option<String>, i64)>;

/// The key, value and timestamp that come out.
fn apply(parts: ProjectionSpec, record: Record) -> Result<Output> {
    let (projection, mut scratch) = (compile(parts, &JSON)?, Scratch::default());
    let shown = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into());
    let record = projection.apply(record, &mut scratch, &mut FakeGuests)?;
    Ok(record.map(|record| (shown(record.key), shown(record.value), record.timestamp)))
}

fn key(parts: &[&str], value: &str) -> Option<String> {
    let parts = ProjectionSpec {
        key: parts.iter().map(|part| text(part)).collect(),
        ..ProjectionSpec::default()
    };
    apply(parts, record(value)).unwrap().unwrap().0
}

#[test]
fn a_filter_passes_only_what_is_true() {
    for (filter, passes) in [("i > 1", true), ("i > 9", false), ("nil > 1", false)] {
        let parts = ProjectionSpec { filter: Some(text(filter)), ..ProjectionSpec::default() };
        assert_eq!(apply(parts, record(ROW)).unwrap().is_some(), passes, "{filter}");
    }
}

#[test]
fn a_value_is_read_only_if_a_field_is_wanted() {
    assert_results_in(
        &JSON,
        "{oops",
        "ROWKEY => \"k\"\n a => !is not JSON\n ROWVALUE => !is not JSON",
    );
    assert_results_in(
        &JSON,
        " [1] ",
        "ROWVALUE => [1]\n ROWVALUE[1] => 1\n a => !not a JSON object",
    );
    assert_results_in(&JSON, " null ", "a.b => null");
    assert_results_in(&JSON, r#"{"a":1} x"#, "a => !is not JSON");
    assert_results_in(
        &JSON,
        &format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200)),
        "a => !deeper",
    );
    assert_results_in(
        &Shape::Opaque(Format::Text),
        "a\"",
        "upper(ROWVALUE) => \"A\\\"\"\n a => !ROWVALUE",
    );
    assert_results_in(
        &Shape::Opaque(Format::Bytes),
        "a",
        "echo_back(*) => \"YQ==\"\n a => !ROWVALUE",
    );
}

#[test]
fn keys_are_spelled_as_the_extractor_spells_them() {
    let extractor = Extractor::new(Some(FieldPath::named("k")), None);
    let values = r#"7|7.0|1.2e1|7.50|-0|1e30|123456789012345678901234567890123|"\u00e9\n"|""|"null"|true|[1.0, "a b"]|null"#;
    for value in values.split('|') {
        let (value, mut buffer) = (format!(r#"{{"k": {value} }}"#), Vec::new());
        let wanted = extractor.apply(record(&value), &mut buffer).unwrap().key;
        assert_eq!(key(&["k"], &value).as_ref().map(String::as_bytes), wanted, "{value}");
    }
    assert_eq!(key(&["d * 2"], ROW).unwrap(), "5");
    assert_eq!(key(&["i / 1.0"], ROW).unwrap(), "7");
    assert_eq!(key(&["i + nil"], ROW), None);
    assert_eq!(key(&["a", "b", "c"], r#"{"a":7.0,"b":"\u00e9"}"#).unwrap(), r#"[7,"é",null]"#);
}

#[test]
fn a_key_sees_the_columns_of_select_first() {
    let select = Some(columns(&[("z", "d"), ("i", "i + 1")]));
    let parts =
        ProjectionSpec { select, key: vec![text("i"), text("neg")], ..ProjectionSpec::default() };
    let (key, value, _) = apply(parts, record(ROW)).unwrap().unwrap();
    assert_eq!((key.unwrap(), value.unwrap()), ("[8,-7]".into(), r#"{"z":2.50,"i":8}"#.into()));
}

#[test]
fn times_are_checked() {
    let time = |time| {
        let parts = ProjectionSpec { time: Some(text(time)), ..ProjectionSpec::default() };
        apply(parts, record(ROW)).map(|output| output.unwrap().2)
    };
    for same in ["at", "ms", "at::timestamp", "trim(at)", "ms / 1000.0 * 1000"] {
        assert_eq!(time(same).unwrap(), 1_706_693_415_250, "{same}");
    }
    assert_refused(time("neg"), &["before 1970"]);
    assert_refused(time("from_unixtime(neg)"), &["before 1970"]);
    assert_refused(time("lst"), &["null", "did you mean `list`?"]);
    assert_refused(time("i > 1"), &["diagnostic: `time` must be"]);
}

#[test]
fn a_tombstone_keeps_what_would_come_from_its_value() {
    let output = |key, time| {
        let (filter, time) = (Some(text("i IS NULL")), Some(text(time)));
        let parts = ProjectionSpec { filter, key: vec![text(key)], time, ..select("1") };
        apply(parts, Record { value: None, ..record("") }).unwrap().unwrap()
    };
    assert_eq!(output("i", "ms"), (Some("k".into()), None, 5));
    assert_eq!(output("x", "ROWTIME + 1"), (Some("k".into()), None, 6));
    assert_eq!(output("upper(ROWKEY)", "ms"), (Some("K".into()), None, 5));
}

#[test]
fn shapes_resolve_names() {
    assert_results_in(
        &object(&["fare", "zone"]),
        "{}",
        "fares => !did you mean `fare`?\n q => !`fare`, `zone`",
    );
    let value = r#"{"a":{"id":1,"x":2},"b":{"id":3,"y":4}}"#;
    assert_results_in(
        &joined(("a", JSON), ("b", JSON)),
        value,
        "[x, y, b.id, z] => [2,4,3,null]
         a => {\"id\":1,\"x\":2}
         id => !in `id`: `id` is ambiguous: both sides have it; write `a.id` or `b.id`",
    );
    let known = joined(("a", object(&["id", "x"])), ("b", object(&["id", "y"])));
    assert_results_in(
        &known,
        value,
        "x + y => 6\n id => !diagnostic: `id` is ambiguous\n a.y => !no column `y`",
    );
    assert_results_in(
        &known,
        r#"{"a":{"id":1,"x":2},"b":null}"#,
        "[b, b.y, y] => [null,null,null]",
    );
    assert_results_in(
        &joined(("ab", known), ("c", Shape::Opaque(Format::Text))),
        &format!(r#"{{"ab":{value},"c":"t"}}"#),
        "[y, ab.x, a.id, ab.b.id, c] => [4,2,1,3,\"t\"]\n c.x => !is text\n z => !no column `z`",
    );
    assert_eq!(compile(select("1"), &JSON).unwrap().shape(), &object(&["x"]));
}

#[test]
fn field_stats_report_fields_that_are_always_missing() {
    let field_stats = |shape: &Shape, expression, value| {
        let (projection, mut scratch) =
            (compile(select(expression), shape).unwrap(), Scratch::default());
        assert_eq!(projection.field_stats(&mut scratch), []);
        for _ in 0..2 {
            projection.apply(record(value), &mut scratch, &mut FakeGuests).unwrap();
        }
        let field_stats = projection.field_stats(&mut scratch).into_iter();
        assert_eq!(projection.field_stats(&mut scratch), []);
        let show = |stats: FieldStats| {
            format!(
                "{} {} {} {}",
                stats.field,
                stats.rows,
                stats.found,
                stats.hint.unwrap_or_default()
            )
        };
        field_stats.map(show).collect::<Vec<_>>()
    };
    assert_eq!(
        field_stats(&JSON, "[fares, o.z]", r#"{"fare":1,"o":{"p":2}}"#),
        ["fares 2 false did you mean `fare`?", "o 2 true ", "o.z 2 false the fields there are `p`"]
    );
    let both = joined(("a", JSON), ("b", JSON));
    let value = r#"{"a":{"x":1},"b":{"fare":2}}"#;
    assert_eq!(
        field_stats(&both, "[x, fares]", value),
        ["x 2 true ", "fares 2 false did you mean `fare`?"]
    );
    assert!(field_stats(&both, "[y, b.y]", r#"{"a":{},"b":null}"#).is_empty());
    assert!(field_stats(&object(&["x"]), "x", "{}").is_empty());
}

#[test]
fn any_value_can_be_written_as_json() {
    let written =
        |value: Option<&[u8]>, format| open_value(value, format).map(|value| value.to_json());
    assert_eq!(written(None, Format::Text).unwrap(), "null");
    assert_eq!(written(Some(b"[1.0, 2e0]"), Format::Json).unwrap(), "[1.0, 2e0]");
    assert_eq!(written(Some(b"\"\n"), Format::Text).unwrap(), r#""\"\n""#);
    assert_eq!(written(Some(b"\xff"), Format::Bytes).unwrap(), r#""/w==""#);
    assert_refused(written(Some(b"\xff"), Format::Text), &["not UTF-8"]);
    assert_refused(written(Some(b"1,2"), Format::Json), &["not JSON"]);
}
