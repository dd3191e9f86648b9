use rand::SeedableRng as _;
use rand::rngs::StdRng;

use super::{CastMode, Type, samples};
use crate::value::Value;

/// A value coerced to a type, or else the error's message.
fn coerce(kind: &str, value: &str) -> String {
    match kind.parse::<Type>().unwrap().cast(Value::Json(value.into()), CastMode::Read) {
        Ok(value) => value.to_json(),
        Err(error) => format!("{error:#}"),
    }
}

fn refusal(text: &str) -> String {
    text.parse::<Type>().unwrap_err().to_string()
}

#[test]
fn a_type_reads_back_as_it_is_shown_and_its_values_fit_unchanged() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..1000 {
        let kind = Type::Struct(samples::columns(&mut random, 3));
        assert_eq!(kind.to_string().parse::<Type>().unwrap(), kind);
        let value = samples::value(&mut random, &kind);
        assert_eq!(coerce(&kind.to_string(), &value), value, "{kind}");
    }
}

#[test]
fn a_damaged_type_is_refused_or_reads_back() {
    let mut random = StdRng::seed_from_u64(2);
    let mut accepted = 0;
    let spares = Vec::from_iter("<>>(),\"`' 09é\0".chars());
    for _ in 0..10_000 {
        let text =
            Vec::from_iter(Type::Struct(samples::columns(&mut random, 1)).to_string().chars());
        let text = String::from_iter(samples::damage(&mut random, &text, &spares));
        if let Ok(kind) = text.parse::<Type>() {
            assert_eq!(kind.to_string().parse::<Type>().unwrap(), kind, "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn a_type_has_limits() {
    let nested = |depth| format!("{}INT{}", "ARRAY<".repeat(depth), ">".repeat(depth));
    assert!(nested(15).parse::<Type>().is_ok());
    for depth in [16, 100_000] {
        assert!(refusal(&nested(depth)).contains("limit of 16 levels"));
    }
    let wide = |count| {
        format!("STRUCT<{}>", Vec::from_iter((0..count).map(|it| format!("C{it} INT"))).join(", "))
    };
    assert!(wide(1999).parse::<Type>().is_ok());
    assert!(refusal(&wide(2000)).contains("limit of 2000 parts"));
    assert!(refusal("DECIMAL(65, 0)").contains("from 1 to 64"));
    assert!(refusal("MAP<INT, INT>").contains("INTEGER keys is not supported"));
    assert!(refusal("ARRAY<INT>>").contains("one `>` too many"));
}

#[test]
fn other_spellings_come_to_the_types_own() {
    let cases = [
        ("INT", "\"7\"", "7"),
        ("INT", "7.0", "7"),
        ("INT", "7.5", "`7.5` is not of the type INTEGER"),
        ("INT", "2147483648", "`2147483648` is not of the type INTEGER"),
        ("DOUBLE", "\"NaN\"", "\"NaN\""),
        ("BOOLEAN", "\"TRUE\"", "true"),
        ("VARCHAR", "12.50", "\"12.50\""),
        (
            "DECIMAL(5, 2)",
            "1.005",
            "`1.005` does not fit DECIMAL(5, 2) without rounding; declare a larger scale or DOUBLE, and CAST that",
        ),
        ("DECIMAL(5, 2)", "\"-3\"", "-3.00"),
        ("DECIMAL(5, 2)", "1000", "`1000` does not fit DECIMAL(5, 2)"),
        ("DECIMAL(5, 2)", "1e999999999", "the number `1e999999999` overflows a DOUBLE"),
        ("TIMESTAMP", "\"1969-12-31T23:59:59.9995Z\"", "-1"),
        ("DATE", "\"1970-01-03\"", "2"),
        ("STRUCT<A INT, B INT>", r#"{"b":1,"z":2}"#, r#"{"A":null,"B":1}"#),
        ("STRUCT<A ARRAY<INT>>", r#"{"a":[1,"x"]}"#, "`A`: `\"x\"` is not of the type INTEGER"),
    ];
    for (kind, value, expected) in cases {
        assert_eq!(coerce(kind, value), expected, "{value} as {kind}");
    }
}
