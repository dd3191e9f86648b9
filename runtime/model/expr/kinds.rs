//! Sets of types: those that an expression may return, or that an operation accepts. Null is in every set.

use std::fmt;

use crate::types::Type;
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kinds(u8);

pub const BOOL: Kinds = Kinds(1);
pub const NUMBER: Kinds = Kinds(2);
pub const TIME: Kinds = Kinds(4);
pub const TEXT: Kinds = Kinds(8);
pub const JSON: Kinds = Kinds(16);
pub const ANY: Kinds = Kinds(31);

/// The kinds that can be converted to a time.
pub const TIME_LIKE: Kinds = TIME.or(NUMBER).or(TEXT);

impl Kinds {
    /// The kind of a type's values, as expressions compute with them.
    pub fn of_type(kind: &Type) -> Self {
        match kind {
            Type::Any => ANY,
            Type::Boolean => BOOL,
            Type::Int | Type::BigInt | Type::Double | Type::Decimal(..) | Type::Time(_) => NUMBER,
            Type::Text | Type::Bytes => TEXT,
            Type::Timestamp(_) | Type::Date => TIME,
            Type::Array(_) | Type::Map(_) | Type::Struct(_) => JSON,
        }
    }

    /// The kind of a plain value.
    #[inline]
    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => ANY,
            Value::Bool(_) => BOOL,
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) => NUMBER,
            Value::Timestamp(_) => TIME,
            Value::Text(_) => TEXT,
            _ => JSON,
        }
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether a value of these kinds may be comparable with a value of the `other` kinds.
    pub fn compares_with(self, other: Self) -> bool {
        let as_times = |a: Self, b: Self| a.intersects(TIME) && b.intersects(TIME_LIKE);
        self.intersects(other) || as_times(self, other) || as_times(other, self)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (BOOL, "true or false"),
            (NUMBER, "a number"),
            (TIME, "a time"),
            (TEXT, "text"),
            (JSON, "an array or object"),
        ];
        let names: Vec<_> =
            all.iter().filter(|(kind, _)| self.intersects(*kind)).map(|(_, name)| *name).collect();
        f.write_str(&names.join(" or "))
    }
}
