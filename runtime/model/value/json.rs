//! Values from JSON text, and to it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::{Members, Value, number};
use crate::diagnostic::excerpt;
use crate::json;

/// Enough room for the members of most objects.
const USUAL_MEMBERS: usize = 16;

impl<'a> Value<'a> {
    /// Validates and reads one JSON value.
    #[inline]
    pub fn from_json(text: &'a str) -> Result<Self> {
        Self::from_checked(json::check(text)?)
    }

    /// Reads JSON that is known to be valid, with no space around it.
    #[inline]
    pub fn from_checked(text: &'a str) -> Result<Self> {
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'"') => Self::Text(json::text(text)?),
            Some(b'[' | b'{') => Self::Json(text.into()),
            _ => number::parse(text)?,
        })
    }

    /// Appends the value as JSON. A timestamp is epoch milliseconds, and bytes are base64.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Unchanged => json::write("__debezium_unavailable_value", out),
            Self::Bool(truth) => json::write(truth, out),
            Self::Int(number) => json::write(number, out),
            Self::Decimal(number) => number.write(out),
            Self::Float(number) => json::write_float(*number, out),
            Self::Timestamp(time) if time.nanos == 0 => json::write(&time.millis, out),
            Self::Timestamp(time) => time.to_decimal().write(out),
            Self::Text(text) => json::write(text, out),
            Self::Json(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => json::write_bytes(bytes, out),
            Self::Temporal(time) if time.is_number => json::write(&time.count(), out),
            Self::Temporal(time) => json::write(&time.to_string(), out),
            Self::Array(elements) => {
                out.push(b'[');
                for (index, element) in elements.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    element.write_json(out);
                }
                out.push(b']');
            }
            Self::Object(members) => {
                write_members(members.iter().map(|(name, value)| (name, value)), out)
            }
            Self::Map(members) => {
                write_members(
                    BTreeMap::from_iter(members.iter().map(|(name, value)| (name, value))),
                    out,
                );
            }
            Self::Union(branch) => branch.1.write_json(out),
        }
    }

    pub fn to_json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        json::into_string(out)
    }
}

fn write_members<'m, 'a: 'm>(
    members: impl IntoIterator<Item = (&'m Cow<'a, str>, &'m Value<'a>)>,
    out: &mut Vec<u8>,
) {
    out.push(b'{');
    for (index, (name, value)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        json::write(name, out);
        out.push(b':');
        value.write_json(out);
    }
    out.push(b'}');
}

/// The members of an object, whose syntax is checked on the way.
pub fn members(object: &str) -> Result<Members<'_>> {
    let mut members = Vec::with_capacity(USUAL_MEMBERS);
    json::for_each_member(object, |name, value| members.push((name, Value::Json(value.into()))))
        .ok_or_else(|| {
            json::check(object)
                .err()
                .unwrap_or_else(|| anyhow!("{} is not an object", excerpt(object)))
        })?;
    Ok(members)
}

pub fn elements(array: &str) -> Result<Vec<Value<'_>>> {
    let mut elements = Vec::new();
    json::for_each_element(array, |element| elements.push(Value::Json(element.into())))?;
    Ok(elements)
}
