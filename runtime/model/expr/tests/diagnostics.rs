//! Expressions that are refused before any record is read.

use super::*;
use crate::types::Type;

#[test]
fn diagnostics_name_their_cause() {
    assert_results(
        r#"
        i + => !diagnostic: the expression is not valid SQL
        i j => !unexpected `j`
        'open => !not valid SQL
        lowr(s) => !did you mean `lower`?
        echo_bak(s) => !did you mean `echo_back`?
        lower(s, s) => !`lower` takes 1 argument, not 2
        lower(*) => !does not take `*`
        lower(DISTINCT s) => !not an aggregate
        lower(s) FILTER => !after FILTER
        lower(s ORDER BY i) => !`ORDER BY i` in a call is not supported
        lower(x => s) => !not supported
        sum(i) => !diagnostic: the aggregate `sum(i)` cannot be used here
        my_sketch(i) => !cannot be used here
        sum(i) OVER () => !OVER is not supported
        i IN (SELECT 1) => !a subquery is not supported
        i & 1 => !the operator `&` is not supported
        s SIMILAR TO 'a' => !regexp_like
        list[1:2] => !not supported
        list[0] => !count from 1
        i::uuid => !the type `UUID` is not supported
        i::decimal(2, 3) => !out of range
        now() => !wall clock
        CURRENT_TIMESTAMP => !wall clock
        i + 'a' => !diagnostic: `+` takes a number or a time, not text
        lower(s) > 1 => !diagnostic: text cannot be compared with a number
        i + 1 AND yes => !diagnostic: `AND` takes true or false
        1 / 0 => !diagnostic: 1 / 0 is a division by zero
        at > TIMESTAMP 'soon' => !diagnostic: `soon` is not a valid date
        INTERVAL '1' MONTH => !no fixed length
        INTERVAL '1-2' YEAR TO MONTH => !not supported
        timestampdiff(FORTNIGHT, at, at) => !diagnostic: `FORTNIGHT` is not a unit
        format_timestamp(at, 'YYYY') => !diagnostic: `YYYY` means nothing
        regexp_like(s, '(') => !diagnostic: the regular expression `(` is not valid
        regexp_like(s, '(\w{999}){999}') => !too large
        regexp_extract(s, 'a', 1) => !diagnostic: `a` has no group 1
        s LIKE 'a!' ESCAPE '!' => !ends in its escape
        {a: 1, a: 2} => !twice
        "#,
    );
    assert_refused(eval(" "), &["empty"]);
}

#[test]
fn a_diagnostic_has_the_span_of_its_text() {
    let parts = ProjectionSpec { filter: Some(text("1 + 2")), ..ProjectionSpec::default() };
    let diagnostic = Projection::compile(parts, &JSON, &[]).unwrap_err();
    assert_eq!(diagnostic.span, 3..8);
    assert_eq!(diagnostic.message, "`filter` must be true or false, but this is a number");
}

#[test]
fn nothing_nests_far_enough_to_overflow_the_stack() {
    let nestings = [
        ("(", ")"),
        ("abs(", ")"),
        ("[", "]"),
        ("{a: ", "}"),
        ("NOT ", ""),
        ("- ", ""),
        ("", " + i"),
        ("", "+1"),
        ("", ".a"),
        ("", "[1]"),
        ("", "::int"),
        ("", " IS NOT NULL"),
        ("", " + INTERVAL '1' DAY"),
        ("CASE WHEN yes THEN ", " END"),
        ("CAST(", " AS INT)"),
        ("trim(", ")"),
        ("position(s, ", ")"),
        ("echo_back(", ")"),
    ];
    for (open, close) in nestings {
        let nested = |depth| format!("{}nil{}", open.repeat(depth), close.repeat(depth));
        let bad = |depth| format!("{}nil +{}", open.repeat(depth), close.repeat(depth));
        for depth in [30, 98, 300, 990, 1990, 100_000] {
            let results =
                [nested(depth), bad(depth), nested(depth) + " COLLATE x"].map(|e| eval(&e));
            assert!(depth < 300 || results[0].is_err(), "{open}{close}");
        }
    }
    assert_refused(eval(&format!("i::int{}", "[]".repeat(990))), &["unexpected"]);
    assert_refused(eval(&format!("1{}[1:2]", "+1".repeat(1990))), &["more than 100"]);
    assert_eq!(eval(&format!("i{}", " + i".repeat(98))).unwrap(), "693");
    assert_eq!(eval(&format!("{}yes", "i = 1 OR ".repeat(500))).unwrap(), "true");
    assert_eq!(eval(&format!("i IN ({}7)", "1, ".repeat(5000))).unwrap(), "true");
}

