//! Records, the packed batches they travel in, and time.
//!
//! `batch` holds many records in a few buffers, and `headers` holds a record's headers. `wire` is the stored
//! encoding of a record. `input` is a record as a person supplies it. `time` has timestamps and the wall clock.
//! `strings` packs the byte strings that guests' functions take and return.

mod batch;
mod headers;
mod input;
mod strings;
pub mod time;
pub mod wire;

use anyhow::{Error, Result, anyhow};

pub use batch::{Batch, Packed};
pub use headers::{Headers, HeadersBuf};
pub use input::FileRecord;
pub use strings::Strings;

/// The most that a record's key, value and headers, or a store's key and value, may add up to.
pub const MAX_RECORD_BYTES: usize = 4 << 20;

/// One record, borrowed. Null differs from empty, as it does in Kafka.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub timestamp: time::Millis,
}

impl Record<'_> {
    /// The bytes of the key, value and headers together.
    #[inline]
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len)
            + self.value.map_or(0, <[u8]>::len)
            + self.headers.packed().len()
    }

    /// The partition that Java's Kafka clients choose for this key, or `keyless` if the key is null.
    #[inline]
    pub fn partition(&self, partitions: u32, keyless: u32) -> u32 {
        let hash = match self.key {
            Some(key) if partitions > 1 => partition_hash(key),
            _ => keyless,
        };
        hash % partitions
    }
}

/// The hash by which Java's Kafka clients choose a key's partition. It has 31 bits.
#[inline]
pub fn partition_hash(key: &[u8]) -> u32 {
    // The mask is Kafka's `Utils.toPositive`.
    murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff
}

/// Refuses a record or a store entry that is past [`MAX_RECORD_BYTES`].
#[inline]
pub fn check_size(what: &str, bytes: usize) -> Result<()> {
    if bytes > MAX_RECORD_BYTES {
        return Err(too_large(what, bytes));
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn too_large(what: &str, bytes: usize) -> Error {
    anyhow!(
        "{what} is {bytes} bytes, over the limit of {} MiB; split it, or pass a reference to it",
        MAX_RECORD_BYTES >> 20
    )
}

/// The least key that is greater than every key with this prefix, if there is one.
#[inline]
pub fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}
