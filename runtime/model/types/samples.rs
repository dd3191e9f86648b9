//! Random types, values and damage, for property tests.

use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;

use super::{Columns, MAX_PRECISION, Type};
use crate::json;
use crate::value::{Decimal, Timestamp, Value};

const TEXTS: [&str; 7] = ["", "a", "Zoë", "山田", "two\nlines", "\"quoted\", \\", "null"];

/// Random columns, nested up to `depth`. An array or a map never holds another directly, since Protobuf has
/// no such type.
pub fn columns(random: &mut StdRng, depth: usize) -> Columns {
    let column = |index| {
        let item = plain_or_struct(random, depth);
        let kind = match random.random_range(0..6) {
            0 => Type::Array(item.into()),
            1 => Type::Map(item.into()),
            _ => item,
        };
        (format!("C{index}"), kind)
    };
    (0..1 + depth * 2).map(column).collect()
}

fn plain_or_struct(random: &mut StdRng, depth: usize) -> Type {
    use Type::{BigInt, Boolean, Bytes, Date, Decimal, Double, Int, Struct, Text, Time, Timestamp};
    if depth > 0 && random.random_bool(0.2) {
        return Struct(columns(random, depth - 1));
    }
    let precision = random.random_range(1..=MAX_PRECISION);
    let decimal = Decimal(precision, random.random_range(0..=precision));
    let digits = 3 * random.random_range(1..=3);
    let all = [
        Boolean,
        Int,
        BigInt,
        Double,
        decimal,
        Text,
        Bytes,
        Timestamp(digits),
        Date,
        Time(digits.min(6)),
    ];
    all.choose(random).unwrap().clone()
}

/// A random value, in the type's own spelling. Only a struct's fields are ever null, and never a field that is an
/// array or a map.
pub fn value(random: &mut StdRng, kind: &Type) -> String {
    let mut out = Vec::new();
    let integer = random.random::<i64>() >> random.random_range(0..64);
    match kind {
        Type::Boolean => json::write(&random.random::<bool>(), &mut out),
        Type::Int => json::write(&(integer as i32), &mut out),
        Type::BigInt => json::write(&integer, &mut out),
        Type::Double => {
            json::write(&(integer as f64 * 10_f64.powi(random.random_range(-280..280))), &mut out);
        }
        &Type::Decimal(precision, scale) => decimal(random, precision, scale).write(&mut out),
        Type::Text | Type::Any => json::write(TEXTS.choose(random).unwrap(), &mut out),
        Type::Bytes => {
            json::write_bytes(&integer.to_le_bytes()[random.random_range(0..9)..], &mut out)
        }
        &Type::Timestamp(digits) | &Type::Time(digits) => {
            let is_instant = matches!(kind, Type::Timestamp(_));
            let millis = if is_instant {
                integer % 9_000_000_000_000
            } else {
                integer.rem_euclid(86_400_000)
            };
            let time = Timestamp { millis, nanos: random.random_range(0..1_000_000) };
            Value::Timestamp(time.truncated(digits)).write_json(&mut out);
        }
        Type::Date => json::write(&(integer % 500_000), &mut out),
        Type::Array(item) => {
            let items = (0..integer.rem_euclid(4)).map(|_| value(random, item));
            return format!("[{}]", Vec::from_iter(items).join(","));
        }
        Type::Map(item) => {
            let members =
                (0..integer.rem_euclid(4)).map(|key| format!("\"k{key}\":{}", value(random, item)));
            return format!("{{{}}}", Vec::from_iter(members).join(","));
        }
        Type::Struct(fields) => {
            let members = fields.iter().map(|(name, kind)| {
                let is_null =
                    !matches!(kind, Type::Array(_) | Type::Map(_)) && random.random_bool(0.2);
                format!("\"{name}\":{}", if is_null { "null".into() } else { value(random, kind) })
            });
            return format!("{{{}}}", Vec::from_iter(members).join(","));
        }
    }
    String::from_utf8(out).unwrap()
}

/// A random decimal of at most so many digits, often with a run of nines or zeros.
pub fn decimal(random: &mut StdRng, precision: u32, scale: u32) -> Decimal {
    let alphabet = *[&b"0123456789"[..], b"0123456789", b"9", b"05"].choose(random).unwrap();
    let count = random.random_range(1..=precision);
    let digits =
        String::from_iter((0..count).map(|_| char::from(*alphabet.choose(random).unwrap())));
    Decimal::parse(&format!("{}{digits}e-{scale}", if random.random() { "-" } else { "" })).unwrap()
}

/// Drops, repeats, moves or replaces a few parts. Replacements are drawn from `spares`.
pub fn damage<T: Clone>(random: &mut StdRng, parts: &[T], spares: &[T]) -> Vec<T> {
    let mut parts = parts.to_vec();
    for _ in 0..random.random_range(1..4) {
        let spare = spares.choose(random).unwrap().clone();
        if parts.is_empty() {
            return vec![spare];
        }
        let at = random.random_range(0..parts.len());
        let other = random.random_range(0..parts.len());
        match random.random_range(0..9) {
            0 | 1 => {
                parts.remove(at);
            }
            2 => parts.insert(at, parts[other].clone()),
            3 => parts.swap(at, other),
            4 => parts.truncate(at),
            5 => parts.insert(at, spare),
            _ => parts[at] = spare,
        }
    }
    parts
}
