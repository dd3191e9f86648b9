//! Reads a record's whole value, and the parts of an array or an object.

use anyhow::{Result, bail};

use crate::diagnostic::excerpt;
use crate::json;
use crate::types::Format;
use crate::value::{Encoded, Value};

/// Reads a record's whole value, and checks it. Text is a string, and bytes stay bytes.
#[inline]
pub fn open(value: Option<&[u8]>, format: Format) -> Result<Value<'_>> {
    Ok(match (value, format) {
        (None, _) => Value::Null,
        (Some(value), Format::Json) => Encoded::new(value)?.value()?,
        (Some(value), Format::Text) => Value::Text(json::utf8(value)?.into()),
        (Some(value), Format::Bytes) => Value::Bytes(value.into()),
    })
}

/// Refuses a record's value that [`open`] would.
#[inline]
pub fn check(value: Option<&[u8]>, format: Format) -> Result<()> {
    match (value, format) {
        (Some(value), Format::Json) => Encoded::new(value).map(drop),
        _ => open(value, format).map(drop),
    }
}

/// Reads a record's whole value as expressions compute with it.
#[inline]
pub fn read(value: Option<&[u8]>, format: Format) -> Result<Value<'_>> {
    open(value, format)?.plain()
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
    let mut found = Encoded::NULL;
    if let Value::Text(wanted) = index {
        Encoded::Json(container).for_each_member(wanted, |name, member| {
            if name == wanted.as_bytes() {
                found = member;
            }
        })?;
    } else {
        let wanted = index.to_i64()?;
        let elements = json::elements(container)?;
        let position = if wanted < 0 { wanted + elements.len() as i64 } else { wanted - 1 };
        if let Some(element) =
            usize::try_from(position).ok().and_then(|position| elements.get(position))
        {
            found = Encoded::Json(element);
        }
    }
    found.plain()
}
