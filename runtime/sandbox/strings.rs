//! Byte strings in one buffer, as aggregators and scalar functions take and give them.

use anyhow::{Result, ensure};

pub use crate::bindings::exports::weir::guest::aggregator::Operation;
use weir_model::record::check_size;

use crate::bindings::weir::guest::types;

#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// For an aggregator. Each step is an operation, the accumulator that it is done to, and an operand.
#[derive(Default)]
pub struct Work {
    pub accumulators: Strings,
    pub values: Strings,
    pub steps: Vec<(Operation, u32, u32)>,
}

impl Strings {
    /// Returns its number.
    pub fn push(&mut self, string: &[u8]) -> u32 {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
        self.ends.len() as u32 - 1
    }

    pub fn get(&self, number: u32) -> &[u8] {
        let number = number as usize;
        &self.bytes[number.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[number]]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|number| self.get(number))
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn into_packed(self) -> types::Strings {
        let lengths = self.iter().map(|string| string.len() as u32).collect();
        types::Strings { lengths, bytes: self.bytes }
    }

    /// Takes what a guest gave, trusting nothing in it.
    pub(super) fn checked(packed: types::Strings, what: &str, count: usize) -> Result<Self> {
        let given = packed.lengths.len();
        ensure!(given == count, "the guest gave {given} of {count} {what}s");
        let (mut ends, mut end) = (Vec::with_capacity(count), 0);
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
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(all: I) -> Self {
        let mut strings = Self::default();
        all.into_iter().for_each(|string| _ = strings.push(string));
        strings
    }
}
