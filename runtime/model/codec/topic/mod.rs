//! A record's way from a topic to a task, and back.

mod people;

use anyhow::{Context, Result};

use super::coding::{Encoding, Part, TopicCoding};
use super::part::{Codec, Recent, is_framed};
use super::registry::Registry;
use super::windows::Window;
use super::{debezium, keys};
use crate::fields::Presence;
use crate::json::{self, Members};
use crate::record::{HeadersBuf, Record, check_size};
use crate::types::{Format, fit_columns};

pub struct TopicCodec {
    pub coding: TopicCoding,
    key: Codec,
    value: Codec,
    is_scratch: bool,
}

/// Calls the guest's function that decodes or encodes values, with JSON.
pub type Custom<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

/// What a record that has been through a codec borrows from.
#[derive(Default)]
pub struct Buffers {
    key: Vec<u8>,
    value: Vec<u8>,
    headers: HeadersBuf,
    stages: [Vec<u8>; 3],
    recent: [Recent; 2],
    /// Which of the value's columns the records have had.
    pub presence: Presence,
}

impl TopicCodec {
    /// One that `writes` registers its schemas.
    pub fn open(coding: &TopicCoding, writes: bool, registry: &Registry) -> Result<Self> {
        let open = |part| {
            Codec::open(coding, part, writes, registry)
                .with_context(|| format!("the {part}s of topic `{}`", coding.topic))
        };
        Ok(Self {
            coding: coding.clone(),
            key: open(Part::Key)?,
            value: open(Part::Value)?,
            is_scratch: registry.is_scratch,
        })
    }

