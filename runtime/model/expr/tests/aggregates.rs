//! Finding aggregate calls, and evaluating around them.

use super::*;

fn aggregation(parts: AggregationSpec) -> Result<Aggregation> {
    Aggregation::compile(parts, &JSON, &signatures()).map_err(to_error)
}

fn column(expression: &str) -> AggregationSpec<'_> {
    AggregationSpec { columns: columns(&[("x", expression)]), ..AggregationSpec::default() }
}

/// Each call's value and payload, or `-` for none.
fn arguments(aggregation: &Aggregation, record: Record) -> Vec<String> {
    let arguments =
        aggregation.arguments(record, |_| true, &mut Scratch::default(), &mut FakeGuests).unwrap();
    let show = |AggregateArgument { value, payload }| {
        // A guest's aggregator gets bytes.
        let json = if let Value::Bytes(json) = value {
            String::from_utf8(json.into()).unwrap()
        } else {
            value.to_json()
        };
        json + &payload.map_or(String::new(), |payload| format!(" {}", payload.to_json()))
    };
    arguments.into_iter().map(|argument| argument.map_or("-".into(), show)).collect()
}

fn row(aggregation: &Aggregation, results: &[Value]) -> Option<String> {
    let group = Group { key: b"k", timestamp: 5, window: Some((0, 10)), results };
    let mut scratch = Scratch::default();
    let row = aggregation.row(group, &mut scratch, &mut FakeGuests).unwrap();
    row.map(|row| String::from_utf8_lossy(row).into())
}

/// Stores are keyed by these ids, so none may change.
#[test]
fn calls_have_canonical_ids_and_arguments() {
    use AggregateFunction::*;
    for (written, id, aggregate, argument) in [
        ("COUNT( * )", "count(*)", Count, "true"),
        ("count(nil)", "count(nil)", Count, "-"),
        ("count(DISTINCT s)", "count_distinct(s)", CountDistinct, "\"Héllo\""),
        ("Sum((i+1)*d)", "sum(((i + 1) * d))", Sum, "20.00"),
        ("avg(o->p['q'])", "avg(o.p.q)", Avg, "100"),
        ("min(LEN(\"s\"))", "min(length(s))", Min, "5"),
        ("max_by(nil, i)", "max_by(nil, i)", Max, "7 null"),
        ("min_by(s, nil)", "min_by(s, nil)", Min, "-"),
        ("earliest(rowtime)", "earliest(ROWTIME)", Earliest { by_arrival: false }, "5"),
        ("latest_by_offset(i)", "latest_by_offset(i)", Latest { by_arrival: true }, "7"),
        ("array_agg(d::int)", "collect(CAST AS BIGINT(d))", Collect, "2"),
        ("collect(distinct i)", "collect_set(i)", CollectSet, "7"),
        ("topk(i, 3, d)", "top_k(i, 3, d)", TopK(3), "7 2.50"),
        ("percentile(i, .9)", "approx_percentile(i, 0.9)", Percentile(0.9), "7"),
        ("median(i)", "median(i)", Percentile(0.5), "7"),
        ("sum(i) filter (where i>7)", "sum(i) FILTER (WHERE (i > 7))", Sum, "-"),
        ("MY_SKETCH(nil)", "\"my-sketch\"(nil)", Guest(3), "null"),
        ("my_sketch(i, s)", "\"my-sketch\"(i, s)", Guest(3), "[7,\"Héllo\"]"),
    ] {
        let aggregation = aggregation(column(written)).unwrap();
        let [call] = aggregation.calls() else { panic!("{written}") };
        assert_eq!(
            (call.id.as_str(), call.aggregate, &call.span),
            (id, aggregate, &text(written).span)
        );
        assert_eq!(arguments(&aggregation, record(ROW)), [argument], "{written}");
    }
}

