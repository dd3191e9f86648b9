//! Reads and builds records' values in either of their encodings, JSON text or a binary row.

use std::borrow::Cow;

use anyhow::{Context, Error, Result, anyhow};

use super::row::{self, DAMAGED, Part, tag};
use super::{TemporalKind, Value};
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::json;

/// The length of the prefix in Confluent's wire format: a zero, and the four bytes of a schema's id.
const SCHEMA_ID_BYTES: usize = 5;

/// A record's value, or a part of one, that has not been decoded.
#[derive(Clone, Copy, Debug)]
pub enum Encoded<'a> {
    Json(&'a str),
    Row(Part<'a>),
}

/// Where a part lies in a record's value.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    tag: u8,
    start: u32,
    length: u32,
}

impl Position {
    #[inline]
    pub fn open(self, value: &[u8]) -> Result<Encoded<'_>> {
        let payload = &value[self.start as usize..][..self.length as usize];
        Encoded::from_part(Part { tag: self.tag, payload })
    }
}

/// Whether the bytes begin as Confluent's wire format does.
#[inline]
pub fn has_schema_id(bytes: &[u8]) -> bool {
    bytes.len() >= SCHEMA_ID_BYTES && bytes[0] == 0
}

/// A record's value as it is given to a guest, a topic or a person. A row becomes JSON, in `buffer`. Any other
/// bytes stay as they are, and so do those that only begin as a row does.
#[inline]
pub fn as_json<'a>(value: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if row::is_row(value)
        && let Ok(decoded) = row::open(value).and_then(Part::read)
    {
        buffer.clear();
        decoded.write_json(buffer);
        return buffer;
    }
    value
}

impl<'a> Encoded<'a> {
    pub const NULL: Self = Self::Json("null");

    /// Opens a record's value, and checks it if it is JSON.
    #[inline]
    pub fn new(value: &'a [u8]) -> Result<Self> {
        match Self::unchecked(value)? {
            Self::Json(text) => json::check(text).map(Self::Json),
            row => Ok(row),
        }
    }

    /// Opens a record's value without checking it, because [`Self::for_each_member`] will, or because it has been
    /// checked before. JSON may follow the prefix that Confluent's serializer gives it.
    #[inline]
    pub fn unchecked(value: &'a [u8]) -> Result<Self> {
        if row::is_row(value) {
            return Self::from_part(row::open(value)?);
        }
        let start = if has_schema_id(value) { SCHEMA_ID_BYTES } else { 0 };
        Ok(Self::Json(json::utf8(&value[start..])?.trim_ascii()))
    }

    #[inline]
    fn from_part(part: Part<'a>) -> Result<Self> {
        match part.tag {
            tag::JSON => str::from_utf8(part.payload).map(Self::Json).context(DAMAGED),
            _ => Ok(Self::Row(part)),
        }
    }

    /// The position of a part that was found in `value`.
    #[inline]
    pub fn position_in(self, value: &[u8]) -> Position {
        let Part { tag, payload } = match self {
            Self::Json(text) => Part { tag: tag::JSON, payload: text.as_bytes() },
            Self::Row(part) => part,
        };
        let start = payload.first().and_then(|first| value.element_offset(first));
        debug_assert!(start.is_some() || payload.is_empty(), "a part lies outside its value");
        Position { tag, start: start.unwrap_or(0) as u32, length: payload.len() as u32 }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Json("null") | Self::Row(Part { tag: tag::NULL, .. }))
    }

    /// The value with its types. JSON stays text.
    #[inline]
    pub fn value(self) -> Result<Value<'a>> {
        match self {
            Self::Json(text) => Ok(Value::Json(text.into())),
            Self::Row(part) => part.read(),
        }
    }

    /// The value as expressions compute with it.
    #[inline]
    pub fn plain(self) -> Result<Value<'a>> {
        match self {
            Self::Json(text) => Value::from_checked(text),
            Self::Row(part) => part.read()?.plain(),
        }
    }

    /// As [`Self::plain`], but an instant or a date that JSON would spell as text stays a time. Such texts do not
    /// sort as their times do.
    #[inline]
    pub fn comparable(self) -> Result<Value<'a>> {
        match self {
            Self::Row(part @ Part { tag: tag::TEMPORAL, .. }) => match part.read()? {
                Value::Temporal(time) if !time.is_number && time.kind != TemporalKind::Time => {
                    Ok(Value::Temporal(time))
                }
                other => other.plain(),
            },
            _ => self.plain(),
        }
    }

    /// The value as JSON, which is written to `buffer` unless it is JSON already.
    #[inline]
    pub fn to_json<'b>(self, buffer: &'b mut Vec<u8>) -> Result<&'b str>
    where
        'a: 'b,
    {
        match self {
            Self::Json(text) => Ok(text),
            Self::Row(part) => {
                buffer.clear();
                part.read()?.write_json(buffer);
                Ok(str::from_utf8(buffer)?)
            }
        }
    }

    /// Hands each member of an object to `visit`, in order. A union has a member that is named after its
    /// branch, and then any members of its value. `wanted` names a member for the error, if this is no object.
    #[inline]
    pub fn for_each_member(self, wanted: &str, mut visit: impl FnMut(&[u8], Self)) -> Result<()> {
        let mut part = match self {
            Self::Json(text) => {
                let visit = |name: Cow<str>, member| visit(name.as_bytes(), Self::Json(member));
                return json::for_each_member(text, visit)
                    .ok_or_else(|| self.not_an_object(wanted));
            }
            Self::Row(part @ Part { tag: tag::OBJECT | tag::MAP | tag::UNION, .. }) => part,
            Self::Row(_) => return Err(self.not_an_object(wanted)),
        };
        while !part.payload.is_empty() {
            let name = row::take_sized(&mut part.payload).context(DAMAGED)?;
            let member = Part::take(&mut part.payload).context(DAMAGED)?;
            visit(name, Self::from_part(member)?);
            if part.tag == tag::UNION && matches!(member.tag, tag::OBJECT | tag::MAP) {
                part = member;
            }
        }
        Ok(())
    }

    /// The names of an object's members, for an error message.
    #[cold]
    pub fn member_names(self) -> Vec<String> {
        let mut names = Vec::new();
        // What is no object has no names.
        let _ =
            self.for_each_member("", |name, _| names.push(String::from_utf8_lossy(name).into()));
        names
    }

    #[cold]
    fn not_an_object(self, wanted: &str) -> Error {
        let buffer = &mut Vec::new();
        let text = match self.to_json(buffer) {
            Ok(text) => text,
            Err(error) => return error,
        };
        if let Err(error) = json::check_depth(text) {
            return error;
        }
        match json::check_syntax(text) {
            Ok(()) => anyhow!(
                "{} is not a JSON object, so it has no field `{}`",
                excerpt(text),
                FieldName(wanted)
            ),
            Err(error) => anyhow!(
                "{}; if the topic holds plain text, set `format = \"text\"` and use ROWVALUE",
                json::not_json(text, &error)
            ),
        }
    }
}

