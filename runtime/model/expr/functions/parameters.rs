//! What a built-in function takes for an argument. A subject's own file has those that only it uses.

use anyhow::Result;

use crate::expr::kinds::{self, Kinds};
use crate::value::Value;

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub kinds: Kinds,
    /// Converts a constant argument as the function would, so that a mistake is found before any record is read.
    pub(super) check: fn(&Value) -> Result<()>,
    /// Whether the argument is a unit of time, which may be written as a bare word.
    pub is_unit: bool,
    /// Whether the function reads the argument's characters. In SQL, such an argument cannot be `BYTES`.
    pub reads_text: bool,
}

impl Parameter {
    const fn of(kinds: Kinds) -> Self {
        Self { kinds, check: |_| Ok(()), is_unit: false, reads_text: false }
    }

    pub(super) const fn checked_by(self, check: fn(&Value) -> Result<()>) -> Self {
        Self { check, ..self }
    }
}

pub const ANY: Parameter = Parameter::of(kinds::ANY);
pub const NUMBER: Parameter = Parameter::of(kinds::NUMBER);
pub const INTEGER: Parameter = NUMBER.checked_by(|value| value.to_i64().map(drop));
pub const TEXT: Parameter = Parameter { reads_text: true, ..Parameter::of(kinds::TEXT) };

/// Any value, which is taken as `CAST(… AS VARCHAR)` spells it.
pub const AS_TEXT: Parameter = Parameter { reads_text: true, ..ANY };

/// An array or an object.
pub const JSON: Parameter = Parameter::of(kinds::JSON);

/// A time, epoch milliseconds, or a date-time in text.
pub const TIME: Parameter =
    Parameter::of(kinds::TIME_LIKE).checked_by(|value| value.to_time().map(drop));

pub const UNIT: Parameter = Parameter { is_unit: true, ..TEXT };
