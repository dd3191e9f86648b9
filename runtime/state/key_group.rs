//! Which record key an entry belongs to, so that the entry can follow that key to another task.

use weir_model::record::partition_hash;

/// The key group of the record that wrote an entry or set a timer.
///
/// It is the whole hash by which Kafka's clients choose a key's partition. So it gives the entry's partition for
/// any number of partitions, and no maximum has to be chosen in advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyGroup(pub(crate) u32);

impl KeyGroup {
    /// For what belongs to no one key: a task's counters, a window's timer, or the work of a record with no key.
    pub const NONE: Self = Self(u32::MAX);
    /// For entries of changelog format 1, which did not record a group.
    pub const UNKNOWN: Self = Self(u32::MAX - 1);

    #[inline]
    pub fn of(key: Option<&[u8]>) -> Self {
        key.map_or(Self::NONE, |key| Self(partition_hash(key)))
    }

    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }

    #[inline]
    pub(crate) fn from_bytes(bytes: [u8; 4]) -> Self {
        Self(u32::from_le_bytes(bytes))
    }
}