/// Whether a row has a column that a change event left out.
#[inline]
pub fn has_unchanged(value: &[u8]) -> bool {
    let mut has = false;
    if row::is_row(value)
        && let Ok(row @ Encoded::Row(Part { tag: tag::OBJECT, .. })) = Encoded::unchecked(value)
    {
        // A damaged row fails where it is read.
        let _ = row.for_each_member("", |_, column| {
            has |= matches!(column, Encoded::Row(Part { tag: tag::UNCHANGED, .. }))
        });
    }
    has
}

/// A member's name, spelled in advance for both encodings.
#[derive(Clone, Debug)]
pub struct MemberName {
    /// With a comma before it, and a colon after it.
    in_json: Vec<u8>,
    in_row: Vec<u8>,
}

impl MemberName {
    pub fn new(name: &str) -> Self {
        let (mut in_json, mut in_row) = (vec![b','], Vec::new());
        json::write(name, &mut in_json);
        in_json.push(b':');
        row::write_sized(name.as_bytes(), &mut in_row);
        Self { in_json, in_row }
    }
}

/// Writes a record's value that is an object, one member at a time, in either encoding.
pub struct ObjectBuilder<'o> {
    out: &'o mut Vec<u8>,
    /// Where the members start, if the object is a binary row.
    row_start: Option<usize>,
}

impl<'o> ObjectBuilder<'o> {
    /// Begins an object in place of what `out` holds.
    #[inline]
    pub fn new(is_row: bool, out: &'o mut Vec<u8>) -> Self {
        out.clear();
        out.extend_from_slice(if is_row { row::MARKER } else { b"{" });
        Self { row_start: is_row.then(|| row::begin(tag::OBJECT, out)), out }
    }

    /// Begins a member, whose value must follow.
    #[inline]
    pub fn name(&mut self, name: &MemberName) -> &mut Self {
        let spelled = match self.row_start {
            Some(_) => &name.in_row[..],
            None if self.out.len() == 1 => &name.in_json[1..],
            None => &name.in_json[..],
        };
        self.out.extend_from_slice(spelled);
        self
    }

    #[inline]
    pub fn value(&mut self, value: &Value) {
        if self.row_start.is_some() {
            row::write_value(value, self.out)
        } else {
            value.write_json(self.out)
        }
    }

    /// Copies a value without decoding it, unless it is part of a row and the object is JSON.
    #[inline]
    pub fn copy(&mut self, value: Encoded) -> Result<()> {
        match (value, self.row_start) {
            (Encoded::Json(text), None) => self.out.extend_from_slice(text.as_bytes()),
            (Encoded::Json(text), Some(_)) => {
                row::write_payload(tag::JSON, text.as_bytes(), self.out)
            }
            (Encoded::Row(part), None) => part.read()?.write_json(self.out),
            (Encoded::Row(part), Some(_)) => row::write_payload(part.tag, part.payload, self.out),
        }
        Ok(())
    }

    /// How many bytes have been written.
    #[inline]
    pub fn size(&self) -> usize {
        self.out.len()
    }

    #[inline]
    pub fn finish(self) -> &'o [u8] {
        match self.row_start {
            Some(start) => row::end(start, self.out),
            None => self.out.push(b'}'),
        }
        self.out
    }
}
