//! The trait through which a processor's guest reaches its state and timers.

use anyhow::Result;

use weir_model::record::time::Millis;

pub use crate::bindings::weir::guest::state::Page;
pub use crate::bindings::weir::guest::timers::TimerKind;

/// The state and timers behind a processor.
///
/// `store` is an index into the step's stores, and `input` is the index of the input that the guest is
/// handling. The sandbox has checked that both are in range.
pub trait Host: Send {
    /// Whether each key of the store reads the same for every input of a call, until the guest writes it.
    fn is_cacheable(&self, store: usize) -> bool;

    fn get(&mut self, store: usize, input: usize, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Sets a key. A value of `None` deletes the key.
    fn write(&mut self, store: usize, input: usize, key: &[u8], value: Option<&[u8]>)
    -> Result<()>;

    /// Reads at most `limit` entries from `start`, inclusive, to `end`, exclusive.
    fn range(
        &mut self,
        store: usize,
        input: usize,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Page>;

    /// Sets or cancels a timer. Returns how many inputs of the call the guest may handle in all, since a
    /// timer can fall due in the middle of a batch.
    fn timer(
        &mut self,
        input: usize,
        kind: TimerKind,
        key: &[u8],
        time: Millis,
        set: bool,
    ) -> Result<usize>;
}

impl Page {
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lengths.extend([key.len() as u32, value.len() as u32]);
    }

    /// The key and value of each entry, in order.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        let mut take = move |length: u32| {
            let bytes = rest.split_off(..length as usize);
            debug_assert!(bytes.is_some(), "a page's lengths exceed its bytes");
            bytes.unwrap_or_default()
        };
        let (pairs, _) = self.lengths.as_chunks::<2>();
        pairs.iter().map(move |&[key_length, value_length]| (take(key_length), take(value_length)))
    }
}
