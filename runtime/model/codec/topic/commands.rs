//! Decodes a topic's records for a command to print, and encodes the records that a person gave a command.

use anyhow::{Context, Error, Result, bail};

use super::{CodecBuffers, PartReader, TopicCodec};
use crate::codec::coding::{Encoding, RecordPart};
use crate::codec::registry::RegistryOutage;
use crate::codec::schema_id::Payload;
use crate::codec::windows::{KeyWindow, Window};
use crate::json;
use crate::record::{FileRecord, Record, check_size};
use crate::types::Format;
use crate::value::Value;

impl TopicCodec {
    /// Returns a topic's record for printing, with the format of its value. A key or a value that does not
    /// decode is left as it is, and the first such error is returned too. A key or a value that names a schema
    /// in the registry is decoded by that schema, even if the coding declares none. Only an outage fails the call.
    pub fn decode_for_display<'a>(
        &self,
        record: Record<'a>,
        buffers: &'a mut CodecBuffers,
    ) -> Result<(Record<'a>, Format, Option<Error>)> {
        let CodecBuffers { key, value, headers: [headers, _], key_reader, value_reader, .. } =
            buffers;
        let mut format = self.coding.value.encoding.format();
        let mut first_error = None;
        let mut record = match self.move_window_to_headers(record, headers) {
            Ok(record) => record,
            Err(error) => {
                first_error = Some(error);
                record
            }
        };
        // Failing to decode is worth reporting only for an encoding that was declared, and not for a guess.
        let mut was_decoded = |outcome: Result<bool>, is_declared: bool| match outcome {
            Err(error) if error.is::<RegistryOutage>() => Err(error),
            Err(error) => {
                if is_declared && first_error.is_none() {
                    first_error = Some(error);
                }
                Ok(false)
            }
            Ok(is_decoded) => Ok(is_decoded),
        };
        if let Some(bytes) = record.key {
            let is_declared = self.coding.key.encoding.format() == Format::Json;
            let payload = Payload { bytes, header: RecordPart::Key.schema_header(record.headers) };
            let mut decode = || -> Result<bool> {
                let decoded = match is_declared {
                    true => Some(self.decode_key(payload, key_reader)?.0),
                    false => self.decode_by_guess(RecordPart::Key, payload, key_reader)?,
                };
                let Some(decoded) = decoded else { return Ok(false) };
                decoded.into_spelling()?.as_bytes().clone_into(key);
                Ok(true)
            };
            if was_decoded(decode().context("the key"), is_declared)? {
                record.key = Some(key);
            }
        }
        if let Some(bytes) = record.value {
            let is_declared =
                !self.coding.value.encoding.is_plain() && !self.coding.has_guest_codec;
            let payload =
                Payload { bytes, header: RecordPart::Value.schema_header(record.headers) };
            let mut decode = || -> Result<bool> {
                let decoded = if is_declared {
                    let change =
                        self.decode_value(payload, value_reader, &mut |_, _| true, &mut |json| {
                            Ok(json.into())
                        })?;
                    Some(if change.is_deletion { Value::Null } else { change.row })
                } else {
                    self.decode_by_guess(RecordPart::Value, payload, value_reader)?
                };
                let Some(decoded) = decoded else { return Ok(false) };
                check_size("its decoded form", decoded.size())?;
                value.clear();
                value.extend(json::compacted(&decoded.to_json()));
                Ok(true)
            };
            if was_decoded(decode().context("the value"), is_declared)? {
                record.value = Some(value);
                format = Format::Json;
            } else if is_declared {
                format = Format::Bytes;
            }
        }
        Ok((record, format, first_error))
    }

    /// Decodes a key or a value that names a schema, if the part has its default encoding.
    fn decode_by_guess<'a>(
        &'a self,
        part: RecordPart,
        payload: Payload<'a>,
        reader: &'a mut PartReader,
    ) -> Result<Option<Value<'a>>> {
        let (codec, default) = match part {
            RecordPart::Key => (&self.key, Encoding::Text),
            RecordPart::Value => (&self.value, Encoding::Json),
        };
        if !(self.coding.uses_registry
            && codec.coding.encoding == default
            && payload.names_schema())
        {
            return Ok(None);
        }
        Ok(Some(codec.decode_by_schema_id(payload, &mut reader.cache, &mut |_, _| true)?.0))
    }

    /// The format in which a file's values must be read for [`Self::encode_input`].
    pub fn file_format(&self) -> Format {
        match self.coding.value.encoding {
            Encoding::Csv => Format::Text,
            other => other.format(),
        }
    }

    /// Returns a record that a person wrote as its topic is to hold it. A key or a value that was given in base64
    /// is taken to be encoded already. The second buffers serve to decode the record again, to find its key.
    pub fn encode_input<'a>(
        &self,
        input: FileRecord<'a>,
        [encoded, decoded]: &'a mut [CodecBuffers; 2],
    ) -> Result<Record<'a>> {
        let CodecBuffers { key, value, .. } = encoded;
        let mut record = input.record;
        let [is_key_base64, is_value_base64] = input.is_base64;
        let encoding = self.coding.value.encoding;
        if let Some(text) = record.value
            && !is_value_base64
            && !encoding.is_plain()
        {
            let text = str::from_utf8(text)?;
            // The rows of a CSV file arrive as objects. A throwaway run keeps them so, to match columns by name.
            let is_row = encoding == Encoding::Csv && !self.is_scratch && text.starts_with("{\"");
            if is_row || !matches!(encoding, Encoding::Csv | Encoding::Debezium) {
                self.value
                    .encode(Value::Json(json::check(text)?.into()), value)
                    .context("the value")?;
                record.value = Some(value);
            }
        }
        if let Some(text) = record.key
            && !is_key_base64
        {
            match self.coding.key.encoding {
                Encoding::Text | Encoding::Bytes | Encoding::Debezium => text.clone_into(key),
                _ => self.encode_key(text, key).context("the key")?,
            }
            if let Some(windows) = self.coding.windows {
                let window = Window::from_headers(record.headers)
                    .context("it needs the headers `window-start` and `window-end`")?;
                window.add_to_key(windows == KeyWindow::Session, key);
            }
            record.key = Some(key);
        }
        if record.key.is_none()
            && self.coding.key.columns.is_some()
            && self.coding.preserves_key_bytes()
        {
            // The key comes from the value. A record that does not decode is handled by `on-error` later.
            let found = self.decode_record(record, true, decoded, &mut |_| bail!("no guest"));
            record.key = found.ok().and_then(|(found, _)| found.key);
        }
        Ok(record)
    }
}