    /// A record as steps see it, and whether it deletes the row that is its value.
    pub fn read<'a>(
        &self,
        record: Record<'a>,
        buffers: &'a mut Buffers,
        custom: Custom,
    ) -> Result<(Record<'a>, bool)> {
        // A key that is taken from the value says nothing of where the record is.
        self.read_keyed(record, !self.coding.keeps_keys(), buffers, custom)
    }

    fn read_keyed<'a>(
        &self,
        record: Record<'a>,
        finds_key: bool,
        buffers: &'a mut Buffers,
        custom: Custom,
    ) -> Result<(Record<'a>, bool)> {
        let Buffers { key, value, headers, stages: [first, second, key_row], recent, presence } =
            buffers;
        let mut record = self.without_window(record, headers)?;
        let (key_columns, value_columns) = (&self.coding.key.columns, &self.coding.value.columns);
        let is_key_plain =
            self.coding.key.encoding.format() != Format::Json && key_columns.is_none();
        key_row.clear();
        if let Some(bytes) = record.key.filter(|_| !is_key_plain) {
            self.read_key(bytes, &mut recent[0], [first, second], key_row).context("the key")?;
        }

        let mut is_deletion = false;
        let is_value_plain = self.coding.value.encoding.is_plain()
            && !self.coding.is_custom
            && value_columns.is_none();
        if let Some(bytes) = record.value.filter(|_| !is_value_plain) {
            let row;
            (row, is_deletion) = self
                .read_value(bytes, &mut recent[1], [first, second], custom)
                .context("the value")?;
            if let Some(columns) =
                key_columns.as_ref().filter(|_| finds_key && record.key.is_none() && row != "null")
            {
                keys::fit(row, columns, false, key_row).context("the key in the value")?;
            }
            value.clear();
            match value_columns {
                Some(columns) if row != "null" => {
                    let is_bare = columns.len() == 1 && !row.starts_with('{');
                    let given = keys::fields(row, columns, is_bare).context("the value")?;
                    fit_columns(columns, &given, value).context("the value")?;
                    // A deletion may have nothing but the key.
                    if !is_deletion {
                        presence.note(columns, &given);
                    }
                    self.add_key_columns(key_row, value)?;
                }
                _ => value.extend_from_slice(row.as_bytes()),
            }
            if self.coding.value.encoding == Encoding::Debezium && !is_deletion {
                debezium::check_whole(str::from_utf8(value)?)?;
            }
            record.value = (row != "null").then_some(value);
        }
        if !key_row.is_empty() {
            record.key = keys::from_json(str::from_utf8(key_row)?, key)?.then_some(key);
        }
        check_size("the decoded record", record.size())?;
        Ok((record, is_deletion))
    }

    fn without_window<'a>(
        &self,
        record: Record<'a>,
        headers: &'a mut HeadersBuf,
    ) -> Result<Record<'a>> {
        let Some((windows, key)) = self.coding.windows.zip(record.key) else { return Ok(record) };
        let (key, window) = windows.split(key)?;
        headers.set(record.headers);
        if Window::of(record.headers) != Some(window) {
            window.add_to(headers);
        }
        Ok(Record { key: Some(key), headers: headers.headers(), ..record })
    }

    fn read_key(
        &self,
        bytes: &[u8],
        recent: &mut Recent,
        buffers: [&mut Vec<u8>; 2],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let json = self.key_json(bytes, recent, buffers)?;
        let Some(columns) = self.coding.key.columns.as_ref().filter(|_| json != "null") else {
            out.extend_from_slice(json.as_bytes());
            return Ok(());
        };
        keys::fit(json, columns, true, out).map_err(|error| match self.coding.key.encoding {
            Encoding::Text if matches!(bytes.len(), 4 | 8) => {
                anyhow::anyhow!("{error:#}; if Java's serializer wrote it, set KEY_FORMAT='KAFKA'")
            }
            _ => error,
        })
    }

    fn key_json<'a>(
        &self,
        bytes: &'a [u8],
        recent: &mut Recent,
        [first, second]: [&'a mut Vec<u8>; 2],
    ) -> Result<&'a str> {
        let columns = self.coding.key.columns.as_ref();
        second.clear();
        match self.coding.key.encoding {
            Encoding::Text if !columns.is_some_and(keys::are_text) => {
                second.extend_from_slice(
                    keys::to_json(&String::from_utf8_lossy(bytes), false)?.as_bytes(),
                );
            }
            Encoding::Debezium => match self.key.decode(bytes, recent, first) {
                Ok(json) => debezium::key(json, second)?,
                Err(error) if is_framed(bytes) => return Err(error),
                // Kafka Connect can write keys as plain text.
                Err(_) => json::write(str::from_utf8(bytes)?, second),
            },
            _ => return self.key.decode(bytes, recent, first),
        }
        Ok(str::from_utf8(second)?)
    }

    fn read_value<'a>(
        &self,
        bytes: &'a [u8],
        recent: &mut Recent,
        [first, second]: [&'a mut Vec<u8>; 2],
        custom: Custom,
    ) -> Result<(&'a str, bool)> {
        let json = self.value.decode(bytes, recent, first)?;
        second.clear();
        let mut is_deletion = false;
        if self.coding.is_custom {
            second.extend_from_slice(json::check(&custom(json)?)?.as_bytes());
        } else if self.coding.value.encoding == Encoding::Debezium {
            is_deletion = debezium::change(json, second)?;
        } else {
            return Ok((json, false));
        }
        Ok((str::from_utf8(second)?, is_deletion))
    }

    /// Puts them before those of a row.
    fn add_key_columns(&self, key_row: &[u8], row: &mut Vec<u8>) -> Result<()> {
        let Some(columns) = &self.coding.key.columns else { return Ok(()) };
        let mut nulls = Vec::new();
        let key_row = match key_row {
            [b'{', ..] => key_row,
            _ => keys::fit("{}", columns, false, &mut nulls).map(|()| &nulls)?,
        };
        let comma = (row.len() > 2).then_some(b',');
        row.splice(..1, key_row[..key_row.len() - 1].iter().copied().chain(comma));
        Ok(())
    }

    /// A step's record as its topic is to have it, but for any window in the key. `format` is its value's.
    pub fn write<'a>(
        &self,
        mut record: Record<'a>,
        format: Format,
        buffers: &'a mut Buffers,
        custom: Custom,
    ) -> Result<Record<'a>> {
        let Buffers { key, value, stages: [first, second, _], .. } = buffers;
        if let Some(text) = record.key.filter(|_| {
            self.coding.key.encoding.format() == Format::Json || !self.coding.keeps_keys()
        }) {
            self.write_key(text, first, key).context("the key")?;
            record.key = Some(key);
        }
        let is_plain = self.coding.value.encoding.is_plain()
            && !self.coding.is_custom
            && self.coding.value.columns.is_none();
        if let Some(bytes) = record.value.filter(|_| !is_plain) {
            first.clear();
            match format {
                Format::Json => {
                    first.extend_from_slice(json::check(str::from_utf8(bytes)?)?.as_bytes())
                }
                Format::Text => json::write(str::from_utf8(bytes)?, first),
                Format::Bytes => json::write_bytes(bytes, first),
            }
            let is_there = self
                .write_value(str::from_utf8(first)?, second, value, custom)
                .context("the value")?;
            record.value = is_there.then_some(value);
        }
        check_size("the encoded record", record.size())?;
        Ok(record)
    }

    fn write_key(&self, text: &[u8], row: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        let columns = self.coding.key.columns.as_ref();
        let json = keys::to_json(
            str::from_utf8(text).context("it is not UTF-8")?,
            columns.is_some_and(keys::are_text),
        )?;
        let fields = self.key.fields();
        let fields =
            fields.as_ref().map(|fields| Vec::from_iter(fields.iter().map(String::as_str)));
        row.clear();
        let Some(columns) = columns else {
            let Some(fields) = fields else { return self.key.encode(&json, out) };
            keys::named(&json, &fields)?.write(row);
            return self.key.encode(str::from_utf8(row)?, out);
        };
        keys::fit(&json, columns, true, row)?;
        let row = str::from_utf8(row)?;
        match (&columns[..], json::members(row)?.values().next(), fields.as_deref()) {
            ([(name, kind)], Some(only), Some([field]))
                if !kind.is_composite() || field.eq_ignore_ascii_case(name) =>
            {
                let mut wrapped = Vec::new();
                Members(vec![((*field).into(), only)]).write(&mut wrapped);
                self.key.encode(str::from_utf8(&wrapped)?, out)
            }
            ([_], Some(only), _) => self.key.encode(only, out),
            _ => self.key.encode(row, out),
        }
    }

    /// Returns false if the value is to be null.
    fn write_value(
        &self,
        json: &str,
        row: &mut Vec<u8>,
        out: &mut Vec<u8>,
        custom: Custom,
    ) -> Result<bool> {
        let (mut json, answer) = (json, &mut String::new());
        if let Some(columns) = self.coding.value.columns.as_ref().filter(|_| json != "null") {
            row.clear();
            keys::fit(json, columns, !json.starts_with('{'), row)?;
            json = str::from_utf8(row)?;
            if self.coding.holds_one_value() {
                json = json::members(json)?.values().next().unwrap_or("null");
            }
        }
        if self.coding.is_custom {
            *answer = custom(json)?;
            json = json::check(answer)?;
        }
        Ok(json != "null" && self.value.encode(json, out).map(|()| true)?)
    }
}
