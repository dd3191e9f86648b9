//! The keys and values of a store's entries.
//!
//! Every key begins with the byte 1 and a kind. In keys, numbers are big-endian, so that they sort; those of
//! kinds 5 and up have 8 bytes with the sign bit flipped. Their values are as in [`weir_model::record::wire`]. A
//! *sized* key has its length before it as a varint. A *terminated* key has `1 1` for each byte 0 and `1 2` for
//! each byte 1, and then a 0, so it sorts as the bare key does.
//!
//! | Kind | Rest of the key | Value |
//! |---|---|---|
//! | 1, a store's entry | length of the store's name (1 byte), name, key | event time of the write (8), value |
//! | 2, an event-time timer | time (8), key | empty |
//! | 3, a processing-time timer | time (8), key | empty |
//! | 4, the watermarks of a repartition's senders | the byte 255, the repartition's suffix | a repartition's message |
//! | 4 in format 1, one sender's watermark | the sender's partition (4), the repartition's suffix | status (1), watermark (8) |
//! | 5, one of an operator's [`StoredNumber`]s | which (1 byte), its partition if it has one | the number |
//! | 6, a table's row | key or, if it is windowed, terminated key, start, end | timestamp, event time of the write, value |
//! | 7, an earlier version of a row | sized key, the timestamp's complement | as for a row |
//! | 8, an aggregate's pane, unless it is of kind 19 | terminated key, start | its bounds and trigger, then each accumulator under a hash of its call |
//! | 9, a key's open sessions | key | their starts (8 each) |
//! | 10, a member of an accumulator's bag | the bag's number, rank | count, JSON |
//! | 11, a result that has been emitted | sized key, start, end | if it may be retracted, timestamp and row |
//! | 12, a record of a join or a sliding window | side (1 byte), segment, sized key, timestamp, sequence | flags, the record |
//! | 13, a record that waits for a timer | a sequence number, or a terminated key and then a sequence number or a window | flags, the record |
//! | 14, what a lookup found | timestamp, sized key, value | the rows |
//! | 15, a foreign key's subscriber | sized foreign key, left key | empty |
//! | 16, the state versions of a processor's stores | none | for each run of entries: its first key, its version |
//! | 17, the key that a database's row has in its table | the row's primary key | the key |
//! | 18, the row that a table's key belongs to | the key | the row's primary key |
//! | 19, a pane of a window that all keys share | start, key | as for kind 8 |
//! | 20, such a window while it is open | start | whether its panes must be read to close it (1 byte), the next key to close |

use anyhow::{Context, Result};

use weir_model::record::time::Millis;

pub use crate::key::Key;
use crate::key::{END, ESCAPE};

/// The first byte of every key. In a changelog of format 1, it was the format's version.
pub(crate) const VERSION: u8 = 1;

/// The first two bytes of a key: [`VERSION`], and a kind from the table above.
pub type Kind = [u8; 2];

pub const STORES: Kind = [VERSION, 1];
pub const EVENT_TIMERS: Kind = [VERSION, 2];
pub const PROCESSING_TIMERS: Kind = [VERSION, 3];
const SENDER_WATERMARKS: Kind = [VERSION, 4];
const NUMBERS: Kind = [VERSION, 5];
pub const ROWS: Kind = [VERSION, 6];
pub const ROW_VERSIONS: Kind = [VERSION, 7];
pub const PANES: Kind = [VERSION, 8];
pub const SESSIONS: Kind = [VERSION, 9];
pub const BAGS: Kind = [VERSION, 10];
pub const RESULTS: Kind = [VERSION, 11];
pub const SEGMENTED_RECORDS: Kind = [VERSION, 12];
pub const WAITING_RECORDS: Kind = [VERSION, 13];
pub const LOOKUP_RESULTS: Kind = [VERSION, 14];
pub const SUBSCRIBERS: Kind = [VERSION, 15];
pub const STATE_VERSIONS: Kind = [VERSION, 16];
pub const KEYS_BY_PRIMARY_KEY: Kind = [VERSION, 17];
pub const PRIMARY_KEYS_BY_KEY: Kind = [VERSION, 18];
pub const WINDOW_PANES: Kind = [VERSION, 19];
pub const OPEN_WINDOWS: Kind = [VERSION, 20];

