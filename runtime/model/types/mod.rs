//! SQL's types, and the one JSON spelling that a value of each has inside an application.

pub mod decimal;
mod fit;
mod format;
pub mod moment;
mod parse;
#[cfg(any(test, feature = "testing"))]
pub mod samples;
#[cfg(test)]
mod tests;

pub use format::Format;

use std::fmt;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

pub use fit::{fit_columns, whole};

const MAX_DEPTH: usize = 16;
const MAX_PARTS: usize = 2000;
pub const MAX_PRECISION: u32 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Type {
    Boolean,
    Int,
    BigInt,
    Double,
    /// With its precision and scale.
    Decimal(u32, u32),
    Text,
    /// Base64.
    Bytes,
    /// Epoch milliseconds.
    Timestamp,
    /// Days since 1970.
    Date,
    Array(Box<Type>),
    /// Its keys are text.
    Map(Box<Type>),
    Struct(Columns),
}

pub type Columns = Vec<(String, Type)>;

impl Type {
    pub fn is_composite(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(_) | Self::Struct(_))
    }

    /// Refuses one that is past the limits.
    pub fn checked(self) -> Result<Self> {
        self.count(1, &mut 0).map(|()| self)
    }

    fn count(&self, depth: usize, parts: &mut usize) -> Result<()> {
        check_room(depth, parts)?;
        match self {
            Self::Array(item) | Self::Map(item) => item.count(depth + 1, parts),
            Self::Struct(fields) => fields.iter().try_for_each(|it| it.1.count(depth + 1, parts)),
            _ => Ok(()),
        }
    }
}

/// Counts one more part of a type that is being built.
pub fn check_room(depth: usize, parts: &mut usize) -> Result<()> {
    *parts += 1;
    ensure!(depth <= MAX_DEPTH, "the type nests deeper than the limit of {MAX_DEPTH} levels");
    ensure!(*parts <= MAX_PARTS, "the type has more than the limit of {MAX_PARTS} parts");
    Ok(())
}

/// Shows a name as SQL, which folds case, needs it typed.
pub struct SqlName<'a>(pub &'a str);

impl fmt::Display for SqlName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.to_uppercase() == self.0 {
            true => crate::fields::Name(self.0).fmt(f),
            false => write!(f, "\"{}\"", self.0.replace('"', "\"\"")),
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
            Self::Timestamp => "TIMESTAMP",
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
