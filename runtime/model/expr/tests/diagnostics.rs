//! Expressions that are refused before any record is read.

use super::*;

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