/// Names one of the single numbers that an operator keeps in its state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StoredNumber {
    /// The last sequence number that was given out.
    Sequence,
    /// How much time a segment of kind 12 covers.
    SegmentSpan,
    /// The largest timestamp on one side of a join, which is 0 or 1.
    MaxTimestamp(usize),
    /// Set once a processor has handled a record, after which its stores are not seeded again.
    Seeded,
    /// The next offset to read in a partition of a global table.
    Offset(u32),
    /// Set once the entries that came from changelog format 1 have all been logged again, as blocks.
    Upgraded,
}

impl StoredNumber {
    #[inline]
    pub fn key(self) -> Key {
        let key = Key::new(NUMBERS);
        match self {
            Self::Sequence => key.byte(0),
            Self::SegmentSpan => key.byte(1),
            Self::MaxTimestamp(side) => key.byte(2 + side as u8),
            Self::Seeded => key.byte(4),
            Self::Offset(partition) => key.byte(5).number(partition.into()),
            Self::Upgraded => key.byte(6),
        }
    }
}

/// Undoes [`Key::terminated`] at the start of `key`. Returns the bytes, and the rest of the key.
#[inline]
pub fn split_terminated(key: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let end = memchr::memchr(END, key).context("a stored key is cut short")?;
    let mut bytes = Vec::with_capacity(end);
    let mut escaped = key[..end].iter();
    while let Some(&byte) = escaped.next() {
        bytes.push(match byte {
            ESCAPE => escaped.next().context("a stored key is cut short")? - 1,
            plain => plain,
        });
    }
    Ok((bytes, &key[end + 1..]))
}

/// Undoes [`Key::number`] at the start of `key`. Returns the number, and the rest of the key.
#[inline]
pub fn split_first_number(key: &[u8]) -> Option<(i64, &[u8])> {
    let (number, rest) = key.split_first_chunk()?;
    Some((i64::from_be_bytes(*number) ^ i64::MIN, rest))
}

/// Undoes [`Key::number`] at the end of `key`. Returns the rest of the key, and the number.
#[inline]
pub fn split_last_number(key: &[u8]) -> Result<(&[u8], i64)> {
    let (rest, number) = key.split_last_chunk().context("a stored key is cut short")?;
    Ok((rest, i64::from_be_bytes(*number) ^ i64::MIN))
}

/// The prefix of all the keys of a processor's store. A store's name has at most 64 bytes.
pub fn store_prefix(name: &str) -> Vec<u8> {
    [&STORES[..], &[name.len() as u8], name.as_bytes()].concat()
}

/// Splits the key of a store's entry into the store's name and the guest's key.
#[inline]
pub fn split_store(key: &[u8]) -> Result<(&str, &[u8])> {
    let split = || {
        let (&length, rest) = key.strip_prefix(&STORES)?.split_first()?;
        rest.split_at_checked(length.into())
    };
    let (name, key) = split().context("a stored key is cut short")?;
    Ok((str::from_utf8(name)?, key))
}

/// The key of the last watermarks from the senders of a repartition.
pub fn sender_watermarks(suffix: &str) -> Key {
    Key::new(SENDER_WATERMARKS).byte(u8::MAX).bytes(suffix.as_bytes())
}

pub fn format_1_sender_watermark(partition: u32, suffix: &str) -> Key {
    Key::new(SENDER_WATERMARKS).bytes(&partition.to_be_bytes()).bytes(suffix.as_bytes())
}

/// Whether a key is that of a sender's watermark, a [`StoredNumber`] or an open window, which say nothing of
/// the user's data.
#[inline]
pub fn is_bookkeeping(key: &[u8]) -> bool {
    [SENDER_WATERMARKS, NUMBERS, OPEN_WINDOWS].iter().any(|kind| key.starts_with(kind))
}

/// Splits a time from what follows it, in a store's value or a timer's key.
#[inline]
pub fn split_time(bytes: &[u8]) -> Result<(Millis, &[u8])> {
    let (time, rest) = bytes.split_first_chunk().context("stored state is cut short")?;
    Ok((Millis::from_be_bytes(*time), rest))
}
