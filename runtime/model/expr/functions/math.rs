//! Functions of numbers.

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::RoundingStrategy::{
    MidpointAwayFromZero, ToNegativeInfinity, ToPositiveInfinity, ToZero,
};
use rust_decimal::{Decimal, RoundingStrategy};

use super::Builtin;
use crate::diagnostic::excerpt;
use crate::expr::Value;
use crate::expr::kinds::{NUMBER, TEXT};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["abs"], &[NUMBER], NUMBER, |args| {
        if args[0].to_f64()? < 0.0 { Value::Int(0).subtract(&args[0]) } else { Ok(args[0].take()) }
    }),
    Builtin::new(&["sign"], &[NUMBER], NUMBER, |args| {
        Ok(Value::Int(args[0].to_f64()?.partial_cmp(&0.0).map_or(0, |order| order as i64)))
    }),
    Builtin::new(&["round"], &[NUMBER, NUMBER], NUMBER, |args| round(args, MidpointAwayFromZero))
        .last_is_optional(),
    Builtin::new(&["floor"], &[NUMBER], NUMBER, |args| round(args, ToNegativeInfinity)),
    Builtin::new(&["ceil", "ceiling"], &[NUMBER], NUMBER, |args| round(args, ToPositiveInfinity)),
    Builtin::new(&["trunc"], &[NUMBER, NUMBER], NUMBER, |args| round(args, ToZero))
        .last_is_optional(),
    Builtin::new(&["pi"], &[], NUMBER, |_| Ok(Value::Float(std::f64::consts::PI))),
    Builtin::new(&["cbrt"], &[NUMBER], NUMBER, |args| real("cbrt", args, f64::cbrt)),
    Builtin::new(&["sin"], &[NUMBER], NUMBER, |args| real("sin", args, f64::sin)),
    Builtin::new(&["cos"], &[NUMBER], NUMBER, |args| real("cos", args, f64::cos)),
    Builtin::new(&["tan"], &[NUMBER], NUMBER, |args| real("tan", args, f64::tan)),
    Builtin::new(&["asin"], &[NUMBER], NUMBER, |args| real("asin", args, f64::asin)),
    Builtin::new(&["acos"], &[NUMBER], NUMBER, |args| real("acos", args, f64::acos)),
    Builtin::new(&["atan"], &[NUMBER], NUMBER, |args| real("atan", args, f64::atan)),
    Builtin::new(&["degrees"], &[NUMBER], NUMBER, |args| real("degrees", args, f64::to_degrees)),
    Builtin::new(&["radians"], &[NUMBER], NUMBER, |args| real("radians", args, f64::to_radians)),
    Builtin::new(&["atan2"], &[NUMBER, NUMBER], NUMBER, |args| {
        let x = args[1].to_f64()?;
        real("atan2", args, |y| y.atan2(x))
    }),
    Builtin::new(&["geo_distance"], &[NUMBER, NUMBER, NUMBER, NUMBER, TEXT], NUMBER, distance)
        .last_is_optional(),
    Builtin::new(&["sqrt"], &[NUMBER], NUMBER, |args| real("sqrt", args, f64::sqrt)),
    Builtin::new(&["exp"], &[NUMBER], NUMBER, |args| real("exp", args, f64::exp)),
    Builtin::new(&["ln"], &[NUMBER], NUMBER, |args| real("ln", args, f64::ln)),
    Builtin::new(&["log10"], &[NUMBER], NUMBER, |args| real("log10", args, f64::log10)),
    Builtin::new(&["power", "pow"], &[NUMBER, NUMBER], NUMBER, |args| {
        let exponent = args[1].to_f64()?;
        real("power", args, |base| base.powf(exponent))
    }),
];

fn real(name: &str, args: &[Value], function: impl Fn(f64) -> f64) -> Result<Value<'static>> {
    let result = function(args[0].to_f64()?);
    ensure!(
        result.is_finite(),
        "{name}({}) is not a finite number; guard it with CASE",
        args.iter().map(Value::to_json).collect::<Vec<_>>().join(", ")
    );
    Ok(Value::Float(result))
}

/// In a unit that `geo_distance` takes.
pub fn earth_radius(unit: &str) -> Result<f64> {
    Ok(match &*unit.to_ascii_uppercase() {
        "KM" | "KILOMETER" | "KILOMETERS" | "KILOMETRE" | "KILOMETRES" => 6371.0,
        "MI" | "MILE" | "MILES" => 3959.0,
        _ => bail!("{} is not a unit of `geo_distance`; write 'KM' or 'MI'", excerpt(unit)),
    })
}

/// The decimal places that `round` or `trunc` is to keep.
pub fn places(number: &Value) -> Result<i64> {
    let (places, most) = (number.to_i64()?, i64::from(Decimal::MAX_SCALE));
    ensure!((-most..=most).contains(&places), "`round` takes from -{most} to {most} places");
    Ok(places)
}

/// Along a great circle, from one latitude and longitude to another.
fn distance<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let radius = earth_radius(args.get(4).map_or(Ok("KM"), Value::as_str)?)?;
    let angle = |at: usize| args[at].to_f64().map(f64::to_radians);
    let (from, to, across) = (angle(0)?, angle(2)?, angle(3)? - angle(1)?);
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let share = haversine(to - from) + from.cos() * to.cos() * haversine(across);
    real("geo_distance", args, |_| 2.0 * radius * share.clamp(0.0, 1.0).sqrt().asin())
}

/// Rounds in decimal, so that 2.675 goes up although the nearest float is just under it.
fn round<'a>(args: &mut [Value<'a>], strategy: RoundingStrategy) -> Result<Value<'a>> {
    let places = args.get(1).map_or(Ok(0), places)?;
    let digits = places.unsigned_abs() as u32;
    let number = args[0].take();
    let exact = match number.to_decimal() {
        Some(exact) => exact,
        None if number.to_f64()?.abs() >= 1.0 => return Ok(number),
        // Too small for a decimal to hold every digit. It must not turn into 0 yet.
        None => match (Decimal::from_f64_retain(number.to_f64()?), strategy) {
            (Some(near), _) if !near.is_zero() => near,
            (_, MidpointAwayFromZero | ToZero) => Decimal::ZERO,
            _ => Decimal::new(number.to_f64()?.signum() as i64, Decimal::MAX_SCALE),
        },
    };
    let rounded = if places >= 0 {
        exact.round_dp_with_strategy(digits, strategy)
    } else {
        let unit = 10_i128.pow(digits);
        let whole = exact.mantissa() / 10_i128.pow(exact.scale());
        let half = if strategy == ToZero { 0 } else { unit / 2 };
        let nearest = (whole + whole.signum() * half) / unit * unit;
        Decimal::try_from_i128_with_scale(nearest, 0)
            .ok()
            .context("the rounded number overflows")?
    };
    Ok(match i64::try_from(rounded.mantissa()) {
        Ok(whole) if places <= 0 || matches!(number, Value::Int(_)) => Value::Int(whole),
        _ => Value::Decimal(rounded),
    })
}
