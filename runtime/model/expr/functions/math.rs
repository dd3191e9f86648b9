//! Functions of numbers.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};

use super::builtin::Builtin;
use super::parameters::{NUMBER, Parameter, TEXT};
use super::returns;
use crate::diagnostic::excerpt;
use crate::value::RoundingMode::{self, Ceiling, Down, Floor, HalfUp};
use crate::value::{Arithmetic, Value};

/// The most places that a number can be rounded to, on either side of the point.
const MAX_PLACES: i64 = crate::types::MAX_PRECISION as i64;

const PLACES: Parameter = NUMBER.checked_by(|value| decimal_places(value).map(drop));
const DISTANCE_UNIT: Parameter = TEXT.checked_by(|unit| earth_radius(unit.as_str()?).map(drop));

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["abs"], &[NUMBER], returns::SAME_NUMBER, |args| {
        if sign(&args[0]).is_lt() { Value::Int(0).subtract(&args[0]) } else { Ok(args[0].take()) }
    }),
    Builtin::new(&["sign"], &[NUMBER], returns::INT, |args| Ok(Value::Int(sign(&args[0]) as i64))),
    Builtin::new(&["divide"], &[NUMBER, NUMBER, PLACES], returns::UNTYPED_NUMBER, divide),
    Builtin::new(&["round"], &[NUMBER, PLACES], returns::ROUNDED, |args| round(args, HalfUp))
        .last_is_optional(),
    Builtin::new(&["floor"], &[NUMBER], returns::SAME_NUMBER, |args| round(args, Floor)),
    Builtin::new(&["ceil", "ceiling"], &[NUMBER], returns::SAME_NUMBER, |args| {
        round(args, Ceiling)
    }),
    Builtin::new(&["trunc"], &[NUMBER, PLACES], returns::ROUNDED, |args| round(args, Down))
        .last_is_optional(),
    Builtin::new(&["pi"], &[], returns::DOUBLE, |_| Ok(Value::Float(std::f64::consts::PI))),
    Builtin::new(&["cbrt"], &[NUMBER], returns::DOUBLE, |args| float_fn("cbrt", args, f64::cbrt)),
    Builtin::new(&["sin"], &[NUMBER], returns::DOUBLE, |args| float_fn("sin", args, f64::sin)),
    Builtin::new(&["cos"], &[NUMBER], returns::DOUBLE, |args| float_fn("cos", args, f64::cos)),
    Builtin::new(&["tan"], &[NUMBER], returns::DOUBLE, |args| float_fn("tan", args, f64::tan)),
    Builtin::new(&["asin"], &[NUMBER], returns::DOUBLE, |args| float_fn("asin", args, f64::asin)),
    Builtin::new(&["acos"], &[NUMBER], returns::DOUBLE, |args| float_fn("acos", args, f64::acos)),
    Builtin::new(&["atan"], &[NUMBER], returns::DOUBLE, |args| float_fn("atan", args, f64::atan)),
    Builtin::new(&["degrees"], &[NUMBER], returns::DOUBLE, |args| {
        float_fn("degrees", args, f64::to_degrees)
    }),
    Builtin::new(&["radians"], &[NUMBER], returns::DOUBLE, |args| {
        float_fn("radians", args, f64::to_radians)
    }),
    Builtin::new(&["atan2"], &[NUMBER, NUMBER], returns::DOUBLE, |args| {
        let x = args[1].to_f64()?;
        float_fn("atan2", args, |y| y.atan2(x))
    }),
    Builtin::new(
        &["geo_distance"],
        &[NUMBER, NUMBER, NUMBER, NUMBER, DISTANCE_UNIT],
        returns::DOUBLE,
        geo_distance,
    )
    .last_is_optional(),
    Builtin::new(&["sqrt"], &[NUMBER], returns::DOUBLE, |args| float_fn("sqrt", args, f64::sqrt)),
    Builtin::new(&["exp"], &[NUMBER], returns::DOUBLE, |args| float_fn("exp", args, f64::exp)),
    Builtin::new(&["ln"], &[NUMBER], returns::DOUBLE, |args| float_fn("ln", args, f64::ln)),
    Builtin::new(&["log10"], &[NUMBER], returns::DOUBLE, |args| {
        float_fn("log10", args, f64::log10)
    }),
    Builtin::new(&["power", "pow"], &[NUMBER, NUMBER], returns::DOUBLE, |args| {
        let exponent = args[1].to_f64()?;
        float_fn("power", args, |base| base.powf(exponent))
    }),
];

fn sign(number: &Value) -> Ordering {
    number.order(&Value::Int(0)).unwrap_or(Ordering::Equal)
}

/// The exact quotient, rounded to a number of places.
fn divide<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let places = decimal_places(&args[2])?
        .try_into()
        .ok()
        .context("`divide` takes no negative number of places")?;
    let quotient = args[0].finite_decimal()?.divide(&*args[1].finite_decimal()?, places);
    quotient
        .map(Value::Decimal)
        .ok_or_else(|| Arithmetic::Divide.arithmetic_error(&args[0], &args[1]))
}

/// Applies `function` to the first argument as a float. Fails if that is finite, and the result is not.
fn float_fn(name: &str, args: &[Value], function: impl Fn(f64) -> f64) -> Result<Value<'static>> {
    let number = args[0].to_f64()?;
    let result = function(number);
    ensure!(
        result.is_finite() || !number.is_finite(),
        "{name}({}) is not a finite number; guard it with CASE",
        args.iter().map(Value::to_json).collect::<Vec<_>>().join(", ")
    );
    Ok(Value::Float(result + 0.0))
}

/// The radius of the Earth in `unit`, which is the last argument of `geo_distance`.
fn earth_radius(unit: &str) -> Result<f64> {
    Ok(match &*unit.to_ascii_uppercase() {
        "KM" | "KILOMETER" | "KILOMETERS" | "KILOMETRE" | "KILOMETRES" => 6371.0,
        "MI" | "MILE" | "MILES" => 3959.0,
        _ => bail!("{} is not a unit of `geo_distance`; write 'KM' or 'MI'", excerpt(unit)),
    })
}

/// Reads the number of decimal places that `round` or `trunc` keeps. A negative number rounds before the
/// point.
fn decimal_places(number: &Value) -> Result<i64> {
    let places = number.to_i64()?;
    ensure!(
        (-MAX_PLACES..=MAX_PLACES).contains(&places),
        "a number is rounded to from -{MAX_PLACES} to {MAX_PLACES} places"
    );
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
fn round<'a>(args: &mut [Value<'a>], mode: RoundingMode) -> Result<Value<'a>> {
    /// A float of this size has no fraction, and is too large to be worth spelling out.
    const HUGE: f64 = 1e28;

    let places = args.get(1).map_or(Ok(0), decimal_places)?;
    let number = args[0].take();
    if matches!(number, Value::Float(float) if float.is_nan() || float.abs() >= HUGE) {
        return Ok(number);
    }
    let exact = number.finite_decimal()?;
    // Rounding adds no zeros.
    let rounded = exact
        .round(places.min(exact.scale().into()), mode)
        .context("the rounded number overflows")?;
    Ok(match rounded.to_i128() {
        Some(integer) if places <= 0 || matches!(number, Value::Int(_)) => Value::integer(integer),
        _ => Value::Decimal(rounded),
    })
}
