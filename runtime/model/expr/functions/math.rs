//! Functions of numbers.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::RoundingStrategy::{
    MidpointAwayFromZero, ToNegativeInfinity, ToPositiveInfinity, ToZero,
};
use rust_decimal::{Decimal, RoundingStrategy};

use super::builtin::Builtin;
use crate::diagnostic::excerpt;
use crate::expr::Value;
use crate::expr::kinds::{NUMBER, TEXT};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["abs"], &[NUMBER], NUMBER, |args| {
        if args[0].to_f64()? < 0.0 { Value::Int(0).subtract(&args[0]) } else { Ok(args[0].take()) }
    }),
    Builtin::new(&["sign"], &[NUMBER], NUMBER, |args| {
        Ok(Value::Int(match args[0].to_f64()?.partial_cmp(&0.0) {
            Some(Ordering::Less) => -1,
            Some(Ordering::Greater) => 1,
            Some(Ordering::Equal) | None => 0,
        }))
    }),
    Builtin::new(&["round"], &[NUMBER, NUMBER], NUMBER, |args| round(args, MidpointAwayFromZero))
        .last_is_optional(),
    Builtin::new(&["floor"], &[NUMBER], NUMBER, |args| round(args, ToNegativeInfinity)),
    Builtin::new(&["ceil", "ceiling"], &[NUMBER], NUMBER, |args| round(args, ToPositiveInfinity)),
    Builtin::new(&["trunc"], &[NUMBER, NUMBER], NUMBER, |args| round(args, ToZero))
        .last_is_optional(),
    Builtin::new(&["pi"], &[], NUMBER, |_| Ok(Value::Float(std::f64::consts::PI))),
    Builtin::new(&["cbrt"], &[NUMBER], NUMBER, |args| float_fn("cbrt", args, f64::cbrt)),
    Builtin::new(&["sin"], &[NUMBER], NUMBER, |args| float_fn("sin", args, f64::sin)),
    Builtin::new(&["cos"], &[NUMBER], NUMBER, |args| float_fn("cos", args, f64::cos)),
    Builtin::new(&["tan"], &[NUMBER], NUMBER, |args| float_fn("tan", args, f64::tan)),
    Builtin::new(&["asin"], &[NUMBER], NUMBER, |args| float_fn("asin", args, f64::asin)),
    Builtin::new(&["acos"], &[NUMBER], NUMBER, |args| float_fn("acos", args, f64::acos)),
    Builtin::new(&["atan"], &[NUMBER], NUMBER, |args| float_fn("atan", args, f64::atan)),
    Builtin::new(&["degrees"], &[NUMBER], NUMBER, |args| {
        float_fn("degrees", args, f64::to_degrees)
    }),
    Builtin::new(&["radians"], &[NUMBER], NUMBER, |args| {
        float_fn("radians", args, f64::to_radians)
    }),
    Builtin::new(&["atan2"], &[NUMBER, NUMBER], NUMBER, |args| {
        let x = args[1].to_f64()?;
        float_fn("atan2", args, |y| y.atan2(x))
    }),
    Builtin::new(&["geo_distance"], &[NUMBER, NUMBER, NUMBER, NUMBER, TEXT], NUMBER, geo_distance)
        .last_is_optional(),
    Builtin::new(&["sqrt"], &[NUMBER], NUMBER, |args| float_fn("sqrt", args, f64::sqrt)),
    Builtin::new(&["exp"], &[NUMBER], NUMBER, |args| float_fn("exp", args, f64::exp)),
    Builtin::new(&["ln"], &[NUMBER], NUMBER, |args| float_fn("ln", args, f64::ln)),
    Builtin::new(&["log10"], &[NUMBER], NUMBER, |args| float_fn("log10", args, f64::log10)),
    Builtin::new(&["power", "pow"], &[NUMBER, NUMBER], NUMBER, |args| {
        let exponent = args[1].to_f64()?;
        float_fn("power", args, |base| base.powf(exponent))
    }),
];

/// Applies `function` to the first argument as a float. Fails if the result is not finite.
fn float_fn(name: &str, args: &[Value], function: impl Fn(f64) -> f64) -> Result<Value<'static>> {
    let result = function(args[0].to_f64()?);
    ensure!(
        result.is_finite(),
        "{name}({}) is not a finite number; guard it with CASE",
        args.iter().map(Value::to_json).collect::<Vec<_>>().join(", ")
    );
    Ok(Value::Float(result))
}

/// The radius of the Earth in `unit`, which is the last argument of `geo_distance`.
pub fn earth_radius(unit: &str) -> Result<f64> {
    Ok(match &*unit.to_ascii_uppercase() {
        "KM" | "KILOMETER" | "KILOMETERS" | "KILOMETRE" | "KILOMETRES" => 6371.0,
        "MI" | "MILE" | "MILES" => 3959.0,
        _ => bail!("{} is not a unit of `geo_distance`; write 'KM' or 'MI'", excerpt(unit)),
    })
}

/// Reads the number of decimal places that `round` or `trunc` keeps. A negative number rounds before the
/// point.
pub fn decimal_places(number: &Value) -> Result<i64> {
    let places = number.to_i64()?;
    let most = i64::from(Decimal::MAX_SCALE);
    ensure!((-most..=most).contains(&places), "`round` takes from -{most} to {most} places");
    Ok(places)
}

/// The great-circle distance from one latitude and longitude to another, by the haversine formula.
fn geo_distance<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let radius = earth_radius(args.get(4).map_or(Ok("KM"), Value::as_str)?)?;
    let angle = |at: usize| args[at].to_f64().map(f64::to_radians);
    let from_latitude = angle(0)?;
    let to_latitude = angle(2)?;
    let longitude_change = angle(3)? - angle(1)?;
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let central = haversine(to_latitude - from_latitude)
        + from_latitude.cos() * to_latitude.cos() * haversine(longitude_change);
    float_fn("geo_distance", args, |_| 2.0 * radius * central.clamp(0.0, 1.0).sqrt().asin())
}

/// Rounds in decimal, so that 2.675 goes up although the nearest float is just under it.
fn round<'a>(args: &mut [Value<'a>], strategy: RoundingStrategy) -> Result<Value<'a>> {
    let places = args.get(1).map_or(Ok(0), decimal_places)?;
    let digits = places.unsigned_abs() as u32;
    let number = args[0].take();
    let exact = match number.to_decimal() {
        Some(exact) => exact,
        // A float that is too large for a decimal has no fraction.
        None if number.to_f64()?.abs() >= 1.0 => return Ok(number),
        // The float is too small for a decimal to hold every digit. It must not become 0 before it is
        // rounded, or `ceil` and `floor` would lose its sign.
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
        let integer = exact.mantissa() / 10_i128.pow(exact.scale());
        let half = if strategy == ToZero { 0 } else { unit / 2 };
        let nearest = (integer + integer.signum() * half) / unit * unit;
        Decimal::try_from_i128_with_scale(nearest, 0)
            .ok()
            .context("the rounded number overflows")?
    };
    Ok(match i64::try_from(rounded.mantissa()) {
        Ok(integer) if places <= 0 || matches!(number, Value::Int(_)) => Value::Int(integer),
        _ => Value::Decimal(rounded),
    })
}
