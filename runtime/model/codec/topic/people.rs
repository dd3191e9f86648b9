//! A topic's records as commands print them, and as people write them.

use anyhow::{Context, Error, Result};

use super::{Buffers, TopicCodec};
use crate::codec::part::{Recent, is_framed};
use crate::codec::{Encoding, KeyWindow, Outage, Part, Window};
use crate::format::Row;
use crate::json;
use crate::record::Record;
use crate::types::Format;

impl TopicCodec {
    /// A topic's record for people, with the format of its value. What does not decode is left as it
    /// is, and the cause is returned too. Whatever names a schema in the registry is decoded by that.
    pub fn show<'a>(
        &self,
        record: Record<'a>,
        buffers: &'a mut Buffers,
    ) -> Result<(Record<'a>, Format, Option<Error>)> {
        let Buffers { key, value, headers, stages: [first, second, _], recent, .. } = buffers;
        let (mut format, mut trouble) = (self.coding.value.encoding.format(), None);
        let mut record =
            self.without_window(record, headers).map_err(|it| trouble = Some(it)).unwrap_or(record);
        let mut settle = |shown: Result<bool>, is_asked: bool| match shown {
            Err(error) if error.is::<Outage>() => Err(error),
            Err(error) => {
                trouble = trouble.take().or(is_asked.then_some(error));
                Ok(false)
            }
            shown => shown,
        };
        if let Some(bytes) = record.key {
            let is_asked = self.coding.key.encoding.format() == Format::Json;
            let mut show = || -> Result<bool> {
                let json = match is_asked {
                    true => self.key_json(bytes, &mut recent[0], [first, second])?,
                    false if self.guess(Part::Key, bytes, &mut recent[0], first)? => {
                        str::from_utf8(first)?
                    }
                    false => return Ok(false),
                };
                json::text(json)?.as_bytes().clone_into(key);
                Ok(true)
            };
            if settle(show().context("the key"), is_asked)? {
                record.key = Some(key);
            }
        }
        if let Some(bytes) = record.value {
            let is_asked = !self.coding.value.encoding.is_plain() && !self.coding.is_custom;
            let mut show = || {
                if !is_asked {
                    return self.guess(Part::Value, bytes, &mut recent[1], value);
                }
                let (json, is_deletion) =
                    self.read_value(bytes, &mut recent[1], [first, second], &mut |it| {
                        Ok(it.into())
                    })?;
                if is_deletion { &b"null"[..] } else { json.as_bytes() }.clone_into(value);
                Ok(true)
            };
            if settle(show().context("the value"), is_asked)? {
                (record.value, format) = (Some(&value[..]), Format::Json);
            } else if is_asked {
                format = Format::Bytes;
            }
        }
        Ok((record, format, trouble))
    }

    /// Decodes what is framed, unless it was asked for as bytes.
    fn guess(
        &self,
        part: Part,
        bytes: &[u8],
        recent: &mut Recent,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let (codec, usual) = if part == Part::Key {
            (&self.key, Encoding::Text)
        } else {
            (&self.value, Encoding::Json)
        };
        out.clear();
        let is_likely = self.coding.is_framed && codec.coding.encoding == usual && is_framed(bytes);
        Ok(is_likely && codec.decode_framed(bytes, recent, out).map(|()| true)?)
    }

    /// How the values in a file are to be read for [`Self::take`].
    pub fn file_format(&self) -> Format {
        match self.coding.value.encoding {
            Encoding::Csv => Format::Text,
            other => other.format(),
        }
    }

    /// A record that people wrote, as its topic is to have it. What they gave in base64 is so already.
    pub fn take<'a>(
        &self,
        row: Row<'a>,
        [encoded, decoded]: &'a mut [Buffers; 2],
    ) -> Result<Record<'a>> {
        let (Buffers { key, value, stages: [spare, ..], .. }, mut record) = (encoded, row.record);
        let encoding = self.coding.value.encoding;
        if let Some(text) = record.value.filter(|_| !row.is_exact[1] && !encoding.is_plain()) {
            let text = str::from_utf8(text)?;
            // A file's rows are objects, which a throwaway run can match to columns by name.
            let is_row = encoding == Encoding::Csv && !self.is_scratch && text.starts_with("{\"");
            if is_row || !matches!(encoding, Encoding::Csv | Encoding::Debezium) {
                self.value.encode(json::check(text)?, value).context("the value")?;
                record.value = Some(value);
            }
        }
        if let Some(text) = record.key.filter(|_| !row.is_exact[0]) {
            match self.coding.key.encoding {
                Encoding::Text | Encoding::Bytes | Encoding::Debezium => text.clone_into(key),
                _ => self.write_key(text, spare, key).context("the key")?,
            }
            if let Some(windows) = self.coding.windows {
                let window = Window::of(record.headers)
                    .context("it needs the headers `window-start` and `window-end`")?;
                window.add_to_key(windows == KeyWindow::Session, key);
            }
            record.key = Some(key);
        }
        if record.key.is_none() && self.coding.key.columns.is_some() && self.coding.keeps_keys() {
            // One that does not decode meets `on-error` later.
            let found = self.read_keyed(record, true, decoded, &mut |_| anyhow::bail!("no guest"));
            record.key = found.ok().and_then(|(found, _)| found.key);
        }
        Ok(record)
    }
}
