//! The values that expressions compute, and their JSON.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io::Write as _;

use anyhow::{Context, Error, Result, anyhow, bail};
use jiff::Timestamp;
use rust_decimal::Decimal;

use super::kinds::{self, Kinds};
use super::{json, number};
use crate::diagnostic::excerpt;
use crate::record::time::Millis;

/// The result of an expression. A `Float` is always finite.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Decimal),
    Float(f64),
    Time(Millis),
    Text(Cow<'a, str>),
    /// An array or an object.
    Json(Cow<'a, str>),
}

impl<'a> Value<'a> {
    /// Validates and reads one JSON value.
    #[inline]
    pub fn from_json(text: &'a str) -> Result<Self> {
        Self::from_checked(json::check(text)?)
    }

    /// Reads JSON that is known to be valid, with no space around it.
    #[inline]
    pub(super) fn from_checked(text: &'a str) -> Result<Self> {
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'"') => Self::Text(crate::json::text(text)?),
            Some(b'[' | b'{') => Self::Json(text.into()),
            _ => number::parse(text)?,
        })
    }

    /// Appends the value as JSON. A time is epoch milliseconds.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(truth) => json::write(truth, out),
            Self::Int(number) | Self::Time(number) => json::write(number, out),
            Self::Decimal(number) => {
                // A decimal can be a negative zero. Writing to a vector cannot fail.
                let _ = write!(out, "{}", if number.is_zero() { number.abs() } else { *number });
            }
            // Adding zero turns a negative zero into a positive one.
            Self::Float(number) => json::write(&(number + 0.0), out),
            Self::Text(text) => json::write(text, out),
            Self::Json(text) => out.extend_from_slice(text.as_bytes()),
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
            Self::Time(time) => Value::Time(time),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(text) => Value::Json(text.into_owned().into()),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Returns a copy that borrows any text, and so does not allocate.
    pub(super) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Json(text) => Value::Json(Cow::Borrowed(text)),
            plain => plain.clone(),
        }
    }

    /// Moves the value out, and leaves null in its place.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Null)
    }

    pub(super) fn kinds(&self) -> Kinds {
        match self {
            Self::Null => kinds::ANY,
            Self::Bool(_) => kinds::BOOL,
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) => kinds::NUMBER,
            Self::Time(_) => kinds::TIME,
            Self::Text(_) => kinds::TEXT,
            Self::Json(_) => kinds::JSON,
        }
    }

    /// Reads the value as a condition. `None` is SQL's unknown.
    #[inline]
    pub(super) fn truth(&self) -> Result<Option<bool>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(*truth)),
            _ => bail!("{} is not true or false; compare it with something", self.describe()),
        }
    }

    pub(super) fn as_str(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(self.type_error("text", "VARCHAR")),
        }
    }

    /// The value as `CAST(… AS VARCHAR)` spells it.
    pub(super) fn into_text(self) -> Result<Cow<'a, str>> {
        Ok(match self {
            Self::Text(text) | Self::Json(text) => text,
            Self::Time(time) => timestamp(time)?.to_string().into(),
            _ => self.to_json().into(),
        })
    }

    pub(super) fn to_json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        json::into_string(out)
    }

    /// Orders two values, or gives `None` if either is null.
    pub(super) fn compare(&self, other: &Value) -> Result<Option<Ordering>> {
        use Value::{Bool, Decimal, Float, Int, Json, Null, Text, Time};
        Ok(Some(match (self, other) {
            (Int(a) | Time(a), Int(b) | Time(b)) => a.cmp(b),
            (Text(a), Text(b)) => a.cmp(b),
            (Null, _) | (_, Null) => return Ok(None),
            (Bool(a), Bool(b)) => a.cmp(b),
            (Time(_), Text(_)) | (Text(_), Time(_)) => self.to_time()?.cmp(&other.to_time()?),
            (Json(a), Json(b)) => json::compacted(a).cmp(json::compacted(b)),
            (
                Int(_) | Time(_) | Decimal(_) | Float(_),
                Int(_) | Time(_) | Decimal(_) | Float(_),
            ) => number::compare(self, other)?,
            _ => bail!(
                "{} cannot be compared with {}; CAST one to the type of the other",
                self.describe(),
                other.describe()
            ),
        }))
    }

    /// Describes the value and its type for an error message.
    pub(super) fn describe(&self) -> String {
        let kind = match self {
            Self::Null | Self::Bool(_) => return self.to_json(),
            Self::Text(text) => return format!("the text {}", excerpt(text)),
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) => "number",
            Self::Time(_) => "time",
            Self::Json(text) if text.starts_with('[') => "array",
            Self::Json(_) => "object",
        };
        format!("the {kind} {}", excerpt(&self.to_json()))
    }

    /// The error for a value that is not `wanted`, with advice to cast it to `sql_type`.
    #[cold]
    pub(super) fn type_error(&self, wanted: &str, sql_type: &str) -> Error {
        anyhow!("{} is not {wanted}; convert it with CAST(… AS {sql_type})", self.describe())
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

/// Converts epoch milliseconds to the calendar library's type, which covers the years -9999 to 9999.
pub fn timestamp(time: Millis) -> Result<Timestamp> {
    Timestamp::from_millisecond(time).ok().with_context(|| {
        format!("{time} is outside the years -9999 to 9999 as epoch milliseconds; check its unit")
    })
}

/// Makes a time value, or fails if the time is outside the range of [`timestamp`].
pub fn checked_time(time: Millis) -> Result<Value<'static>> {
    timestamp(time)?;
    Ok(Value::Time(time))
}
