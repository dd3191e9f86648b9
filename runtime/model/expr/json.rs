//! Reads and writes JSON for expressions, on top of `crate::json`.

use anyhow::{Error, Result, anyhow, bail};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::Value;
use crate::diagnostic::excerpt;
use crate::fields::FieldName;
use crate::json::{self, Nesting, not_json};
use crate::types::Format;

pub use crate::json::{check, for_each_element, write};

/// Appends a record's value as JSON. JSON is validated and copied, text is quoted, and bytes become base64.
#[inline]
pub fn write_as_json(value: Option<&[u8]>, format: Format, out: &mut Vec<u8>) -> Result<()> {
    match (value, format) {
        (Some(value), Format::Json) => out.extend_from_slice(check(utf8(value)?)?.as_bytes()),
        _ => read(value, format)?.write_json(out),
    }
    Ok(())
}

/// Reads a record's whole value.
#[inline]
pub fn read(value: Option<&[u8]>, format: Format) -> Result<Value<'_>> {
    Ok(match (value, format) {
        (None, _) => Value::Null,
        (Some(value), Format::Json) => Value::from_json(utf8(value)?)?,
        (Some(value), Format::Text) => Value::Text(utf8(value)?.into()),
        (Some(value), Format::Bytes) => Value::Text(STANDARD.encode(value).into()),
    })
}

#[inline]
pub fn utf8(value: &[u8]) -> Result<&str> {
    str::from_utf8(value).map_err(|error| {
        anyhow!(
            "byte {} of the value is not UTF-8; if the topic is binary, set `format = \"bytes\"`",
            error.valid_up_to() + 1
        )
    })
}

/// The error that explains why `text` could not be searched for the field `name`.
#[cold]
pub fn not_an_object(text: &str, name: &str) -> Error {
    let name = FieldName(name);
    match json::check_syntax(text) {
        Ok(()) => anyhow!("{} is not a JSON object, so it has no field `{name}`", excerpt(text)),
        Err(error) => anyhow!(
            "{}; if the topic holds plain text, set `format = \"text\"` and use ROWVALUE",
            not_json(text, &error)
        ),
    }
}

/// Converts JSON that an expression wrote, which is always UTF-8, to a string.
pub fn into_string(json: Vec<u8>) -> String {
    let text = String::from_utf8(json);
    debug_assert!(text.is_ok(), "an expression wrote JSON that is not UTF-8");
    text.unwrap_or_default()
}

/// The bytes of valid JSON without the white space between its tokens.
pub fn compacted(json: &str) -> impl Iterator<Item = u8> {
    let mut nesting = Nesting::default();
    json.bytes().filter(move |&byte| {
        nesting.step(byte);
        nesting.in_string || !byte.is_ascii_whitespace()
    })
}

/// Evaluates `container[index]`: an object's member by name, or an array's element by position. The first
/// element is 1, and the last is -1.
pub fn index<'a>(container: Value<'a>, index: &Value) -> Result<Value<'a>> {
    use std::borrow::Cow::Borrowed;
    match container {
        _ if index.is_null() => Ok(Value::Null),
        Value::Null => Ok(Value::Null),
        Value::Json(Borrowed(text)) => member_or_element(text, index),
        Value::Json(text) => member_or_element(&text, index).map(Value::into_owned),
        _ => bail!(
            "{} is not an array or object, so it has no part {}",
            container.describe(),
            excerpt(&index.to_json())
        ),
    }
}

fn member_or_element<'a>(container: &'a str, index: &Value) -> Result<Value<'a>> {
    let mut found = "null";
    if let Value::Text(wanted) = index {
        json::for_each_member(container, |name, member| {
            if name == *wanted {
                found = member;
            }
        })
        .map_err(|_| not_an_object(container, wanted))?;
    } else {
        let wanted = index.to_i64()?;
        let elements = json::elements(container)?;
        let position = if wanted < 0 { wanted + elements.len() as i64 } else { wanted - 1 };
        found = usize::try_from(position)
            .ok()
            .and_then(|position| elements.get(position))
            .unwrap_or(&found);
    }
    Value::from_checked(found)
}
