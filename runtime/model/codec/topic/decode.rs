//! Decodes a topic's record into the record that steps see.

use anyhow::{Context, Result, anyhow};

use super::{CodecBuffers, GuestCodec, PartReader, Selection, TopicCodec};
use crate::codec::coding::{Encoding, RecordPart};
use crate::codec::debezium::{self, Change};
use crate::codec::schema_id::{Payload, without_schema_ids};
use crate::codec::schema_text::SchemaKind;
use crate::codec::windows::Window;
use crate::codec::{FieldFilter, columns};
use crate::identifier::FieldName;
use crate::json;
use crate::record::{HeadersBuf, MAX_RECORD_BYTES, Record, check_size};
use crate::types::{CastMode, Caster, Columns, Format};
use crate::value::row::Original;
use crate::value::{Members, Value, key, match_names, row};

/// A larger row goes without its original, and is encoded anew. That leaves room in the record for its key and
/// its headers.
const MAX_BYTES_WITH_ORIGINAL: usize = MAX_RECORD_BYTES / 4 * 3;

impl TopicCodec {
    /// Returns a topic's record as steps see it, and whether the record deletes the row that is its value.
    #[inline]
    pub fn decode<'a>(
        &self,
        record: Record<'a>,
        buffers: &'a mut CodecBuffers,
        guest: GuestCodec,
    ) -> Result<(Record<'a>, bool)> {
        // A key that is taken from the value says nothing of the record's partition, so none is taken where the
        // plan relies on keys being partitioned as they are.
        let key_from_value = !self.coding.preserves_key_bytes();
        self.decode_record(record, key_from_value, buffers, guest)
    }

    /// With `key_from_value`, a record that has no key gets one from the key's columns in its value.
    pub(super) fn decode_record<'a>(
        &self,
        record: Record<'a>,
        key_from_value: bool,
        buffers: &'a mut CodecBuffers,
        guest: GuestCodec,
    ) -> Result<(Record<'a>, bool)> {
        let CodecBuffers {
            key,
            value,
            headers: [windowed, kept],
            key_reader,
            value_reader,
            selection,
            presence,
            allows_unchanged,
            keeps_original,
        } = buffers;
        let mut record = self.move_window_to_headers(record, windowed)?;
        let key_columns = self.coding.key.columns.as_ref();
        let takes_key = key_columns.filter(|_| key_from_value && record.key.is_none());

        let mut change = None;
        if let Some(bytes) = record.value
            && !self.coding.has_plain_values()
        {
            let payload =
                Payload { bytes, header: RecordPart::Value.schema_header(record.headers) };
            let wants =
                &mut |position, name: &str| takes_key.is_some() || selection.wants(position, name);
            change =
                Some(self.decode_value(payload, value_reader, wants, guest).context("the value")?);
        }

        let mut key_members = None;
        if let Some(bytes) = record.key
            && (self.coding.key.encoding.format() == Format::Json || key_columns.is_some())
        {
            let payload = Payload { bytes, header: RecordPart::Key.schema_header(record.headers) };
            let is_mongodb = change.as_ref().is_some_and(|change| change.is_mongodb);
            key_members =
                Some(self.decode_key_members(payload, key_reader, is_mongodb).context("the key")?);
        } else if let (Some(columns), Some(change)) = (takes_key, &change)
            && !change.row.is_null()
        {
            let find = || {
                let values = match_names(change.row.clone().into_members()?, columns)?;
                cast_key(values, columns, change.has_types)
            };
            key_members = Some(find().context("the key in the value")?);
        }
        if let Some(members) = &key_members {
            record.key = self.spell_key(members, key)?;
        }

        let is_deletion = change.as_ref().is_some_and(|change| change.is_deletion);
        if let Some(Change { row, has_types, .. }) = change {
            let row = match &self.coding.value.columns {
                Some(columns) if !row.is_null() => {
                    let given = columns::value_members(row, columns).context("the value")?;
                    // A deletion may have nothing but the key.
                    if !is_deletion {
                        presence.note(columns, &given);
                    }
                    let first = self.key_columns_of_row(key_members);
                    Value::Object(
                        cast_row(first, given, columns, selection, has_types)
                            .context("the value")?,
                    )
                }
                _ => row,
            };
            if self.coding.value.encoding == Encoding::Debezium
                && !(is_deletion || *allows_unchanged)
                && let Value::Object(members) = &row
                && let Some((name, _)) =
                    members.iter().find(|(_, value)| matches!(value, Value::Unchanged))
            {
                return Err(debezium::lacks_value(name));
            }
            // Bytes whose schema is named in a header mean nothing without that header.
            let original = record.value.filter(|_| {
                *keeps_original && RecordPart::Value.schema_header(record.headers).is_none()
            });
            record.value = write_row(&row, original.map(|it| self.value.original(it)), value);
        }
        if !record.headers.is_empty() {
            record.headers =
                without_schema_ids(record.headers, self.coding.converted_parts(), kept);
        }
        check_size("the decoded record", record.size())?;
        Ok((record, is_deletion))
    }

    /// If the topic has windowed keys, takes the window off the key and puts it in the headers.
    #[inline]
    pub(super) fn move_window_to_headers<'a>(
        &self,
        record: Record<'a>,
        headers: &'a mut HeadersBuf,
    ) -> Result<Record<'a>> {
        let Some((windows, key)) = self.coding.windows.zip(record.key) else { return Ok(record) };
        let (key, window) = windows.split(key)?;
        headers.set(record.headers);
        if Window::from_headers(record.headers) != Some(window) {
            window.add_to_headers(headers);
        }
        Ok(Record { key: Some(key), headers: headers.headers(), ..record })
    }

    /// The parts of a key, cast to its columns if it has any. A null key has one part, with no name.
    fn decode_key_members<'a>(
        &'a self,
        payload: Payload<'a>,
        reader: &'a mut PartReader,
        is_mongodb: bool,
    ) -> Result<Members<'a>> {
        let (mut key, has_types) = self.decode_key(payload, reader)?;
        if is_mongodb && key.is_object() {
            key = debezium::read_mongodb_key(key)?;
        }
        let Some(columns) = self.coding.key.columns.as_ref().filter(|_| !key.is_null()) else {
            return if key.is_object() { key.into_members() } else { Ok(vec![("".into(), key)]) };
        };
        let members = columns::key_values(key, columns)
            .and_then(|values| cast_key(values, columns, has_types));
        members.map_err(|error| match self.coding.key.encoding {
            // These are the sizes of Java's Integer, and of its Long and Double.
            Encoding::Text if matches!(payload.bytes.len(), 4 | 8) => {
                anyhow!("{error:#}; if Java's serializer wrote it, set KEY_FORMAT='KAFKA'")
            }
            _ => error,
        })
    }

    /// A key before it is cast to any columns, and whether it says what its numbers stand for.
    pub(super) fn decode_key<'a>(
        &'a self,
        payload: Payload<'a>,
        reader: &'a mut PartReader,
    ) -> Result<(Value<'a>, bool)> {
        let PartReader { cache, events } = reader;
        match self.coding.key.encoding {
            Encoding::Text
                if !self
                    .coding
                    .key
                    .columns
                    .as_ref()
                    .is_some_and(columns::is_single_text_column) =>
            {
                let key = match String::from_utf8_lossy(payload.bytes) {
                    std::borrow::Cow::Borrowed(text) => key::to_value(text, false),
                    damaged => Value::Text(damaged),
                };
                Ok((key, true))
            }
            Encoding::Debezium => match self.key.decode(payload, cache, &mut |_, _| true) {
                Ok((key, kind)) => events.key(key, kind == Some(SchemaKind::Avro)),
                Err(error) if payload.names_schema() => Err(error),
                // Kafka Connect can write keys as plain text.
                Err(_) => Ok((Value::Text(str::from_utf8(payload.bytes)?.into()), true)),
            },
            _ => Ok((self.key.decode(payload, cache, &mut |_, _| true)?.0, true)),
        }
    }

    /// A value before it is cast to any columns. That of a topic other than Debezium's is never a deletion.
    #[inline]
    pub(super) fn decode_value<'a>(
        &'a self,
        payload: Payload<'a>,
        reader: &'a mut PartReader,
        wants: FieldFilter,
        guest: GuestCodec,
    ) -> Result<Change<'a>> {
        let PartReader { cache, events } = reader;
        let is_debezium = self.coding.value.encoding == Encoding::Debezium;
        let (mut row, kind) = self
            .value
            .decode(payload, cache, &mut |position, name| is_debezium || wants(position, name))?;
        // A schema's names and defaults can make a great deal of a few bytes.
        if self.coding.value.encoding.schema_kind().or(kind).is_some() {
            check_size("its decoded form", row.size())?;
        }
        if is_debezium {
            return events.change(row, kind == Some(SchemaKind::Avro));
        }
        if self.coding.has_guest_codec {
            row = Value::Json(json::check(&guest(&row.to_json())?)?.to_owned().into());
        }
        Ok(Change { row, is_deletion: false, has_types: true, is_mongodb: false })
    }

    fn spell_key<'a>(&self, members: &Members, out: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let mut spelled = Vec::new();
        out.clear();
        match &members[..] {
            // To Java, -0.0 and 0 are different keys.
            [(_, only @ (Value::Float(_) | Value::Json(_)))]
                if self.coding.key.columns.is_none() && only.to_json() == "-0.0" =>
            {
                only.write_json(out);
            }
            [(_, only)] => match key::of_one(only.borrowed(), &mut spelled)? {
                Some(text) => out.extend_from_slice(text),
                None => return Ok(None),
            },
            several => {
                several.iter().try_for_each(|(_, part)| key::push(part.borrowed(), out))?;
                key::finish(out);
            }
        }
        Ok(Some(out))
    }

    /// The key's columns, which come first in a row. They are null if there is no key.
    #[inline]
    fn key_columns_of_row<'a>(&'a self, key: Option<Members<'a>>) -> Members<'a> {
        let Some(columns) = &self.coding.key.columns else { return Vec::new() };
        let key =
            key.filter(|members| members.first().is_some_and(|(name, _)| *name == columns[0].0));
        key.unwrap_or_else(|| columns.iter().map(|(name, _)| (name.into(), Value::Null)).collect())
    }
}

