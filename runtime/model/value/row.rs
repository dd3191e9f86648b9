//! The binary encoding of values. A row carries its own names and types, so it can be read with no schema and
//! no registry, by any version of an application. Stores and repartition topics hold rows, so the encoding must
//! never change.
//!
//! A row is [`MARKER`], and then one value. A value is a tag, the length of its payload as a varint, and the
//! payload. So a reader can pass over a value without looking inside it.
//!
//! On its way from a source straight to a sink, a row may be followed by the bytes that it was decoded from.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use integer_encoding::VarInt as _;

use super::time::{DAY, Nanos, Timestamp};
use super::{Decimal, Members, Temporal, TemporalKind, Value};
use crate::json;

/// What a row begins with. Its first byte is not in any UTF-8 text, so no JSON begins so.
pub const MARKER: &[u8; 4] = b"\xC1row";

/// How deep a row's values may nest. Joins add a level each to what a source allows.
const MAX_DEPTH: usize = 2 * json::MAX_DEPTH;

pub(super) const DAMAGED: &str = "the row is damaged";

/// Enough room for the members of most objects.
const USUAL_MEMBERS: usize = 16;

/// The first byte of a value, with what its payload is.
pub(super) mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    /// Big-endian two's complement, in as few bytes as hold it.
    pub const INT: u8 = 3;
    /// The scale as a varint, and then the unscaled number as for an integer.
    pub const DECIMAL: u8 = 4;
    /// Eight bytes of IEEE 754, big-endian.
    pub const FLOAT: u8 = 5;
    /// UTF-8.
    pub const TEXT: u8 = 6;
    /// The text of one JSON value.
    pub const JSON: u8 = 7;
    pub const BYTES: u8 = 8;
    /// A byte each for the kind, the digits and `is_number`, and then the nanoseconds as for an integer.
    pub const TEMPORAL: u8 = 9;
    /// Values, end to end.
    pub const ARRAY: u8 = 10;
    /// For each member, the length of its name as a varint, the name, and the value.
    pub const OBJECT: u8 = 11;
    /// As for an object.
    pub const MAP: u8 = 12;
    /// As for an object of one member, which is named after the branch.
    pub const UNION: u8 = 13;
    pub const UNCHANGED: u8 = 14;
    /// No value, but an [`Original`](super::Original): eight bytes of its `coding`, and then its `bytes`.
    pub const ORIGINAL: u8 = 15;
}

/// The kinds of time, by the byte that stands for each.
const TEMPORAL_KINDS: [TemporalKind; 4] =
    [TemporalKind::Instant, TemporalKind::LocalInstant, TemporalKind::Date, TemporalKind::Time];

#[inline]
pub fn is_row(bytes: &[u8]) -> bool {
    bytes.starts_with(MARKER)
}

/// Replaces `out` with a row.
#[inline]
pub fn write(value: &Value, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(MARKER);
    write_value(value, out);
}

pub(super) fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(&[tag::NULL, 0]),
        Value::Bool(truth) => {
            out.extend_from_slice(&[if *truth { tag::TRUE } else { tag::FALSE }, 0])
        }
        &Value::Int(number) | &Value::Timestamp(Timestamp { millis: number, nanos: 0 }) => {
            let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
            write_payload(tag::INT, &number.to_be_bytes()[(sign_bits as usize - 1) / 8..], out);
        }
        Value::Timestamp(time) => write_value(&Value::Decimal(time.to_decimal()), out),
        Value::Decimal(number) => {
            let start = begin(tag::DECIMAL, out);
            write_length(number.scale() as usize, out);
            out.extend_from_slice(&number.to_bytes());
            end(start, out);
        }
        Value::Float(number) => write_payload(tag::FLOAT, &number.to_be_bytes(), out),
        Value::Text(text) => write_payload(tag::TEXT, text.as_bytes(), out),
        Value::Json(text) => write_payload(tag::JSON, text.as_bytes(), out),
        Value::Bytes(bytes) => write_payload(tag::BYTES, bytes, out),
        &Value::Temporal(Temporal { nanos, kind, digits, is_number }) => {
            let start = begin(tag::TEMPORAL, out);
            out.extend_from_slice(&[kind as u8, digits, is_number.into()]);
            out.extend_from_slice(&Decimal::new(nanos, 0).to_bytes());
            end(start, out);
        }
        Value::Array(elements) => {
            let start = begin(tag::ARRAY, out);
            for element in elements {
                write_value(element, out);
            }
            end(start, out);
        }
        Value::Object(members) => write_members(tag::OBJECT, members, out),
        Value::Map(members) => write_members(tag::MAP, members, out),
        Value::Union(branch) => write_members(tag::UNION, std::slice::from_ref(branch), out),
        Value::Unchanged => out.extend_from_slice(&[tag::UNCHANGED, 0]),
    }
}

fn write_members(tag: u8, members: &[(Cow<str>, Value)], out: &mut Vec<u8>) {
    let start = begin(tag, out);
    for (name, value) in members {
        write_sized(name.as_bytes(), out);
        write_value(value, out);
    }
    end(start, out);
}

#[inline]
pub(super) fn write_payload(tag: u8, payload: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    write_sized(payload, out);
}

#[inline]
pub(super) fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

#[inline]
fn write_length(length: usize, out: &mut Vec<u8>) {
    match u8::try_from(length) {
        Ok(byte @ ..0x80) => out.push(byte),
        _ => out.extend(length.encode_var_vec()),
    }
}

/// Begins a value whose length is not known yet. Returns where its payload starts, for [`end`].
#[inline]
pub(super) fn begin(tag: u8, out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[tag, 0]);
    out.len()
}