fn declared(columns: &str) -> Shape {
    let Ok(Type::Struct(columns)) = format!("STRUCT<{columns}>").parse() else { panic!() };
    let typed = |(name, kind): (String, Type)| (name.to_lowercase(), Shape::Typed(kind));
    Shape::Object(columns.into_iter().map(typed).collect())
}

const DECLARED: &str = r#"n INT, s VARCHAR, o STRUCT<"day" DATE>, days ARRAY<DATE>"#;

#[test]
fn declared_types_are_checked_wherever_they_reach() {
    assert_results_in(
        &declared(DECLARED),
        r#"{"n":1,"s":"2024-01-30","o":{"day":19753},"days":[19753]}"#,
        "upper(n) => !diagnostic: `upper` takes text, not a number
         s = 1 => !diagnostic: text cannot be compared with a number
         coalesce(s, 'none') * 2 => !diagnostic: `*` takes a number, not text
         o.dya => !diagnostic: there is no field `dya`; the fields there are `day`
         s.x => !diagnostic: there is no field `x` in VARCHAR
         o.day = '2024-01-31' => true
         days[1] > s => true
         CASE WHEN n = 1 THEN s ELSE n END => \"2024-01-30\"",
    );
    let selected = compile(select("n + 1"), &declared(DECLARED)).unwrap().shape().clone();
    assert_eq!(selected, declared("x INT"));
}

#[test]
fn what_was_accepted_earlier_still_compiles() {
    for expression in ["upper(n)", "o.dya", "upper(s).x", "n / 0"] {
        assert!(compile(select(expression), &declared(DECLARED)).is_err());
        as_accepted_earlier(|| compile(select(expression), &declared(DECLARED))).unwrap();
    }
}

#[test]
fn a_merge_keeps_the_types_that_both_streams_agree_on() {
    let merged = declared("day DATE, x INT").merge(declared("day DATE, x VARCHAR"));
    let row = r#"{"day":19753,"x":"a"}"#;
    assert_results_in(&merged, row, "day = '2024-01-31' => true\n upper(x) => \"A\"");
}

#[test]
fn a_declared_date_is_never_taken_for_milliseconds() {
    assert_results_in(
        &declared("due DATE, paid TIMESTAMP, fine TIMESTAMP(9), days ARRAY<DATE>"),
        r#"{"due":19782,"paid":1704103200000,"fine":0.123456,"days":[19000,19782]}"#,
        "due < paid => false
         due - paid => 5061600000
         due - days[1] => 782
         greatest(due, paid) => 1709164800000
         coalesce(due, DATE '2000-01-01') => 1709164800000
         coalesce(due, days[1]) => 19782
         year(coalesce(due, days[1])) => 2024
         year(CASE WHEN ROWTIME > 0 THEN due END) => 2024
         year(array_max(days)) => 2024
         CAST(paid AS TIME) => 36000000
         fine = TIMESTAMP '1970-01-01 00:00:00.000123456' => true
         fine > '1970-01-01 00:00:00.000999' => false
         due = 'garbage' => !diagnostic:",
    );
    let (date, timestamp) = (declared("d DATE"), declared("d TIMESTAMP"));
    assert!(
        date.check_dates(&timestamp, false).is_err() && timestamp.check_dates(&date, true).is_err()
    );
    timestamp.check_dates(&date, false).unwrap();
}