#[test]
fn counting_reads_no_value() {
    let aggregation = aggregation(column("count(*)")).unwrap();
    assert_eq!(arguments(&aggregation, record("{oops")), ["true"]);
    assert_eq!(arguments(&aggregation, Record::default()), ["true"]);
}

#[test]
fn a_row_is_its_columns_and_its_window() {
    let columns = columns(&[("n", "count(*)"), ("mean", "round(sum(d) / COUNT(*), 2)")]);
    let having = Some(text("n > 0"));
    let parts = AggregationSpec { columns, having, windowed: true, ..AggregationSpec::default() };
    let aggregation = aggregation(parts).unwrap();
    assert_eq!(aggregation.shape(), &object(&["n", "mean", "window_start", "window_end"]));
    assert_eq!(
        row(&aggregation, &[Value::Int(3), Value::Float(10.0)]).unwrap(),
        r#"{"n":3,"mean":3.33,"window_start":0,"window_end":10}"#
    );
    assert_eq!(row(&aggregation, &[Value::Int(0), Value::Int(0)]), None);
}

#[test]
fn select_sees_columns_calls_and_the_group() {
    let aggregation = aggregation(AggregationSpec {
        group_by: vec![text("LOWER(s)"), text("o.p")],
        windowed: true,
        columns: columns(&[("i", "sum(i)")]),
        having: None,
        select: Some(columns(&[(
            "x",
            "[i, max(i), upper(lower( s )), o.p.q, ROWKEY, ROWTIME, window_end]",
        )])),
    })
    .unwrap();
    let ids: Vec<_> = aggregation.calls().iter().map(|call| call.id.as_str()).collect();
    assert_eq!(ids, ["sum(i)", "max(i)", "group(lower(s))", "group(o.p)"]);
    assert_eq!(arguments(&aggregation, record(ROW)), ["7", "7", "\"héllo\"", r#"{"q":1e2}"#]);
    let results = ["14", "7", "\"a\"", r#"{"q":1}"#].map(|json| Value::from_json(json).unwrap());
    assert_eq!(row(&aggregation, &results).unwrap(), r#"{"x":[14,7,"A",1,"k",5,10]}"#);
}

#[test]
fn after_a_join_a_group_needs_no_side() {
    let parts = AggregationSpec { group_by: vec![text("b.zone")], ..column("zone") };
    let aggregation = Aggregation::compile(parts, &joined(("a", JSON), ("b", JSON)), &[]).unwrap();
    assert_eq!(aggregation.calls()[0].id, "group(b.zone)");
}

#[test]
fn the_deepest_column_fits_in_the_deepest_having() {
    let nested = |inner| format!("{}{inner}{}", "abs(".repeat(97), ")".repeat(97));
    let (inner, outer) = (nested("sum(i)"), nested("x") + " > 0");
    let parts = AggregationSpec { having: Some(text(&outer)), ..column(&inner) };
    assert_eq!(row(&aggregation(parts).unwrap(), &[Value::Int(-1)]).unwrap(), r#"{"x":1}"#);
}

#[test]
fn misused_aggregates_are_refused() {
    for (expression, phrase) in [
        ("i + sum(i)", "`i` is neither in `group-by` nor inside an aggregate"),
        ("o.p", "latest(o.p)"),
        ("header('h')", "neither"),
        ("window_start", "no window"),
        ("sum(max(i))", "never inside one another"),
        ("sum(lower(s))", "must be a number"),
        ("sum(DISTINCT i)", "DISTINCT in `sum`"),
        ("sum(i, 2)", "takes 1 argument"),
        ("sum(i) FILTER (WHERE 1)", "FILTER must be true or false"),
        ("top_k(i, 1001)", "from 1 to 1000"),
        ("top_k(i, i)", "from 1 to 1000"),
        ("percentile(i, 95)", "from 0 to 1"),
        ("cout(*)", "did you mean `count`?"),
    ] {
        assert_refused(aggregation(column(expression)), &[phrase]);
    }
}
