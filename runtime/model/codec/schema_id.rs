//! How a record names its schema: in a prefix of its key or value, or in a header.

use std::fmt;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::coding::RecordPart;
use crate::record::{Headers, HeadersBuf};

/// The byte that says which kind of id follows.
const NUMBER: u8 = 0;
const GUID: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// A number, which is unique only within one of the registry's contexts.
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    /// Takes an id from the start of a prefix or a header. In Protobuf, the indexes of a message follow it.
    #[inline]
    pub(super) fn take(bytes: &mut &[u8]) -> Option<Self> {
        match *bytes.split_off_first()? {
            NUMBER => {
                Some(Self::Number(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?)))
            }
            GUID => Uuid::from_slice(bytes.split_off(..16)?).ok().map(Self::Guid),
            _ => None,
        }
    }

    pub(super) fn prefix(number: u32) -> Vec<u8> {
        [&[NUMBER][..], &number.to_be_bytes()].concat()
    }
}

impl RecordPart {
    fn header_name(self) -> &'static [u8] {
        if self == Self::Key { b"__key_schema_id" } else { b"__value_schema_id" }
    }

    /// The header that names this part's schema, if the record has one.
    #[inline]
    pub(super) fn schema_header(self, headers: Headers<'_>) -> Option<&[u8]> {
        headers.iter().filter(|(name, _)| *name == self.header_name()).last()?.1
    }
}

/// The headers, without those that name the schemas of `parts`. Such a header would be wrong for a part that has
/// been decoded, or written anew.
#[inline]
pub fn without_schema_ids<'a>(
    headers: Headers<'a>,
    parts: &[RecordPart],
    buffer: &'a mut HeadersBuf,
) -> Headers<'a> {
    let is_stale = |name: &[u8]| parts.iter().any(|part| part.header_name() == name);
    if !headers.iter().any(|(name, _)| is_stale(name)) {
        return headers;
    }
    buffer.clear();
    for (name, value) in headers.iter().filter(|(name, _)| !is_stale(name)) {
        buffer.push(name, value);
    }
    buffer.headers()
}

/// A key or a value, with the header that names its schema if it has one.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub bytes: &'a [u8],
    pub header: Option<&'a [u8]>,
}

impl<'a> Payload<'a> {
    pub fn names_schema(&self) -> bool {
        self.header.is_some() || crate::value::has_schema_id(self.bytes)
    }

    /// Takes the id from the header, or else from the start of the bytes.
    #[inline]
    pub fn take_id(&mut self) -> Result<SchemaId> {
        SchemaId::take(self.framing()).context(
            "it does not begin with the id of a schema; if the topic uses no registry, set `registry = false`",
        )
    }

    /// Where the id and the message's indexes are.
    #[inline]
    pub fn framing(&mut self) -> &mut &'a [u8] {
        self.header.as_mut().unwrap_or(&mut self.bytes)
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}
