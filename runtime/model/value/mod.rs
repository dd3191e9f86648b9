//! The values of every format and every expression.
//!
//! A codec reads a topic's bytes into a [`Value`], and writes one back. Between operators, and in state, a value
//! is [`Encoded`]: as JSON text if it came with no schema, and otherwise as a binary row, which keeps its types.
//!
//! - `decimal` and `time` define exact numbers, and dates and times. `number` has arithmetic and comparison.
//! - `json` and `row` are the two encodings, and `encoded` reads either without taking all of it apart.
//! - `key` spells a record's key, and `sort_key` makes bytes that sort as values do.
//! - `names` matches the members of an object to columns or to a schema's fields. `budget` bounds the work.

mod budget;
mod decimal;
mod encoded;
mod json;
pub mod key;
mod names;
mod number;
pub mod row;
mod sort_key;
#[cfg(test)]
mod tests;
pub mod time;

use std::borrow::Cow;
use std::cmp::Ordering;

use anyhow::{Error, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::diagnostic::excerpt;

pub use budget::Budget;
pub use decimal::{Decimal, MAX_DIGITS, RoundingMode};
pub use encoded::{
    Encoded, MemberName, ObjectBuilder, Position, as_json, has_schema_id, has_unchanged,
};
pub use names::{NameMatcher, eq_ignoring_case, match_names, match_names_strictly};
pub use number::{Arithmetic, parse as parse_number};
pub use time::{Temporal, TemporalKind, Timestamp};

/// An object's names and values, in order.
pub type Members<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

/// A value, which borrows from its record or its schema where it can.
///
/// Expressions compute with the variants up to `Json`. [`Value::plain`] converts the others to those.
#[derive(Clone, Debug, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Decimal),
    Float(f64),
    Timestamp(Timestamp),
    Text(Cow<'a, str>),
    /// Valid JSON that has not been taken apart. In an expression, it is an array or an object.
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Temporal(Temporal),
    Array(Vec<Value<'a>>),
    Object(Members<'a>),
    /// An object whose order means nothing. JSON has its members sorted, so that equal maps are spelled alike.
    Map(Members<'a>),
    /// The name of a union's branch, and its value. JSON has the value alone.
    Union(Box<(Cow<'a, str>, Value<'a>)>),
    /// A column that a change event has left out, because it is as it was in the row before.
    Unchanged,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn is_null(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Json(text) => text == "null",
            _ => false,
        }
    }

    /// Moves the value out, and leaves null in its place.
    #[inline]
    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    /// Converts the value to one that expressions compute with, which is what its JSON would be read as.
    #[inline]
    pub fn plain(self) -> Result<Self> {
        Ok(match self.scalar()? {
            Self::Bytes(bytes) => Self::Text(BASE64_STANDARD.encode(bytes).into()),
            Self::Temporal(time) if time.is_number => Self::integer(time.count()),
            Self::Temporal(time) => Self::Text(time.to_string().into()),
            whole @ (Self::Array(_) | Self::Object(_) | Self::Map(_)) => {
                Self::Json(whole.to_json().into())
            }
            Self::Unchanged => bail!("the change event lacks this value, since it did not change"),
            other => other,
        })
    }

    /// Takes the value out of any union, and reads it if it is JSON for other than an array or an object.
    #[inline]
    pub fn scalar(self) -> Result<Self> {
        match self {
            Self::Json(Cow::Borrowed(text)) => Self::from_checked(text),
            Self::Json(text) if !text.starts_with(['[', '{']) => {
                Ok(Value::from_checked(&text)?.into_owned())
            }
            Self::Union(branch) => branch.1.scalar(),
            other => Ok(other),
        }
    }

    /// An integer of any size.
    #[inline]
    pub fn integer(number: i128) -> Self {
        number.try_into().map_or_else(|_| Self::Decimal(Decimal::new(number, 0)), Self::Int)
    }

    /// A 32-bit float, as the 64-bit float that has the same shortest spelling. So 0.1 stays 0.1.
    pub fn from_f32(number: f32) -> Self {
        let spelled = number.to_string().parse::<f64>().ok().filter(|&wide| wide as f32 == number);
        Self::Float(spelled.unwrap_or(number.into()))
    }

    pub fn is_object(&self) -> bool {
        match self {
            Self::Object(_) | Self::Map(_) => true,
            Self::Json(text) => text.starts_with('{'),
            Self::Union(branch) => branch.1.is_object(),
            _ => false,
        }
    }

    pub fn is_array(&self) -> bool {
        match self {
            Self::Array(_) => true,
            Self::Json(text) => text.starts_with('['),
            Self::Union(branch) => branch.1.is_array(),
            _ => false,
        }
    }

    /// Takes an object apart, by one level.
    #[inline]
    pub fn into_members(self) -> Result<Members<'a>> {
        match self {
            Self::Object(members) | Self::Map(members) => Ok(members),
            Self::Json(Cow::Borrowed(text)) => json::members(text),
            Self::Json(text) => json::members(&text).map(owned_members),
            Self::Union(branch) => branch.1.into_members(),
            _ => bail!("{} is not an object", self.excerpt()),
        }
    }

    /// Takes an array apart, by one level.
    pub fn into_elements(self) -> Result<Vec<Self>> {
        match self {
            Self::Array(elements) => Ok(elements),
            Self::Json(Cow::Borrowed(text)) => json::elements(text),
            Self::Json(text) => {
                Ok(json::elements(&text)?.into_iter().map(Value::into_owned).collect())
            }
            Self::Union(branch) => branch.1.into_elements(),
            _ => bail!("{} is not an array", self.excerpt()),
        }
    }

    /// The value as text: a string's contents, or else its JSON.
    #[inline]
    pub fn into_spelling(self) -> Result<Cow<'a, str>> {
        Ok(match self {
            Self::Text(text) => text,
            Self::Json(Cow::Borrowed(text)) => crate::json::text(text)?,
            other => crate::json::text(&other.to_json())?.into_owned().into(),
        })
    }

    /// The value as `CAST(… AS VARCHAR)` spells it.
    #[inline]
    pub fn into_text(self) -> Result<Cow<'a, str>> {
        match self {
            Self::Timestamp(time) => Ok(time.to_string().into()),
            other => other.into_spelling(),
        }
    }

    /// The bytes themselves, or those that text holds in base64.
    pub fn into_bytes(self) -> Result<Cow<'a, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            other => match BASE64_STANDARD.decode(&*other.borrowed().into_spelling()?) {
                Ok(bytes) => Ok(bytes.into()),
                Err(_) => bail!("{} is not base64", other.excerpt()),
            },
        }
    }

    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Int(number) => Value::Int(number),
            Self::Decimal(number) => Value::Decimal(number),
            Self::Float(number) => Value::Float(number),
            Self::Timestamp(time) => Value::Timestamp(time),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(text) => Value::Json(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Temporal(time) => Value::Temporal(time),
            Self::Array(elements) => {
                Value::Array(elements.into_iter().map(Self::into_owned).collect())
            }
            Self::Object(members) => Value::Object(owned_members(members)),
            Self::Map(members) => Value::Map(owned_members(members)),
            Self::Union(branch) => {
                let (name, value) = *branch;
                Value::Union(Box::new((name.into_owned().into(), value.into_owned())))
            }
            Self::Unchanged => Value::Unchanged,
        }
    }

    /// Returns a copy that borrows any text.
    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Json(text) => Value::Json(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    /// Reads the value as a condition. `None` is SQL's unknown.
    #[inline]
    pub fn truth(&self) -> Result<Option<bool>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(*truth)),
            _ => bail!("{} is not true or false; compare it with something", self.describe()),
        }
    }

    #[inline]
    pub fn as_str(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(self.type_error("text", "VARCHAR")),
        }
    }

    /// Orders two plain values of like types. Returns `None` for any others, null included.
    #[inline]
    pub fn order(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Value::Int(b)) => Some(a.cmp(b)),
            (Self::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            (Self::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
            (Self::Json(a), Value::Json(b)) => {
                Some(crate::json::compacted(a).cmp(crate::json::compacted(b)))
            }
            _ => number::compare(self, other),
        }
    }

    /// About how many bytes the value takes, however it is encoded.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) | Self::Json(text) => text.len() + 1,
            Self::Bytes(bytes) => bytes.len() + 1,
            Self::Array(elements) => 1 + elements.iter().map(Self::size).sum::<usize>(),
            Self::Object(members) | Self::Map(members) => {
                1 + members.iter().map(|(name, value)| name.len() + value.size()).sum::<usize>()
            }
            Self::Union(branch) => branch.1.size(),
            _ => 1,
        }
    }

    /// The start of the value's JSON, for an error message.
    #[cold]
    pub fn excerpt(&self) -> String {
        excerpt(&self.to_json())
    }

    /// Describes a plain value and its type for an error message.
    pub fn describe(&self) -> String {
        let kind = match self {
            Self::Text(text) => return format!("the text {}", excerpt(text)),
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) => "number",
            Self::Timestamp(_) => "time",
            _ if self.is_array() => "array",
            _ if self.is_object() => "object",
            _ => return self.to_json(),
        };
        format!("the {kind} {}", self.excerpt())
    }

    /// The error for a value that is not `wanted`, with advice to cast it to `sql_type`.
    #[cold]
    pub fn type_error(&self, wanted: &str, sql_type: &str) -> Error {
        anyhow!("{} is not {wanted}; convert it with CAST(… AS {sql_type})", self.describe())
    }
}

fn owned_members(members: Members<'_>) -> Members<'static> {
    members
        .into_iter()
        .map(|(name, value)| (name.into_owned().into(), value.into_owned()))
        .collect()
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}
