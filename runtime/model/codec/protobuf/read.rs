//! Writes a message as JSON, with every field. A field that tracks presence is null when it is unset.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value};

use super::{DATE, DECIMAL, TIMESTAMP, has_special_json, wrapped_field};
use crate::codec::budget::Budget;
use crate::identifier::FieldName;
use crate::json;
use crate::record::check_size;
use crate::types::decimal;
use crate::types::moment::{self, Nanos, SECOND};

pub fn message(
    from: &DynamicMessage,
    budget: &mut Budget,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let descriptor = from.descriptor();
    let number = |name| {
        let field = from.get_field_by_name(name);
        field.and_then(|value| value.as_i64().or(value.as_i32().map(i64::from))).unwrap_or(0)
    };
    match descriptor.full_name() {
        TIMESTAMP => {
            let nanos = Nanos::from(number("seconds")) * SECOND + Nanos::from(number("nanos"));
            moment::write_instant(nanos, false, out)
        }
        DECIMAL => {
            let digits =
                from.get_field_by_name("value").and_then(|value| value.as_bytes().cloned());
            decimal::write_from_bytes(&digits.unwrap_or_default(), number("scale"), out)
        }
        DATE => {
            let [year, month, day] = ["year", "month", "day"].map(number);
            json::write(&format!("{year:04}-{month:02}-{day:02}"), out);
            Ok(())
        }
        _ if has_special_json(&descriptor) => Ok(serde_json::to_writer(out, from)?),
        _ if let Some(field) = wrapped_field(&descriptor) => {
            value(&from.get_field(&field), &field.kind(), budget, depth, out)
        }
        _ => {
            let fields = descriptor.fields().map(|field| (field.name().to_owned(), field));
            json::write_object(fields, out, |field, out| {
                if field.supports_presence() && !from.has_field(&field) {
                    out.extend_from_slice(b"null");
                    return budget.spend(depth);
                }
                value(&from.get_field(&field), &field.kind(), budget, depth + 1, out)
                    .with_context(|| format!("`{}`", FieldName(field.name())))
            })
        }
    }
}

fn value(
    from: &Value,
    kind: &Kind,
    budget: &mut Budget,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    budget.spend(depth)?;
    match from {
        Value::Bool(boolean) => json::write(boolean, out),
        Value::I32(number) => json::write(number, out),
        Value::I64(number) => json::write(number, out),
        Value::U32(number) => json::write(number, out),
        Value::U64(number) => json::write(number, out),
        Value::F32(number) => json::write_float(*number, out),
        Value::F64(number) => json::write_float(*number, out),
        Value::String(text) => json::write(text, out),
        Value::Bytes(bytes) => json::write_bytes(bytes, out),
        Value::EnumNumber(number) => {
            match kind.as_enum().and_then(|known| known.get_value(*number)) {
                Some(known) => json::write(known.name(), out),
                None => json::write(number, out),
            }
        }
        Value::Message(inner) => message(inner, budget, depth, out)?,
        Value::List(items) => {
            json::write_array(items, out, |item, out| value(item, kind, budget, depth + 1, out))?;
        }
        Value::Map(entries) => {
            let kind =
                kind.as_message().context("a map has no entries")?.map_entry_value_field().kind();
            // Sorting the keys makes the JSON the same on every run.
            let entries =
                BTreeMap::from_iter(entries).into_iter().map(|(key, item)| (key_text(key), item));
            json::write_object(entries, out, |item, out| {
                value(item, &kind, budget, depth + 1, out)
            })?;
        }
    }
    check_size("its JSON", out.len())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(boolean) => boolean.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}
