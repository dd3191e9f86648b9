//! Debezium's change events. Every encoding of an event gives the same row.
//!
//! This file takes the row out of an event. `columns` reads the values of an event that has no schema, by their
//! declared types. `mongodb` reads MongoDB's documents, and `unchanged` finds the values that an event leaves out.

mod columns;
mod mongodb;
mod unchanged;

use anyhow::{Context, Result, bail, ensure};

use super::connect::{self, ConnectSchema};
use crate::value::{Members, Temporal, TemporalKind, Value};

pub use columns::read_as_declared;
pub use mongodb::read_key as read_mongodb_key;
pub use unchanged::{fill_in_unchanged, lacks_value};

pub struct Change<'a> {
    /// The row after the event or, for a deletion, the row before it. It is null if the event has none.
    pub row: Value<'a>,
    pub is_deletion: bool,
    /// Whether the event says what its numbers stand for.
    pub has_types: bool,
    pub is_mongodb: bool,
}

/// Reads the events, or the keys, of one topic. It keeps the last Connect schema, which few records change.
#[derive(Default)]
pub struct EventReader {
    schema_text: String,
    schema: ConnectSchema,
}

fn take<'a>(members: &mut Members<'a>, wanted: &str) -> Value<'a> {
    members
        .iter_mut()
        .rfind(|(name, _)| name == wanted)
        .map(|(_, value)| value.take())
        .unwrap_or_default()
}

impl EventReader {
    /// Takes off the wrapper that Kafka Connect may put around JSON. Returns the payload, and any schema.
    fn unwrap<'a>(&mut self, value: Value<'a>) -> Result<(Value<'a>, Option<&ConnectSchema>)> {
        if !value.is_object() {
            return Ok((value, None));
        }
        let mut members = value.into_members()?;
        let has = |wanted| {
            members.iter().any(|(name, value)| name == wanted && matches!(value, Value::Json(_)))
        };
        if !(members.len() == 2 && has("schema") && has("payload")) {
            return Ok((Value::Object(members), None));
        }
        let payload = take(&mut members, "payload");
        match take(&mut members, "schema") {
            Value::Json(text) if text.starts_with('{') => {
                if text != self.schema_text {
                    self.schema = serde_json::from_str(&text)
                        .context("its `schema` is not Kafka Connect's")?;
                    self.schema_text = text.into();
                }
                Ok((payload, Some(&self.schema)))
            }
            _ => Ok((payload, None)),
        }
    }

    /// Returns the columns of an event's key, and whether it says what its numbers stand for. `is_avro` is set
    /// if it was decoded from Avro, whose schemas do say.
    pub fn key<'a>(&mut self, key: Value<'a>, is_avro: bool) -> Result<(Value<'a>, bool)> {
        let (payload, schema) = self.unwrap(key)?;
        Ok((with_logical_types(payload, schema)?, is_avro || schema.is_some()))
    }

    pub fn change<'a>(&mut self, event: Value<'a>, is_avro: bool) -> Result<Change<'a>> {
        let (payload, schema) = self.unwrap(event)?;
        let has_types = is_avro || schema.is_some();
        if payload.is_null() {
            return Ok(Change {
                row: Value::Null,
                is_deletion: true,
                has_types,
                is_mongodb: false,
            });
        }
        let not_an_event = |payload: &Value| {
            format!(
                "{} is not a Debezium change event; if the connector unwraps them, set `format = \"json\"`",
                payload.excerpt()
            )
        };
        ensure!(payload.is_object(), not_an_event(&payload));
        let mut event = payload.into_members()?;
        let operation = event
            .iter()
            .find(|(name, _)| name == "op")
            .map(|(_, value)| value.borrowed().into_spelling());
        let side = match operation.transpose()?.as_deref() {
            Some("c" | "u" | "r") => "after",
            Some("d") => "before",
            Some("t") => bail!(
                "the table was truncated, which cannot be followed; have the connector skip that, or start afresh"
            ),
            _ => bail!(not_an_event(&Value::Object(event))),
        };
        let row = take(&mut event, side).scalar()?;
        let is_deletion = side == "before";
        let is_mongodb = match row {
            Value::Text(_) => true,
            Value::Null => mongodb::is_source(take(&mut event, "source")),
            _ => false,
        };
        ensure!(
            is_deletion || !row.is_null(),
            "the change event has no `after`{}",
            if is_mongodb {
                "; set the connector's `capture.mode` to change_streams_update_full"
            } else {
                ""
            }
        );
        let row = match row {
            Value::Null => Value::Null,
            Value::Text(document) => mongodb::read_document(&document)?,
            row => {
                let mut members = row.into_members()?;
                for (_, value) in
                    members.iter_mut().filter(|(_, value)| unchanged::is_placeholder(value))
                {
                    *value = Value::Unchanged;
                }
                with_logical_types(
                    Value::Object(members),
                    schema.and_then(|schema| schema.field(0, side)),
                )?
            }
        };
        Ok(Change { row, is_deletion, has_types: has_types || is_mongodb, is_mongodb })
    }
}

fn with_logical_types<'a>(
    mut value: Value<'a>,
    schema: Option<&ConnectSchema>,
) -> Result<Value<'a>> {
    match schema {
        Some(schema) => schema.read(value),
        None => respell(&mut value).map(|()| value),
    }
}

/// Makes what was decoded from Avro or Protobuf the same as what JSON with a schema gives.
fn respell(value: &mut Value) -> Result<()> {
    match value {
        // Only Protobuf has times that are too large to be counted in 64 bits, and those need no change.
        Value::Temporal(time) if i64::try_from(time.count()).is_ok() => {
            let is_number = time.kind == TemporalKind::Instant && time.digits == 3;
            *value = connect::time(Temporal { is_number, ..*time }, time.count().try_into()?);
        }
        Value::Object(members) if matches!(&members[..], [(scale, _), (_, Value::Bytes(_))] if scale == "scale") =>
        {
            *value = connect::variable_scale_decimal(value.take())?;
        }
        Value::Object(members) => members.iter_mut().try_for_each(|(_, member)| respell(member))?,
        Value::Array(elements) => elements.iter_mut().try_for_each(respell)?,
        _ => {}
    }
    Ok(())
}
