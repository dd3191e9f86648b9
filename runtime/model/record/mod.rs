//! Records, the packed batches they travel in, and time.

mod batch;
mod headers;
pub mod time;
pub mod wire;

pub use batch::{Batch, Packed};
pub use headers::{Headers, HeadersBuf};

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
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len)
            + self.value.map_or(0, <[u8]>::len)
            + self.headers.packed().len()
    }

    /// The partition that Java's Kafka clients choose for this key, or `keyless` if it is null.
    pub fn partition(&self, partitions: u32, keyless: u32) -> u32 {
        let spread = match self.key {
            Some(key) if partitions > 1 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff,
            _ => keyless,
        };
        spread % partitions
    }
}

/// Refuses a record or a store entry that is past [`MAX_RECORD_BYTES`].
pub fn check_size(what: &str, bytes: usize) -> anyhow::Result<()> {
    anyhow::ensure!(
        bytes <= MAX_RECORD_BYTES,
        "{what} is {bytes} bytes, over the limit of {} MiB; split it, or pass a reference to it",
        MAX_RECORD_BYTES >> 20
    );
    Ok(())
}

/// The least key that is greater than every key with this prefix, if there is one.
pub fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}
