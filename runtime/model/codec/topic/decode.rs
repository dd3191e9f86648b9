//! Decodes a topic's record into the record that steps see.

use anyhow::{Context, Result, anyhow};

use super::{CodecBuffers, GuestCodec, Stages, TopicCodec};
use crate::codec::coding::Encoding;
use crate::codec::part::{DecodeCache, has_schema_id};
use crate::codec::windows::Window;
use crate::codec::{debezium, keys};
use crate::json;
use crate::record::{HeadersBuf, Record, check_size};
use crate::types::{Format, coerce_columns};

pub(super) struct DecodedValue<'a> {
    pub json: &'a str,
    /// Whether a change event deletes the row that `json` holds.
    pub is_deletion: bool,
}

impl TopicCodec {
    /// Returns a topic's record as steps see it, and whether the record deletes the row that is its value.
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
        let CodecBuffers { key, value, headers, stages, key_row, key_cache, value_cache, presence } =
            buffers;
        let mut record = self.move_window_to_headers(record, headers)?;
        let key_columns = &self.coding.key.columns;
        let is_key_plain =
            self.coding.key.encoding.format() != Format::Json && key_columns.is_none();
        key_row.clear();
        if let Some(bytes) = record.key
            && !is_key_plain
        {
            self.decode_key_row(bytes, key_cache, stages, key_row).context("the key")?;
        }

        let mut is_deletion = false;
        if let Some(bytes) = record.value
            && !self.coding.has_plain_values()
        {
            let decoded =
                self.decode_value(bytes, value_cache, stages, guest).context("the value")?;
            let row = decoded.json;
            is_deletion = decoded.is_deletion;
            if let Some(columns) = key_columns
                && key_from_value
                && record.key.is_none()
                && row != "null"
            {
                keys::coerce(row, columns, false, key_row).context("the key in the value")?;
            }
            value.clear();
            match &self.coding.value.columns {
                Some(columns) if row != "null" => {
                    let is_bare = columns.len() == 1 && !row.starts_with('{');
                    let given = keys::members_for(row, columns, is_bare).context("the value")?;
                    coerce_columns(columns, &given, value).context("the value")?;
                    // A deletion may have nothing but the key.
                    if !is_deletion {
                        presence.note(columns, &given);
                    }
                    self.prepend_key_columns(key_row, value)?;
                }
                _ => value.extend_from_slice(row.as_bytes()),
            }
            if self.coding.value.encoding == Encoding::Debezium && !is_deletion {
                debezium::check_available(str::from_utf8(value)?)?;
            }
            record.value = (row != "null").then_some(value);
        }
        if !key_row.is_empty() {
            let has_key = keys::from_json(str::from_utf8(key_row)?, key)?;
            record.key = has_key.then_some(key);
        }
        check_size("the decoded record", record.size())?;
        Ok((record, is_deletion))
    }

    /// If the topic has windowed keys, takes the window off the key and puts it in the headers.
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

    /// Appends a key as JSON, coerced to the key's columns if it has any.
    fn decode_key_row(
        &self,
        bytes: &[u8],
        cache: &mut DecodeCache,
        stages: &mut Stages,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let json = self.decode_key(bytes, cache, stages)?;
        let Some(columns) = self.coding.key.columns.as_ref().filter(|_| json != "null") else {
            out.extend_from_slice(json.as_bytes());
            return Ok(());
        };
        keys::coerce(json, columns, true, out).map_err(|error| match self.coding.key.encoding {
            // These are the sizes of Java's Integer, and of its Long and Double.
            Encoding::Text if matches!(bytes.len(), 4 | 8) => {
                anyhow!("{error:#}; if Java's serializer wrote it, set KEY_FORMAT='KAFKA'")
            }
            _ => error,
        })
    }

    /// A key as JSON, before it is coerced to any columns.
    pub(super) fn decode_key<'a>(
        &self,
        bytes: &'a [u8],
        cache: &mut DecodeCache,
        stages: &'a mut Stages,
    ) -> Result<&'a str> {
        let Stages { first, second } = stages;
        let columns = self.coding.key.columns.as_ref();
        second.clear();
        match self.coding.key.encoding {
            Encoding::Text if !columns.is_some_and(keys::is_single_text_column) => {
                let text = String::from_utf8_lossy(bytes);
                second.extend_from_slice(keys::to_json(&text, false)?.as_bytes());
            }
            Encoding::Debezium => match self.key.decode(bytes, cache, first) {
                Ok(json) => debezium::write_key(json, second)?,
                Err(error) if has_schema_id(bytes) => return Err(error),
                // Kafka Connect can write keys as plain text.
                Err(_) => json::write(str::from_utf8(bytes)?, second),
            },
            _ => return self.key.decode(bytes, cache, first),
        }
        Ok(str::from_utf8(second)?)
    }

    /// A value as JSON, before it is coerced to any columns.
    pub(super) fn decode_value<'a>(
        &self,
        bytes: &'a [u8],
        cache: &mut DecodeCache,
        stages: &'a mut Stages,
        guest: GuestCodec,
    ) -> Result<DecodedValue<'a>> {
        let Stages { first, second } = stages;
        let json = self.value.decode(bytes, cache, first)?;
        second.clear();
        let mut is_deletion = false;
        if self.coding.has_guest_codec {
            second.extend_from_slice(json::check(&guest(json)?)?.as_bytes());
        } else if self.coding.value.encoding == Encoding::Debezium {
            is_deletion = debezium::write_row(json, second)?;
        } else {
            return Ok(DecodedValue { json, is_deletion: false });
        }
        Ok(DecodedValue { json: str::from_utf8(second)?, is_deletion })
    }

    /// Puts the key's columns before the value's, in the object `row`. They are null if there is no key.
    fn prepend_key_columns(&self, key_row: &[u8], row: &mut Vec<u8>) -> Result<()> {
        let Some(columns) = &self.coding.key.columns else { return Ok(()) };
        let mut nulls = Vec::new();
        let key_row = if key_row.starts_with(b"{") {
            key_row
        } else {
            keys::coerce("{}", columns, false, &mut nulls)?;
            &nulls
        };
        // The key's object, without its closing brace, takes the place of the row's opening brace.
        let comma = (row.len() > "{}".len()).then_some(b',');
        row.splice(..1, key_row[..key_row.len() - 1].iter().copied().chain(comma));
        Ok(())
    }
}
