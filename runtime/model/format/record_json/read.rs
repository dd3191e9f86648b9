//! Builds a record from JSON that holds either a whole record or only its value.

use std::borrow::Cow;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::diagnostic::{excerpt, nearest};
use crate::fields::time;
use crate::json;
use crate::record::time::Millis;
use crate::record::{FileRecord, HeadersBuf, Record, check_size};
use crate::types::Format;

/// The members that a whole record may have.
const NAMES: [&str; 9] = [
    "key",
    "key_base64",
    "value",
    "value_base64",
    "timestamp",
    "headers",
    "partition",
    "topic",
    "offset",
];

const PLAIN_VALUES_HELP: &str = "if the file holds plain values, leave out --records";

/// The record that was read last, in buffers that the next record reuses.
#[derive(Debug, Default)]
pub struct RecordBuffer {
    key: NullableBytes,
    value: NullableBytes,
    headers: HeadersBuf,
    timestamp: Option<Millis>,
    partition: Option<u32>,
    is_key_base64: bool,
    is_value_base64: bool,
}

/// Bytes or null, in a buffer that keeps its capacity either way.
#[derive(Debug, Default)]
struct NullableBytes {
    bytes: Vec<u8>,
    present: bool,
}

impl NullableBytes {
    fn set(&mut self, bytes: Option<&[u8]>) {
        self.bytes.clear();
        self.bytes.extend_from_slice(bytes.unwrap_or_default());
        self.present = bytes.is_some();
    }

    fn get(&self) -> Option<&[u8]> {
        self.present.then_some(&self.bytes)
    }
}

impl RecordBuffer {
    pub fn file_record(&self, line: u64) -> FileRecord<'_> {
        let record = Record {
            key: self.key.get(),
            value: self.value.get(),
            headers: self.headers.headers(),
            timestamp: self.timestamp.unwrap_or(0),
        };
        FileRecord {
            record,
            line,
            partition: self.partition,
            has_timestamp: self.timestamp.is_some(),
            is_base64: [self.is_key_base64, self.is_value_base64],
        }
    }

    /// Takes valid, trimmed JSON as the value, and leaves the other parts as they are.
    pub fn read_value(&mut self, value: &str, format: Format) -> Result<()> {
        json::check_depth(value)?;
        match format {
            Format::Json => self.value.set((value != "null").then_some(value.as_bytes())),
            Format::Text | Format::Bytes => self.value.set(text(value)?.as_deref()),
        }
        Ok(())
    }

    /// Takes valid JSON as a whole record.
    pub fn read_record(&mut self, object: &str, format: Format) -> Result<()> {
        let members = json::members_of_wrapper(object, || {
            anyhow!("{} is not a whole record; {PLAIN_VALUES_HELP}", excerpt(object))
        })?;

        self.key.set(None);
        self.headers.clear();
        self.timestamp = None;
        self.partition = None;
        self.is_key_base64 = members.iter().any(|(name, _)| name == "key_base64");
        self.is_value_base64 = members.iter().any(|(name, _)| name == "value_base64");
        let mut seen = SmallVec::<[_; NAMES.len()]>::new();
        for (name, member) in &members {
            if !NAMES.contains(&name.as_ref()) {
                return Err(unknown_member(name));
            }
            let part = name.trim_end_matches("_base64");
            ensure!(!seen.contains(&part), "the record gives its `{part}` twice; keep one");
            seen.push(part);
            self.read_member(name, member, format).map_err(|error| anyhow!("`{name}`: {error}"))?;
        }
        ensure!(
            seen.contains(&"value"),
            "the record has no `value`; for a tombstone, write `\"value\":null`"
        );
        check_size("the record", self.file_record(0).record.size())
    }

    fn read_member(&mut self, name: &str, member: &str, format: Format) -> Result<()> {
        match (name, member) {
            ("value" | "value_base64", "null") => self.value.set(None),
            (_, "null") => {}
            ("key", _) => self.key.set(text(member)?.as_deref()),
            ("key_base64", _) => self.key.set(Some(&base64(&json::text(member)?)?)),
            ("value", _) => self.read_value(member, format)?,
            ("value_base64", _) => self.value.set(Some(&base64(&json::text(member)?)?)),
            ("timestamp", _) => self.timestamp = Some(time::from_json(member)?),
            ("headers", _) => self.read_headers(member)?,
            ("partition", _) => {
                let number = member.parse().map_err(|_| {
                    anyhow!("{} is not a partition; write a whole number from 0", excerpt(member))
                })?;
                self.partition = Some(number);
            }
            // A printed record has these members, but they are not part of the record.
            ("topic" | "offset", _) => {}
            _ => return Err(unknown_member(name)),
        }
        Ok(())
    }

    fn read_headers(&mut self, headers: &str) -> Result<()> {
        let mut members = Vec::new();
        if json::for_each_member(headers, |name, value| members.push((name, value))).is_some() {
            for (name, value) in members {
                self.headers.push(name.as_bytes(), header_part(value)?.as_deref());
            }
            return Ok(());
        }
        let pairs: Vec<[&RawValue; 2]> = serde_json::from_str(headers)
            .map_err(|_| anyhow!("write an object, or a list of [name, value] pairs"))?;
        for [name, value] in pairs {
            let name = header_part(name.get())?.context("a name is null; write a string")?;
            self.headers.push(&name, header_part(value.get())?.as_deref());
        }
        Ok(())
    }
}

fn unknown_member(name: &str) -> Error {
    let help = match nearest(name, NAMES) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("it has {}; {PLAIN_VALUES_HELP}", NAMES.join(", ")),
    };
    anyhow!("a whole record has no {}; {help}", excerpt(name))
}

/// The bytes of a value's text, or `None` for null.
fn text(value: &str) -> Result<Option<Cow<'_, [u8]>>> {
    Ok(match json::text(value)? {
        _ if value == "null" => None,
        Cow::Borrowed(text) => Some(text.as_bytes().into()),
        Cow::Owned(text) => Some(text.into_bytes().into()),
    })
}

fn base64(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|_| {
        anyhow!("{} is not base64; use the standard alphabet, padded with =", excerpt(text))
    })
}

/// Reads a header's name or value: text, null, or an object that holds base64.
fn header_part(value: &str) -> Result<Option<Cow<'_, [u8]>>> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Binary {
        base64: String,
    }

    if !value.starts_with(['{', '[']) {
        return text(value);
    }
    match serde_json::from_str::<Binary>(value) {
        Ok(binary) if value.starts_with('{') => Ok(Some(base64(&binary.base64)?.into())),
        _ => bail!("{} should be a string, null or {{\"base64\":\"…\"}}", excerpt(value)),
    }
}
