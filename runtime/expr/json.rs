//! The JSON that expressions read and write, beyond what `format::json` does.

use std::fmt;

use anyhow::{Error, Result, anyhow, bail};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::de::{Deserializer as _, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Value;
use crate::format::json::{self, Nesting};
use crate::format::{Format, Name, excerpt};

/// Appends a record's value as JSON: checked JSON as it is, text quoted, and bytes in base64.
pub fn write_as_json(value: Option<&[u8]>, format: Format, out: &mut Vec<u8>) -> Result<()> {
    match (value, format) {
        (Some(value), Format::Json) => out.extend_from_slice(check(utf8(value)?)?.as_bytes()),
        _ => read(value, format)?.write_json(out),
    }
    Ok(())
}

/// A record's whole value.
pub fn read(value: Option<&[u8]>, format: Format) -> Result<Value<'_>> {
    Ok(match (value, format) {
        (None, _) => Value::Null,
        (Some(value), Format::Json) => Value::from_json(utf8(value)?)?,
        (Some(value), Format::Text) => Value::Text(utf8(value)?.into()),
        (Some(value), Format::Bytes) => Value::Text(STANDARD.encode(value).into()),
    })
}

pub fn utf8(value: &[u8]) -> Result<&str> {
    str::from_utf8(value).map_err(|error| {
        anyhow!(
            "byte {} of the value is not UTF-8; if the topic is binary, set `format = \"bytes\"`",
            error.valid_up_to() + 1
        )
    })
}

/// Checks that the text is one JSON value, and gives it without the space around it.
pub fn check(text: &str) -> Result<&str> {
    json::check_depth(text)?;
    json::check_syntax(text).map_err(|error| not_json(text, &error))?;
    Ok(text.trim_ascii())
}

#[cold]
fn not_json(text: &str, error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let cause = json::cause(error);
    anyhow!("{} is not JSON: {cause} at line {line}, column {column} of it", excerpt(text))
}

/// Why `text` could not be searched for the field `name`.
#[cold]
pub fn not_an_object(text: &str, name: &str) -> Error {
    let name = Name(name);
    match json::check_syntax(text) {
        Ok(()) => anyhow!("{} is not a JSON object, so it has no field `{name}`", excerpt(text)),
        Err(error) => anyhow!(
            "{}; if the topic holds plain text, set `format = \"text\"` and use ROWVALUE",
            not_json(text, &error)
        ),
    }
}

/// Appends a string, a number or a truth, none of which can fail.
pub fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, value);
}

/// For JSON that this module's values wrote, which is UTF-8.
pub fn into_string(json: Vec<u8>) -> String {
    String::from_utf8(json).unwrap_or_default()
}

/// The bytes of valid JSON without the white space between its tokens.
pub fn compacted(json: &str) -> impl Iterator<Item = u8> {
    let mut nesting = Nesting::default();
    json.bytes().filter(move |&byte| {
        nesting.step(byte);
        nesting.in_string || !byte.is_ascii_whitespace()
    })
}

/// `container[index]`: an object's member by name, or an array's element counted from 1.
pub fn index<'a>(container: Value<'a>, index: &Value) -> Result<Value<'a>> {
    use std::borrow::Cow::Borrowed;
    match container {
        _ if index.is_null() => Ok(Value::Null),
        Value::Null => Ok(Value::Null),
        Value::Json(Borrowed(text)) => part(text, index),
        Value::Json(text) => part(&text, index).map(Value::into_owned),
        _ => bail!(
            "{} is not an array or object, so it has no part {}",
            container.describe(),
            excerpt(&index.to_json())
        ),
    }
}

fn part<'a>(container: &'a str, index: &Value) -> Result<Value<'a>> {
    let mut found = "null";
    if let Value::Text(wanted) = index {
        json::for_each_member(container, |name, member| {
            if name == *wanted {
                found = member;
            }
        })
        .map_err(|_| not_an_object(container, wanted))?;
    } else {
        let (wanted, mut position) = (index.to_i64()?, 0);
        for_each_element(container, |element| {
            position += 1;
            if position == wanted {
                found = element;
            }
        })?;
    }
    Value::from_checked(found)
}

/// Hands each element of an array to `visit`, in order.
pub fn for_each_element<'a>(array: &'a str, visit: impl FnMut(&'a str)) -> Result<()> {
    serde_json::Deserializer::from_str(array)
        .deserialize_seq(Elements(visit))
        .map_err(|_| anyhow!("{} is not an array", excerpt(array)))
}

struct Elements<F>(F);

impl<'a, F: FnMut(&'a str)> Visitor<'a> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut elements: S) -> Result<(), S::Error> {
        while let Some(element) = elements.next_element::<&RawValue>()? {
            self.0(element.get());
        }
        Ok(())
    }
}
