//! The one spelling of a record's key inside an application: the text of its only value, or a compact JSON array
//! of several. So keys match in a join, whether they came from a field, an expression or a topic's own encoding.

use std::borrow::Cow;

use anyhow::Result;

use super::Value;
use crate::json;

/// The key that one value makes, or `None` for null. It is written to `buffer` unless it can be borrowed.
#[inline]
pub fn of_one<'a>(value: Value<'a>, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
    buffer.clear();
    match write_unless_text(value, buffer)? {
        Some(Cow::Borrowed(text)) => return Ok(Some(text.as_bytes())),
        Some(Cow::Owned(text)) => buffer.extend_from_slice(text.as_bytes()),
        None if buffer == b"null" => return Ok(None),
        None => {}
    }
    Ok(Some(buffer))
}

/// Appends one of the several values of a key. [`finish`] must follow the last.
pub fn push(value: Value, key: &mut Vec<u8>) -> Result<()> {
    key.push(if key.is_empty() { b'[' } else { b',' });
    // Text is written again, since JSON can escape one string in many ways.
    if let Some(text) = write_unless_text(value, key)? {
        json::write(&text, key);
    }
    Ok(())
}

pub fn finish(key: &mut Vec<u8>) {
    key.extend_from_slice(if key.is_empty() { b"[]" } else { b"]" });
}

/// Returns a value that JSON spells as a string. Appends any other as compact JSON.
#[inline]
fn write_unless_text<'a>(value: Value<'a>, out: &mut Vec<u8>) -> Result<Option<Cow<'a, str>>> {
    let spelled = match value {
        Value::Text(text) => return Ok(Some(text)),
        Value::Int(_) => {
            value.write_json(out);
            return Ok(None);
        }
        Value::Json(text) => text,
        Value::Unchanged => return value.plain().map(|_| None),
        other => other.to_json().into(),
    };
    match spelled.as_bytes() {
        [b'"', ..] => return Value::Json(spelled).into_spelling().map(Some),
        [b'[' | b'{', ..] => json::compact(&spelled, out),
        _ if let Some(integer) = integral_part(&spelled) => {
            out.extend_from_slice(integer.as_bytes())
        }
        other => out.extend_from_slice(other),
    }
    Ok(None)
}

/// The digits of an integer that is spelled as a float, such as `7.0` or `7e0`. Exporters write ids that way, and
/// such an id must match `7` in a join.
fn integral_part(number: &str) -> Option<String> {
    // A double tells apart all decimals of up to 15 digits. The length allows for a point and an exponent too.
    const EXACT_BELOW: f64 = 1e15;
    const MAX_LENGTH: usize = 19;
    let integer = if number.contains(['e', 'E']) && number.len() <= MAX_LENGTH {
        let float = number.parse::<f64>().ok()?;
        (float.fract() == 0.0 && float.abs() < EXACT_BELOW).then_some(float as i64)?
    } else {
        let (integer, fraction) = number.split_once('.')?;
        integer.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))?
    };
    Some(integer.to_string())
}

/// The value that a key's text stands for. Text that spells a number, a boolean, an array or an object is taken
/// as such, unless `is_text` is set.
pub fn to_value(key: &str, is_text: bool) -> Value<'_> {
    let is_json = !is_text
        && !key.starts_with(['"', 'n'])
        && json::check(key).is_ok_and(|trimmed| trimmed == key);
    if is_json { Value::Json(key.into()) } else { Value::Text(key.into()) }
}