/// Fills in the length of the payload that runs from `start` to the end of `out`.
#[inline]
pub(super) fn end(start: usize, out: &mut Vec<u8>) {
    let mut length = [0; 10];
    let used = (out.len() - start).encode_var(&mut length);
    if used > 1 {
        let end = out.len();
        out.resize(end + used - 1, 0);
        out.copy_within(start..end, start + used - 1);
    }
    out[start - 1..][..used].copy_from_slice(&length[..used]);
}

/// One value of a row, with its payload still encoded.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub(super) tag: u8,
    pub(super) payload: &'a [u8],
}

/// Takes a length, and then so many bytes, from the start of `bytes`.
#[inline]
pub(super) fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(bytes)?;
    bytes.split_off(..length)
}

#[inline]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let (length, used) = match **bytes {
        [byte @ ..0x80, ..] => (byte.into(), 1),
        _ => usize::decode_var(bytes)?,
    };
    *bytes = &bytes[used..];
    Some(length)
}

impl<'a> Part<'a> {
    /// Takes one value from the start of `bytes`.
    #[inline]
    pub(super) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self { tag: *bytes.split_off_first()?, payload: take_sized(bytes)? })
    }

    /// Decodes the value and all that it holds.
    #[inline]
    pub(super) fn read(self) -> Result<Value<'a>> {
        self.read_at(0).context(DAMAGED)
    }

    fn read_at(self, depth: usize) -> Option<Value<'a>> {
        let Self { tag, mut payload } = self;
        Some(match (tag, payload) {
            (tag::NULL, _) => Value::Null,
            (tag::FALSE | tag::TRUE, _) => Value::Bool(tag == tag::TRUE),
            (tag::INT, &[first, ref rest @ ..]) => {
                let start = i64::from(first.cast_signed());
                Value::Int(rest.iter().fold(start, |high, &low| high << 8 | i64::from(low)))
            }
            (tag::DECIMAL, _) => {
                let scale = take_length(&mut payload)?.try_into().ok()?;
                Value::Decimal(Decimal::from_bytes(payload, scale)?)
            }
            (tag::FLOAT, _) => Value::Float(f64::from_be_bytes(payload.try_into().ok()?)),
            (tag::TEXT, _) => Value::Text(str::from_utf8(payload).ok()?.into()),
            (tag::JSON, _) => Value::Json(str::from_utf8(payload).ok()?.into()),
            (tag::BYTES, _) => Value::Bytes(payload.into()),
            (tag::TEMPORAL, &[kind, digits @ ..=9, is_number, ref nanos @ ..]) => {
                let nanos = Decimal::from_bytes(nanos, 0)?.to_i128()?;
                let is_in_range =
                    nanos.unsigned_abs() <= (Nanos::from(i64::MAX) * DAY).unsigned_abs() >> 16;
                let kind = *TEMPORAL_KINDS.get(usize::from(kind)).filter(|_| is_in_range)?;
                Value::Temporal(Temporal { nanos, kind, digits, is_number: is_number != 0 })
            }
            (tag::UNCHANGED, _) => Value::Unchanged,
            _ if depth >= MAX_DEPTH => return None,
            (tag::ARRAY, _) => {
                let mut elements = Vec::new();
                while !payload.is_empty() {
                    elements.push(Self::take(&mut payload)?.read_at(depth + 1)?);
                }
                Value::Array(elements)
            }
            (tag::OBJECT, _) => Value::Object(read_members(payload, depth)?),
            (tag::MAP, _) => Value::Map(read_members(payload, depth)?),
            (tag::UNION, _) => Value::Union(read_members(payload, depth)?.pop()?.into()),
            _ => return None,
        })
    }
}

fn read_members(mut payload: &[u8], depth: usize) -> Option<Members<'_>> {
    // A member takes at least three bytes.
    let mut members = Vec::with_capacity(USUAL_MEMBERS.min(payload.len() / 3));
    while !payload.is_empty() {
        let name = str::from_utf8(take_sized(&mut payload)?).ok()?;
        members.push((name.into(), Part::take(&mut payload)?.read_at(depth + 1)?));
    }
    Some(members)
}

/// The value of a whole row, which is known to begin with [`MARKER`].
#[inline]
pub(super) fn open(row: &[u8]) -> Result<Part<'_>> {
    let mut rest = &row[MARKER.len()..];
    let part = Part::take(&mut rest).context(DAMAGED)?;
    ensure!(rest.is_empty() || Original::of(row).is_some(), DAMAGED);
    Ok(part)
}

/// The bytes that a row was decoded from. An operator that changes a value writes a new row, which has none.
pub struct Original<'a> {
    /// Identifies the encoding and the schema that the bytes were read by.
    pub coding: u64,
    pub bytes: &'a [u8],
}

impl<'a> Original<'a> {
    /// The original that follows a record's value, if that is a row and has one.
    #[inline]
    pub fn of(value: &'a [u8]) -> Option<Self> {
        let mut rest = value.strip_prefix(MARKER)?;
        Part::take(&mut rest)?;
        let part = Part::take(&mut rest).filter(|part| part.tag == tag::ORIGINAL)?;
        let (coding, bytes) = part.payload.split_first_chunk().filter(|_| rest.is_empty())?;
        Some(Self { coding: u64::from_be_bytes(*coding), bytes })
    }

    #[inline]
    pub fn append_to(self, row: &mut Vec<u8>) {
        row.push(tag::ORIGINAL);
        write_length(size_of::<u64>() + self.bytes.len(), row);
        row.extend(self.coding.to_be_bytes());
        row.extend_from_slice(self.bytes);
    }
}
