use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};

use super::time::{Civil, DAY, MILLISECOND, parse_time_of_day};
use super::*;
use crate::types::{CastMode, Type, samples};

fn decimal(text: &str) -> Decimal {
    Decimal::parse(text).unwrap()
}

fn sort_key(value: &Value) -> Vec<u8> {
    let mut key = Vec::new();
    value.write_sort_key(&mut key);
    key
}

#[test]
fn a_decimal_keeps_every_digit_as_text_and_as_bytes() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let scale = random.random_range(0..70);
        let number = samples::decimal(&mut random, 80, scale);
        let text = number.to_string();
        assert_eq!(decimal(&text).to_string(), text);
        assert_eq!(
            Decimal::from_bytes(&number.to_bytes(), scale.into()).unwrap().to_string(),
            text
        );
    }
    assert_eq!(*decimal("1.28").to_bytes(), [0, 128]);
    assert_eq!(*decimal("-128").to_bytes(), [128]);
    assert_eq!(decimal("12e3").to_string(), "12000");
    for text in ["", ".", "1e", "1_0", "1.2.3", "--1", "1e1001", "1e-1001", &"9".repeat(1001)] {
        assert!(Decimal::parse(text).is_none(), "{text}");
    }
}

#[test]
fn sort_keys_are_in_the_order_of_numbers_of_any_type() {
    let mut random = StdRng::seed_from_u64(2);
    let mut number = || match random.random_range(0..8) {
        0 => Value::Int(random.random::<i64>() >> random.random_range(0..64)),
        1 => Value::Float(f64::from_bits(random.random())),
        2 => Value::Float(
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.5][random.random_range(0..5)],
        ),
        _ => {
            let scale = random.random_range(0..4) * 20;
            Value::Decimal(samples::decimal(&mut random, 64, scale))
        }
    };
    for _ in 0..20_000 {
        let (a, b) = (number(), number());
        assert_eq!(a.order(&b), Some(sort_key(&a).cmp(&sort_key(&b))), "{a:?} and {b:?}");
    }
    // Stores of the first release hold these bytes.
    assert_eq!(sort_key(&Value::Decimal(decimal("12.50"))), [3, 3, 0x80, 2, 13, 51, 0]);
}

#[test]
fn a_time_in_any_year_reads_back_from_its_text() {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..20_000 {
        let millis = random.random::<i64>() >> random.random_range(0..30);
        let time = Timestamp { millis, nanos: random.random_range(0..1_000_000) };
        assert_eq!(Timestamp::parse_iso(&time.to_string()), Some(time), "{time}");
        assert_eq!(Civil::from_nanos(time.as_nanos()).as_nanos(), time.as_nanos());
    }
    for (millis, text) in [
        (253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
        (253_402_300_800_000, "+010000-01-01T00:00:00Z"),
        (-62_167_219_200_001, "-000001-12-31T23:59:59.999Z"),
        (i64::MAX, "+292278994-08-17T07:12:55.807Z"),
        (Timestamp::INFINITY.millis, "infinity"),
    ] {
        assert_eq!(Timestamp::from_millis(millis).to_string(), text);
    }
    for (nanos, text) in
        [(DAY, "24:00:00"), (-MILLISECOND, "-00:00:00.001"), (34 * DAY + 1, "816:00:00.000000001")]
    {
        assert_eq!(Temporal::new(TemporalKind::Time, 9, nanos).to_string(), text);
        assert_eq!(parse_time_of_day(text), Some(nanos));
    }
}

#[test]
fn a_row_stands_for_the_json_of_its_value_and_damage_to_it_is_refused_or_gives_json() {
    let mut random = StdRng::seed_from_u64(4);
    let (mut bytes, mut buffer) = (Vec::new(), Vec::new());
    let mut refused = 0;
    for _ in 0..1000 {
        let kind = Type::Struct(samples::columns(&mut random, 2));
        let json = samples::value(&mut random, &kind);
        row::write(
            &kind.cast(Value::Json(json.as_str().into()), CastMode::Read).unwrap(),
            &mut bytes,
        );
        assert_eq!(str::from_utf8(as_json(&bytes, &mut buffer)), Ok(&*json));
        for _ in 0..10 {
            let damaged = samples::damage(&mut random, &bytes, &[0, 1, 4, 9, 11, 13, 0x7f, 0xff]);
            let read = Encoded::new(&damaged).and_then(Encoded::plain);
            refused += usize::from(read.is_err());
        }
    }
    assert!(refused > 5000, "{refused}");
}

/// Stores hold these bytes.
#[test]
fn the_encoding_of_a_row_does_not_change() {
    let date = Temporal::new(TemporalKind::Date, 0, 0);
    let parts =
        vec![Value::Int(-2), Value::Decimal(decimal("1.5")), Value::Temporal(date), Value::Null];
    let value = Value::Object(vec![(
        "a".into(),
        Value::Union(Box::new(("b".into(), Value::Array(parts)))),
    )]);
    let mut bytes = Vec::new();
    row::write(&value, &mut bytes);
    assert_eq!(bytes, b"\xC1row\x0B\x17\x01a\x0D\x13\x01b\x0A\x0F\x03\x01\xFE\x04\x02\x01\x0F\x09\x04\x02\0\0\0\0\0");
}