fn cast_key<'a>(
    mut values: Vec<Option<Value<'a>>>,
    columns: &'a Columns,
    has_types: bool,
) -> Result<Members<'a>> {
    if !has_types {
        for (value, (_, kind)) in values.iter_mut().zip(columns) {
            *value =
                value.take().map(|value| debezium::read_as_declared(value, kind)).transpose()?;
        }
    }
    columns::cast(values, columns, CastMode::Read)
}

/// Adds the columns that are used to `row`.
#[inline]
fn cast_row<'a>(
    mut row: Members<'a>,
    given: Members<'a>,
    columns: &'a Columns,
    selection: &mut Selection,
    has_types: bool,
) -> Result<Members<'a>> {
    let mut members = selection.matcher.align(given, columns)?;
    let mut caster = Caster::new(CastMode::Read);
    let mut used = 0;
    for (index, column @ (name, kind)) in columns.iter().enumerate() {
        if !selection.uses(index) {
            continue;
        }
        let value = &mut members[index].1;
        if !has_types {
            let read = debezium::read_as_declared(value.take(), kind);
            *value = read.with_context(|| format!("`{}`", FieldName(name)))?;
        }
        caster.convert(value, column)?;
        if used < index {
            members.swap(used, index);
        }
        used += 1;
    }
    members.truncate(used);
    if row.is_empty() {
        return Ok(members);
    }
    row.append(&mut members);
    Ok(row)
}

/// Returns `None` for null. JSON that has not been taken apart stays JSON.
#[inline]
fn write_row<'a>(
    row: &Value,
    original: Option<Original>,
    out: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    match row {
        _ if row.is_null() => return None,
        Value::Json(text) => text.as_bytes().clone_into(out),
        _ => {
            row::write(row, out);
            if let Some(original) = original
                && out.len() + original.bytes.len() <= MAX_BYTES_WITH_ORIGINAL
            {
                original.append_to(out);
            }
        }
    }
    Some(out)
}
