//! MongoDB's connector writes a document, and its id, as extended JSON inside a string.

use anyhow::Result;

use super::take;
use crate::json;
use crate::value::{Members, Value, parse_number};

/// Whether an event's `source` is MongoDB.
pub fn is_source(source: Value) -> bool {
    let connector =
        source.into_members().and_then(|mut source| take(&mut source, "connector").into_spelling());
    connector.is_ok_and(|name| name == "mongodb")
}

pub fn read_document(text: &str) -> Result<Value<'static>> {
    Ok(plain(Value::Json(json::check(text)?.into()))?.into_owned())
}

/// Reads the id in an event's key.
pub fn read_key(key: Value<'_>) -> Result<Value<'_>> {
    let mut members = key.into_members()?;
    for (_, id) in &mut members {
        if let Ok(read) = read_document(&id.borrowed().into_spelling()?) {
            *id = read;
        }
    }
    Ok(Value::Object(members))
}

/// Replaces each wrapper, such as `{"$numberLong": "7"}`, with the value that it stands for.
fn plain(value: Value<'_>) -> Result<Value<'_>> {
    if value.is_array() {
        return value
            .into_elements()?
            .into_iter()
            .map(plain)
            .collect::<Result<_>>()
            .map(Value::Array);
    }
    if !value.is_object() {
        return Ok(value);
    }
    let members = value.into_members()?.into_iter().map(|(name, value)| Ok((name, plain(value)?)));
    let mut members = members.collect::<Result<Members>>()?;
    let Some((name, inner)) = members.first_mut() else { return Ok(Value::Object(members)) };
    Ok(match &**name {
        "$oid" | "$date" | "$symbol" | "$uuid" => inner.take(),
        "$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal" => {
            let text = inner.take().into_spelling()?;
            parse_number(&text).unwrap_or(Value::Text(text))
        }
        "$binary" if inner.is_object() => take(&mut inner.take().into_members()?, "base64"),
        "$binary" => inner.take(),
        _ => Value::Object(members),
    })
}
