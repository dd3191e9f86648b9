//! A record's headers, kept in the packed form that `wit/` describes.

use anyhow::{Result, ensure};

/// A name and a value.
type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Packed headers that are known to be well formed. Names are bytes: Kafka does not check them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(pub(super) &'a [u8]);

impl<'a> Headers<'a> {
    /// Checks bytes that came from outside the host.
    pub fn parse(packed: &'a [u8]) -> Result<Self> {
        let mut rest = packed;
        while !rest.is_empty() {
            ensure!(take_header(&mut rest).is_some(), "a header's length is out of range");
        }
        Ok(Self(packed))
    }

    pub fn packed(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The first header of this name, if it holds a number in decimal.
    pub fn number(self, wanted: &[u8]) -> Option<i64> {
        let (_, value) = self.iter().find(|&(name, _)| name == wanted)?;
        str::from_utf8(value?).ok()?.parse().ok()
    }

    /// The last header, and those before it.
    pub fn split_last(self) -> Option<(Self, Header<'a>)> {
        let (name, value) = self.iter().last()?;
        let size = 2 * size_of::<i32>() + name.len() + value.map_or(0, <[u8]>::len);
        Some((Self(&self.0[..self.0.len() - size]), (name, value)))
    }

    /// Names and values, in order.
    pub fn iter(self) -> impl Iterator<Item = Header<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || take_header(&mut rest))
    }
}

fn take_header<'a>(rest: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((take_nullable(rest)??, take_nullable(rest)?))
}

fn take_nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, tail) = rest.split_first_chunk()?;
    *rest = tail;
    match i32::from_le_bytes(*length) {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Headers being built.
#[derive(Clone, Debug, Default)]
pub struct HeadersBuf(Vec<u8>);

impl HeadersBuf {
    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        for part in [Some(name), value] {
            self.0.extend(super::batch::packed_length(part).to_le_bytes());
            self.0.extend_from_slice(part.unwrap_or_default());
        }
    }

    pub fn set(&mut self, headers: Headers<'_>) {
        headers.0.clone_into(&mut self.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

impl From<Headers<'_>> for HeadersBuf {
    fn from(headers: Headers<'_>) -> Self {
        Self(headers.0.to_vec())
    }
}
