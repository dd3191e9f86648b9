//! Byte strings in one buffer, as guests' aggregators, scalar functions and migrations take and return them.

use anyhow::{Result, ensure};

use super::check_size;

/// A list of byte strings that lie back to back.
#[derive(Debug, Default)]
pub struct Strings {
    bytes: Vec<u8>,
    /// Where each string ends in `bytes`.
    ends: Vec<usize>,
}

impl Strings {
    /// Takes strings from their bytes and their lengths, which are checked. Errors call each string a `what`.
    pub fn from_parts(bytes: Vec<u8>, lengths: &[u32], what: &str) -> Result<Self> {
        let mut ends = Vec::with_capacity(lengths.len());
        let mut end = 0;
        for &length in lengths {
            check_size(what, length as usize)?;
            end += length as usize;
            ends.push(end);
        }
        ensure!(end == bytes.len(), "the lengths of the guest's {what}s do not fit their bytes");
        Ok(Self { bytes, ends })
    }

    /// The strings' bytes, and the length of each.
    pub fn into_parts(self) -> (Vec<u8>, Vec<u32>) {
        let lengths = self.iter().map(|string| string.len() as u32).collect();
        (self.bytes, lengths)
    }

    /// Appends a string, and returns its index.
    #[inline]
    pub fn push(&mut self, string: &[u8]) -> u32 {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
        self.ends.len() as u32 - 1
    }

    #[inline]
    pub fn get(&self, index: u32) -> &[u8] {
        let index = index as usize;
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.bytes[start..self.ends[index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|index| self.get(index))
    }

    /// The bytes of all the strings together.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.ends.len()
    }
}

impl<'a> FromIterator<&'a [u8]> for Strings {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(items: I) -> Self {
        let mut strings = Self::default();
        for string in items {
            strings.push(string);
        }
        strings
    }
}
