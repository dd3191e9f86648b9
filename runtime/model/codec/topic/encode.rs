//! Encodes a step's record for a topic.

use anyhow::{Context, Result};

use super::{CodecBuffers, GuestCodec, TopicCodec};
use crate::codec::columns;
use crate::codec::schema_id::without_schema_ids;
use crate::json;
use crate::record::{Record, check_size};
use crate::types::{CastMode, Caster, Format};
use crate::value::row::Original;
use crate::value::{Encoded, NameMatcher, Value, key};

impl TopicCodec {
    /// Returns a step's record as its topic is to hold it, except that the sink adds any window to the key.
    /// `format` is the format of the record's value.
    pub fn encode<'a>(
        &self,
        mut record: Record<'a>,
        format: Format,
        buffers: &'a mut CodecBuffers,
        guest: GuestCodec,
    ) -> Result<Record<'a>> {
        let CodecBuffers { key, value, headers: [headers, _], selection, .. } = buffers;
        if let Some(text) = record.key
            && (self.coding.key.encoding.format() == Format::Json
                || !self.coding.preserves_key_bytes())
        {
            self.encode_key(text, key).context("the key")?;
            record.key = Some(key);
        }
        if let Some(original) = record.value.and_then(Original::of)
            && format == Format::Json
            && self.coding.has_copyable_values()
            && self.value.can_copy(&original)
        {
            record.value = Some(original.bytes);
        } else if let Some(bytes) = record.value
            && !self.coding.has_plain_values()
        {
            let has_value = open(bytes, format)
                .and_then(|row| self.encode_value(row, &mut selection.matcher, value, guest))
                .context("the value")?;
            record.value = has_value.then_some(value);
        }
        if !record.headers.is_empty() {
            record.headers =
                without_schema_ids(record.headers, self.coding.converted_parts(), headers);
        }
        check_size("the encoded record", record.size())?;
        Ok(record)
    }

    /// Replaces `out` with the bytes for a key's text.
    pub(super) fn encode_key(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let columns = self.coding.key.columns.as_ref();
        let text = str::from_utf8(text).context("it is not UTF-8")?;
        let key = key::to_value(text, columns.is_some_and(columns::is_single_text_column));
        let fields = self.key.field_names.as_deref();
        let Some(columns) = columns else {
            let Some(fields) = fields else { return self.key.encode(key, out) };
            return self.key.encode(Value::Object(columns::with_names(key, fields.iter())?), out);
        };
        let mut members =
            columns::cast(columns::key_values(key, columns)?, columns, CastMode::Write)?;
        let key = match (&columns[..], fields) {
            // The schema wraps the only column in a record of one field, perhaps of another name.
            ([(name, kind)], Some([field]))
                if !kind.is_composite() || field.eq_ignore_ascii_case(name) =>
            {
                members[0].0 = field.into();
                Value::Object(members)
            }
            // Otherwise an only column is written bare.
            ([_], _) => members[0].1.take(),
            _ => Value::Object(members),
        };
        self.key.encode(key, out)
    }

    /// Replaces `out` with the bytes for a value, or returns false if the value is null.
    #[inline]
    fn encode_value<'a>(
        &'a self,
        mut row: Value<'a>,
        matcher: &mut NameMatcher,
        out: &mut Vec<u8>,
        guest: GuestCodec,
    ) -> Result<bool> {
        if let Some(columns) = &self.coding.value.columns
            && !row.is_null()
        {
            let given = columns::with_names(row, columns.iter().map(|(name, _)| name))?;
            let mut members = matcher.align(given, columns)?;
            let mut caster = Caster::new(CastMode::Write);
            for ((_, value), column) in members.iter_mut().zip(columns) {
                caster.convert(value, column)?;
            }
            row = match members.first_mut() {
                Some((_, only)) if self.coding.holds_single_column() => only.take(),
                _ => Value::Object(members),
            };
        }
        if self.coding.has_guest_codec {
            row = Value::Json(json::check(&guest(&row.to_json())?)?.to_owned().into());
        }
        if row.is_null() {
            return Ok(false);
        }
        self.value.encode(row, out)?;
        Ok(true)
    }
}

/// Reads a step's value. An object in JSON is checked in the pass that takes it apart.
#[inline]
fn open(value: &[u8], format: Format) -> Result<Value<'_>> {
    match format {
        Format::Json => match Encoded::unchecked(value)? {
            Encoded::Json(text) if text.starts_with('{') => {
                Value::Json(text.into()).into_members().map(Value::Object)
            }
            Encoded::Json(text) => Ok(Value::Json(json::check(text)?.into())),
            row => row.value(),
        },
        Format::Text => Ok(Value::Text(json::utf8(value)?.into())),
        Format::Bytes => Ok(Value::Bytes(value.into())),
    }
}
