//! Encodes a step's record for a topic.

use anyhow::{Context, Result};

use super::{CodecBuffers, GuestCodec, Stages, TopicCodec};
use crate::codec::keys;
use crate::json::{self, Members};
use crate::record::{Record, check_size};
use crate::types::Format;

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
        let CodecBuffers { key, value, stages: Stages { first, second }, .. } = buffers;
        if let Some(text) = record.key
            && (self.coding.key.encoding.format() == Format::Json
                || !self.coding.preserves_key_bytes())
        {
            self.encode_key(text, first, key).context("the key")?;
            record.key = Some(key);
        }
        if let Some(bytes) = record.value
            && !self.coding.has_plain_values()
        {
            first.clear();
            match format {
                Format::Json => {
                    first.extend_from_slice(json::check(str::from_utf8(bytes)?)?.as_bytes())
                }
                Format::Text => json::write(str::from_utf8(bytes)?, first),
                Format::Bytes => json::write_bytes(bytes, first),
            }
            let has_value = self
                .encode_value(str::from_utf8(first)?, second, value, guest)
                .context("the value")?;
            record.value = has_value.then_some(value);
        }
        check_size("the encoded record", record.size())?;
        Ok(record)
    }

    /// Replaces `out` with the bytes for a key's text. `row` is working space.
    pub(super) fn encode_key(
        &self,
        text: &[u8],
        row: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let columns = self.coding.key.columns.as_ref();
        let json = keys::to_json(
            str::from_utf8(text).context("it is not UTF-8")?,
            columns.is_some_and(keys::is_single_text_column),
        )?;
        let fields = self.key.field_names();
        let fields =
            fields.as_ref().map(|fields| Vec::from_iter(fields.iter().map(String::as_str)));
        row.clear();
        let Some(columns) = columns else {
            let Some(fields) = fields else { return self.key.encode(&json, out) };
            keys::with_names(&json, &fields)?.write(row);
            return self.key.encode(str::from_utf8(row)?, out);
        };
        keys::coerce(&json, columns, true, row)?;
        let row = str::from_utf8(row)?;
        match (&columns[..], json::members(row)?.values().next(), fields.as_deref()) {
            // The schema wraps the only column in a record of one field, perhaps of another name.
            ([(name, kind)], Some(only), Some([field]))
                if !kind.is_composite() || field.eq_ignore_ascii_case(name) =>
            {
                let mut wrapped = Vec::new();
                Members(vec![((*field).into(), only)]).write(&mut wrapped);
                self.key.encode(str::from_utf8(&wrapped)?, out)
            }
            // Otherwise an only column is written bare.
            ([_], Some(only), _) => self.key.encode(only, out),
            _ => self.key.encode(row, out),
        }
    }

    /// Replaces `out` with the bytes for a value, or returns false if the value is null. `row` is working space.
    fn encode_value(
        &self,
        json: &str,
        row: &mut Vec<u8>,
        out: &mut Vec<u8>,
        guest: GuestCodec,
    ) -> Result<bool> {
        let mut json = json;
        if let Some(columns) = &self.coding.value.columns
            && json != "null"
        {
            row.clear();
            keys::coerce(json, columns, !json.starts_with('{'), row)?;
            json = str::from_utf8(row)?;
            if self.coding.holds_single_column() {
                json = json::members(json)?.values().next().unwrap_or("null");
            }
        }
        let answer;
        if self.coding.has_guest_codec {
            answer = guest(json)?;
            json = json::check(&answer)?;
        }
        if json == "null" {
            return Ok(false);
        }
        self.value.encode(json, out)?;
        Ok(true)
    }
}
