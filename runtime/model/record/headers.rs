//! A record's headers, kept in the packed form that `wit/` describes.
//!
//! Each name and each value is a little-endian `i32` length, followed by that many bytes.

use anyhow::{Result, ensure};

/// The length that stands for null in the packed form.
pub(super) const NULL_LENGTH: i32 = -1;

/// A name and a value.
type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Packed headers that are known to be well formed. Names are bytes: Kafka does not check them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(pub(super) &'a [u8]);

impl<'a> Headers<'a> {
    /// Checks bytes that came from outside the host.
    #[inline]
    pub fn parse(packed: &'a [u8]) -> Result<Self> {
        let mut rest = packed;
        while !rest.is_empty() {
            ensure!(take_header(&mut rest).is_some(), "a header's length is out of range");
        }
        Ok(Self(packed))
    }

    #[inline]
    pub fn packed(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The value of the first header of this name, if the value is an integer in decimal.
    #[inline]
    pub fn number(self, wanted: &[u8]) -> Option<i64> {
        let (_, value) = self.iter().find(|&(name, _)| name == wanted)?;
        str::from_utf8(value?).ok()?.parse().ok()
    }

    /// The headers before the last, and the last header.
    #[inline]
    pub fn split_last(self) -> Option<(Self, Header<'a>)> {
        let (name, value) = self.iter().last()?;
        let size = 2 * size_of::<i32>() + name.len() + value.map_or(0, <[u8]>::len);
        Some((Self(&self.0[..self.0.len() - size]), (name, value)))
    }

    /// Names and values, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Header<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || take_header(&mut rest))
    }
}

/// The length of a part in the packed form. Neither Kafka nor a guest can hand over a part of 2 GiB or more.
#[inline]
pub(super) fn packed_length(part: Option<&[u8]>) -> i32 {
    part.map_or(NULL_LENGTH, |bytes| bytes.len() as i32)
}

/// Takes a header from the start of `rest`. Returns `None` at the end, or if the bytes are malformed.
#[inline]
fn take_header<'a>(rest: &mut &'a [u8]) -> Option<Header<'a>> {
    // A name may not be null.
    let name = take_nullable(rest)??;
    let value = take_nullable(rest)?;
    Some((name, value))
}

/// Takes a name or a value. The outer `None` means malformed bytes, and the inner `None` means null.
#[inline]
fn take_nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, tail) = rest.split_first_chunk()?;
    *rest = tail;
    match i32::from_le_bytes(*length) {
        NULL_LENGTH => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Headers being built.
#[derive(Clone, Debug, Default)]
pub struct HeadersBuf(Vec<u8>);

impl HeadersBuf {
    #[inline]
    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        for part in [Some(name), value] {
            self.0.extend(packed_length(part).to_le_bytes());
            self.0.extend_from_slice(part.unwrap_or_default());
        }
    }

    /// Replaces the contents with a copy of `headers`.
    #[inline]
    pub fn set(&mut self, headers: Headers<'_>) {
        headers.0.clone_into(&mut self.0);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn headers(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

impl From<Headers<'_>> for HeadersBuf {
    #[inline]
    fn from(headers: Headers<'_>) -> Self {
        Self(headers.0.to_vec())
    }
}
