//! Converts a value to one of the plain types that Avro, Protobuf and Java's serializers have. Each function
//! returns `None` if the value is of another type altogether.

use crate::types::{CastMode, Type};
use crate::value::{Decimal, Value};

#[inline]
pub fn to_bool(value: &Value) -> Option<bool> {
    Type::Boolean.cast(value.borrowed(), CastMode::Write).ok()?.truth().ok()?
}

#[inline]
pub fn to_f64(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number),
        _ => Type::Double.cast(value.borrowed(), CastMode::Write).ok()?.to_f64().ok(),
    }
}

/// A finite number that is too large for 32 bits does not fit.
pub fn to_f32(value: &Value) -> Option<f32> {
    let wide = to_f64(value)?;
    Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
}

/// The number with its own scale.
pub fn to_decimal(value: &Value) -> Option<Decimal> {
    match value.borrowed().scalar().ok()? {
        Value::Text(text) => Decimal::parse(text.trim()),
        other => other.to_decimal().map(std::borrow::Cow::into_owned),
    }
}
