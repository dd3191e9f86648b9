//! Properties that hold for all values.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use super::*;
use crate::value::{Decimal, Timestamp};

const SEED: u64 = 7;

fn sort_key(value: &Value) -> Vec<u8> {
    let mut key = Vec::new();
    value.write_sort_key(&mut key);
    key
}

fn random_value(random: &mut StdRng) -> Value<'static> {
    let small = random.random_range(-30..30_i64);
    let wide = random.random::<i128>() >> random.random_range(32..128);
    match random.random_range(0..8) {
        0 => Value::Int(small),
        1 => Value::Int(wide as i64),
        2 => Value::Decimal(Decimal::new(small.into(), random.random_range(0..3))),
        3 => Value::Decimal(Decimal::new(wide, random.random_range(0..=28))),
        4 => Value::Float(small as f64 / 10.0),
        5 => Value::Float(wide as f64 * 10_f64.powi(random.random_range(-330..270))),
        6 => Value::Timestamp(Timestamp::from_millis(small)),
        _ => {
            let letters =
                (0..small.abs() % 4).map(|_| *['\0', 'a', 'é', char::MAX].choose(random).unwrap());
            Value::Text(letters.collect::<String>().into())
        }
    }
}

#[test]
fn sort_keys_order_as_values_do() {
    let mut random = StdRng::seed_from_u64(SEED);
    for _ in 0..50_000 {
        let (a, b) = (random_value(&mut random), random_value(&mut random));
        let (key_a, key_b) = (sort_key(&a), sort_key(&b));
        assert!(key_a == key_b || !key_a.starts_with(&key_b), "{a:?} {b:?}");
        assert_eq!(sort_key(&Value::from_json(&a.to_json()).unwrap()), key_a, "{a:?}");
        let is_text = |value: &Value| matches!(value, Value::Text(_));
        assert_eq!(key_a[0] == key_b[0], is_text(&a) == is_text(&b));
        if key_a[0] == key_b[0] {
            assert_eq!(Some(key_a.cmp(&key_b)), a.compare(&b).unwrap(), "{a:?} {b:?}");
        }
    }
}

/// Stores hold these bytes, so none may change.
#[test]
fn sort_keys_are_durable() {
    let cases: [(&str, &[u8]); 8] = [
        ("null", &[1]),
        ("true", &[2, 1]),
        ("-0.0", &[3, 2]),
        ("7", &[3, 3, 128, 1, 71, 0]),
        ("7.00", &[3, 3, 128, 1, 71, 0]),
        ("-0.123", &[3, 1, 127, 255, 242, 224, 255]),
        ("\"a\"", &[4, 98, 0]),
        ("[ ]", &[5, 92, 94, 0]),
    ];
    for (json, key) in cases {
        assert_eq!(sort_key(&Value::from_json(json).unwrap()), key, "{json}");
    }
}

#[test]
fn no_extreme_value_panics_or_makes_bad_json() {
    let extremes = r#"null true 0 -1 2 28 -28 0.5 -0.0 9223372036854775807 -9223372036854775808
        79228162514264337593543950335 -7.9228162514264337593543950335 1e-28 1.7e308 -5e-324 1e999
        1e-2147483648 253402207200000 -377705023201000 "" "é" "%" "%999Y%" "'" "(" "$1" "\ud800"
        "9999-12-31" [] [[1e999]] {"":{}}"#;
    let extremes: Vec<_> = extremes.split_whitespace().collect();
    let forms = "a + b; a - b; a * b; a / b; a % b; -a; a < b; a || b; a[b]; a.b; a LIKE b; \
                 a BETWEEN b AND c; a::timestamp + b; a::timestamp - b::timestamp; a::timestamp < b; \
                 a::int; a::double * b; a::boolean; a::decimal; a::decimal(38, 28); a::decimal(1); \
                 a::date::text; a - INTERVAL '9999' YEAR; regexp_extract(a, b, c); \
                 regexp_replace(a, b, c); regexp_extract_all(a, b, c); regexp_split_to_array(a, b); \
                 generate_series(a, a, b); a::ARRAY<DECIMAL(5, 2)>; echo_back(a + 0)";
    let mut expressions: Vec<_> = forms.split("; ").map(String::from).collect();
    for builtin in functions::all()
        .filter(|builtin| builtin.names != ["||"] && builtin.names != ["generate_series"])
    {
        let name = builtin.names[0];
        // `map` takes its arguments in pairs.
        for count in builtin.arity.clone().step_by(if name == "map" { 2 } else { 1 }).take(2) {
            let args = |count| ["a", "b", "c", "a", "b"][..count].join(", ");
            if name.starts_with("timestamp") || name == "date_trunc" {
                let call = |unit| format!("{name}({unit}, {})", args(count - 1));
                expressions.extend(["SECOND", "WEEK", "YEAR"].map(call));
            } else {
                expressions.push(format!("{name}({})", args(count)));
            }
        }
    }
    let mut random = StdRng::seed_from_u64(SEED);
    for expression in &expressions {
        let (projection, mut scratch) =
            (compile(select(expression), &JSON).unwrap(), Scratch::default());
        for (a, b) in extremes.iter().flat_map(|a| extremes.iter().map(move |b| (a, b))) {
            let value =
                format!(r#"{{"a":{a},"b":{b},"c":{}}}"#, extremes.choose(&mut random).unwrap());
            if let Ok(Some(record)) =
                projection.apply(record(&value), &mut scratch, &mut FakeGuests)
            {
                let checked = check_value(record.value, Format::Json);
                assert!(checked.is_ok(), "{expression} of {value}");
            }
        }
    }
}
