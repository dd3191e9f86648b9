//! SQL's types.
//!
//! `parse` reads a [`Type`] from SQL, `cast` converts a value to one, and `combine` says how types go together.
//! `format` says whether a stream's values have fields at all. `samples` makes random types and values for tests.

mod cast;
mod combine;
mod format;
mod parse;
#[cfg(any(test, feature = "testing"))]
pub mod samples;
#[cfg(test)]
mod tests;

use std::fmt;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::identifier::FieldName;

pub use cast::{
    CastMode, Caster, PLAUSIBLE_MILLIS, to_days, to_instant, to_plausible_instant, to_time_of_day,
};
pub use combine::Digits;
pub use format::Format;

/// How deep a type may nest.
const MAX_DEPTH: usize = 16;

/// How many types one type may be made of, counting itself.
const MAX_PARTS: usize = 2000;

/// The most digits that a `DECIMAL` may have.
pub const MAX_PRECISION: u32 = 64;

/// The type of a column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Type {
    /// Any value, as JSON has them. It is the type of a field that holds its own type again.
    Any,
    Boolean,
    Int,
    BigInt,
    Double,
    /// An exact number, with its precision and scale.
    Decimal(u32, u32),
    Text,
    /// Spelled as a string of base64.
    Bytes,
    /// An instant, with so many digits of a second. Spelled as epoch milliseconds, with any finer digits as a
    /// fraction.
    Timestamp(u8),
    /// A time of day, with so many digits of a second. Spelled as milliseconds since midnight, likewise.
    Time(u8),
    /// Spelled as days since 1970.
    Date,
    Array(Box<Type>),
    /// A map from text to values of this type.
    Map(Box<Type>),
    Struct(Columns),
}

/// The names and types of a row's columns, or of a struct's fields.
pub type Columns = Vec<(String, Type)>;

impl Type {
    pub const TIMESTAMP: Self = Self::Timestamp(3);
    pub const TIME: Self = Self::Time(3);

    /// A struct of these fields. SQL has no empty struct, so that is `ANY`.
    pub fn of_fields(fields: Columns) -> Self {
        if fields.is_empty() { Self::Any } else { Self::Struct(fields) }
    }

    pub fn is_temporal(&self) -> bool {
        matches!(self, Self::Date | Self::Time(_) | Self::Timestamp(_))
    }

    pub fn is_composite(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(_) | Self::Struct(_))
    }

    /// Refuses a type that nests too deep or has too many parts.
    pub fn checked(self) -> Result<Self> {
        self.count_parts(1, &mut 0)?;
        Ok(self)
    }

    fn count_parts(&self, depth: usize, parts: &mut usize) -> Result<()> {
        count_part(depth, parts)?;
        match self {
            Self::Array(item) | Self::Map(item) => item.count_parts(depth + 1, parts),
            Self::Struct(fields) => {
                fields.iter().try_for_each(|(_, kind)| kind.count_parts(depth + 1, parts))
            }
            _ => Ok(()),
        }
    }
}

/// Counts one more part of a type that is being built, and refuses the type once it is past a limit.
pub fn count_part(depth: usize, parts: &mut usize) -> Result<()> {
    *parts += 1;
    ensure!(depth <= MAX_DEPTH, "the type nests deeper than the limit of {MAX_DEPTH} levels");
    ensure!(*parts <= MAX_PARTS, "the type has more than the limit of {MAX_PARTS} parts");
    Ok(())
}

/// Displays a name as it must be typed in a SQL statement, which folds unquoted names to upper case.
pub struct SqlName<'a>(pub &'a str);

impl fmt::Display for SqlName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.to_uppercase() == self.0 {
            FieldName(self.0).fmt(f)
        } else {
            write!(f, "\"{}\"", self.0.replace('"', "\"\""))
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int => "INTEGER",
            Self::BigInt => "BIGINT",
            Self::Double => "DOUBLE",
            Self::Decimal(precision, scale) => return write!(f, "DECIMAL({precision}, {scale})"),
            Self::Text => "VARCHAR",
            Self::Bytes => "BYTES",
            Self::Any => "ANY",
            Self::Timestamp(3) => "TIMESTAMP",
            Self::Timestamp(digits) => return write!(f, "TIMESTAMP({digits})"),
            Self::Time(3) => "TIME",
            Self::Time(digits) => return write!(f, "TIME({digits})"),
            Self::Date => "DATE",
            Self::Array(item) => return write!(f, "ARRAY<{item}>"),
            Self::Map(item) => return write!(f, "MAP<VARCHAR, {item}>"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|(name, kind)| format!("{} {kind}", SqlName(name)));
                return write!(f, "STRUCT<{}>", Vec::from_iter(fields).join(", "));
            }
        })
    }
}

impl From<Type> for String {
    fn from(kind: Type) -> Self {
        kind.to_string()
    }
}

impl TryFrom<String> for Type {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
