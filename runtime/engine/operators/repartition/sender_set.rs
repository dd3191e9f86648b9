//! A set of a repartition's senders, with one bit for each.

use anyhow::{Context, Result};

use weir_plan::MAX_REPARTITION_WIDTH;

const WORDS: usize = MAX_REPARTITION_WIDTH.div_ceil(u64::BITS) as usize;

/// A sender is known by its task's partition, which is less than [`MAX_REPARTITION_WIDTH`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SenderSet([u64; WORDS]);

impl SenderSet {
    pub fn of(sender: u32) -> Self {
        Self::from_iter([sender])
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub fn contains(&self, sender: u32) -> bool {
        self.0[(sender / u64::BITS) as usize] >> (sender % u64::BITS) & 1 == 1
    }

    pub fn insert(&mut self, sender: u32) {
        self.0[(sender / u64::BITS) as usize] |= 1 << (sender % u64::BITS);
    }

    pub fn remove_all(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word &= !other);
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..).zip(self.0).flat_map(|(index, mut word)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros())?;
                word &= word - 1;
                Some(index * u64::BITS + bit)
            })
        })
    }

    /// Sender 0 is the lowest bit of the first byte. Zeros at the end are left out.
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = self.0.map(u64::to_le_bytes).concat();
        while bytes.pop_if(|byte| *byte == 0).is_some() {}
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut words = [[0; size_of::<u64>()]; WORDS];
        let start = words.as_flattened_mut().get_mut(..bytes.len());
        start.context("it names too many senders")?.copy_from_slice(bytes);
        Ok(Self(words.map(u64::from_le_bytes)))
    }
}

impl FromIterator<u32> for SenderSet {
    fn from_iter<I: IntoIterator<Item = u32>>(senders: I) -> Self {
        let mut set = Self::default();
        senders.into_iter().for_each(|sender| set.insert(sender));
        set
    }
}
