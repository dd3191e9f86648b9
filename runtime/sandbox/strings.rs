//! Byte strings in one buffer, as aggregators, scalar functions and migrations take and return them.

use anyhow::{Result, ensure};

use weir_model::record::check_size;

use crate::bindings::weir::guest::types;

pub use crate::bindings::exports::weir::guest::aggregator::Operation;

/// A list of byte strings that lie back to back.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    /// Where each string ends in `bytes`.
    ends: Vec<usize>,
}

/// The arguments of one call to an aggregator.
#[derive(Default)]
pub struct AggregatorWork {
    pub accumulators: Strings,
    pub values: Strings,
    /// What to do, in order. Each item is an operation, the index of the accumulator that it is applied to,
    /// and the index of its operand: a value, or for a merge another accumulator.
    pub steps: Vec<(Operation, u32, u32)>,
}

impl Strings {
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

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|index| self.get(index))
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn into_packed(self) -> types::Strings {
        let lengths = self.iter().map(|string| string.len() as u32).collect();
        types::Strings { lengths, bytes: self.bytes }
    }

    /// Checks and takes the strings that a guest returned. There must be `count` of them. Errors call each
    /// string a `what`.
    pub(super) fn from_guest(packed: types::Strings, what: &str, count: usize) -> Result<Self> {
        let given = packed.lengths.len();
        ensure!(given == count, "the guest gave {given} of {count} {what}s");
        let mut ends = Vec::with_capacity(count);
        let mut end = 0;
        for length in packed.lengths {
            check_size(what, length as usize)?;
            end += length as usize;
            ends.push(end);
        }
        ensure!(
            end == packed.bytes.len(),
            "the lengths of the guest's {what}s do not fit their bytes"
        );
        Ok(Self { bytes: packed.bytes, ends })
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
