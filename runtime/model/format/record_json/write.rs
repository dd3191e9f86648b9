//! Prints a record as one line of JSON, straight to the output.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use smallvec::SmallVec;

use crate::json;
use crate::record::{Headers, Record};
use crate::types::Format;

/// Where a record is, or is going.
#[derive(Clone, Copy, Debug)]
pub struct RecordLocation<'a> {
    pub topic: &'a str,
    pub partition: u32,
    /// `None` for a record that is not in a topic yet. The printed line then has no offset.
    pub offset: Option<i64>,
}

/// Writes the record and a line break, in many small writes: give it a buffered output.
pub fn write_record(
    out: &mut impl Write,
    at: RecordLocation<'_>,
    record: Record<'_>,
    format: Format,
) -> io::Result<()> {
    put(out, "{\"topic\":", at.topic)?;
    put(out, ",\"partition\":", at.partition)?;
    if let Some(offset) = at.offset {
        put(out, ",\"offset\":", offset)?;
    }
    match as_text(record.key) {
        Ok(text) => put(out, ",\"key\":", text)?,
        Err(bytes) => write!(out, ",\"key_base64\":\"{}\"", base64(bytes))?,
    }
    match as_text(record.value) {
        Ok(Some(text)) if format == Format::Json && json::is_valid(text) => {
            put_json_value(out, text)?
        }
        Ok(text) => put(out, ",\"value\":", text)?,
        Err(bytes) => write!(out, ",\"value_base64\":\"{}\"", base64(bytes))?,
    }
    put(out, ",\"timestamp\":", record.timestamp)?;
    put_headers(out, record.headers)?;
    out.write_all(b"}\n")
}

fn put(out: &mut impl Write, prefix: &str, value: impl Serialize) -> io::Result<()> {
    out.write_all(prefix.as_bytes())?;
    Ok(serde_json::to_writer(out, &value)?)
}

/// Text or null, or else the bytes that are not UTF-8.
fn as_text(part: Option<&[u8]>) -> Result<Option<&str>, &[u8]> {
    part.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose()
}

fn base64(bytes: &[u8]) -> impl std::fmt::Display {
    Base64Display::new(bytes, &BASE64_STANDARD)
}

/// JSON without its white space, or `None` if the text is not JSON.
pub fn as_one_line(text: &str) -> Option<String> {
    if !json::is_valid(text) {
        return None;
    }
    let mut line = Vec::with_capacity(text.len());
    json::compact(text, &mut line);
    String::from_utf8(line).ok()
}

/// Writes a JSON value byte for byte, unless it must be compacted to fit on one line.
fn put_json_value(out: &mut impl Write, value: &str) -> io::Result<()> {
    out.write_all(b",\"value\":")?;
    if memchr::memchr2(b'\n', b'\r', value.as_bytes()).is_none() {
        return out.write_all(value.as_bytes());
    }
    let mut line = Vec::with_capacity(value.len());
    json::compact(value, &mut line);
    out.write_all(&line)
}

fn put_headers(out: &mut impl Write, headers: Headers<'_>) -> io::Result<()> {
    if headers.is_empty() {
        return out.write_all(b",\"headers\":{}");
    }
    let [open, within, between, close] =
        if fits_an_object(headers) { ["{", ":", ",", "}"] } else { ["[[", ",", "],[", "]]"] };
    out.write_all(b",\"headers\":")?;
    for (index, (name, value)) in headers.iter().enumerate() {
        put_header_part(out, if index == 0 { open } else { between }, Some(name))?;
        put_header_part(out, within, value)?;
    }
    out.write_all(close.as_bytes())
}

/// Whether the headers' names are all different and all UTF-8.
fn fits_an_object(headers: Headers<'_>) -> bool {
    let mut names: SmallVec<[_; 8]> = headers.iter().map(|(name, _)| name).collect();
    names.sort_unstable();
    names.is_sorted_by(|a, b| a < b) && names.iter().all(|name| str::from_utf8(name).is_ok())
}

fn put_header_part(out: &mut impl Write, prefix: &str, part: Option<&[u8]>) -> io::Result<()> {
    match as_text(part) {
        Ok(text) => put(out, prefix, text),
        Err(bytes) => write!(out, "{prefix}{{\"base64\":\"{}\"}}", base64(bytes)),
    }
}
