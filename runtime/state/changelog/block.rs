//! The layout of a block, which is one record of a changelog. Numbers and bytes are as in [`wire`].
//!
//! The record's key is the format version, the [`WriterId`] and the block's number, both big-endian in 8 bytes.
//! Its value begins with the block's kind:
//!
//! | First byte | Kind | Then |
//! |---|---|---|
//! | 0 | Changes | items |
//! | 1 | Removals of timers, which some guarantees write apart from other changes | items |
//! | 2 | Entries of a snapshot | the snapshot's floor, items |
//! | 3 | The end of a stretch of a snapshot | the floor, and the key to go on from, or null after the last stretch |
//!
//! Each item begins with a number:
//!
//! | Number | Item | Then |
//! |---|---|---|
//! | 0 | The segment that the following items are in | the prefix of the segment's keys |
//! | 1 | The whole segment is deleted | |
//! | 2 and up | An entry, the rest of whose key is 2 shorter than the number | that rest, the value or null, and after a value its key group (4 bytes) |

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use weir_model::record::{Batch, Record, wire};

use crate::key_group::KeyGroup;
use crate::keys;
use crate::segment::{MAX_ENTRY_BYTES, Value};
use crate::segment_id::SegmentId;

const VERSION: u8 = 2;
const KEY_BYTES: usize = 17;

const CHANGES: u8 = 0;
const TIMER_REMOVALS: u8 = 1;
const SNAPSHOT: u8 = 2;
const SNAPSHOT_PROGRESS: u8 = 3;

const SEGMENT: usize = 0;
const DROP_SEGMENT: usize = 1;
const ENTRY: usize = 2;

/// About what an entry takes in a block beyond its key and its value.
pub const WRITE_OVERHEAD: usize = 6;

/// The most that an item can add to a block beyond its key and its value, with the item for its segment.
const MAX_ITEM_OVERHEAD: usize = 26;

/// Tells apart the stores that have written a changelog, so that a zombie's block cannot replace another.
///
/// The upper half is an epoch, which is one more than the last that the store's shard had read. The lower half is
/// random, since two stores can begin at the same place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockId {
    pub(crate) writer: WriterId,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind<'a> {
    Changes,
    TimerRemovals,
    /// Entries that are logged again. The last block of each commit has no entries, but has `progress`: the key
    /// to go on from, or `None` if the snapshot is complete.
    Snapshot {
        floor: u64,
        progress: Option<Option<&'a [u8]>>,
    },
}

pub struct Block<'a> {
    pub id: BlockId,
    pub kind: BlockKind<'a>,
    items: &'a [u8],
}

pub enum ChangelogRecord<'a> {
    Block(Block<'a>),
    BlockTombstone(BlockId),
    /// One entry, with its key split at the end of its segment's prefix.
    Format1 {
        segment: SegmentId,
        key: &'a [u8],
        value: Option<&'a [u8]>,
    },
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// `key` lacks the segment's prefix. A value of `None` deletes the key.
    Set {
        segment: SegmentId,
        key: &'a [u8],
        value: Option<(&'a [u8], KeyGroup)>,
    },
    DropSegment(SegmentId),
}

/// The changes in one block. After an error, it must not be asked for more.
pub struct Changes<'a> {
    items: wire::Reader<'a>,
    segment: Option<SegmentId>,
}

/// Packs changes into numbered blocks.
pub struct BlockWriter {
    records: Batch,
    next: BlockId,
    block_bytes: usize,
    /// The block that is being filled. It begins with `header_bytes`, which the next block will repeat.
    block: Vec<u8>,
    header_bytes: usize,
    /// The segment that the block's last item is in.
    segment: Option<SegmentId>,
}

/// Whether a changelog record is a block that only removes timers.
pub fn removes_timers(record: &Record<'_>) -> bool {
    record.value.and_then(<[u8]>::first) == Some(&TIMER_REMOVALS)
}

impl WriterId {
    pub fn new(epoch: u32) -> Self {
        Self(u64::from(epoch) << 32 | RandomState::new().hash_one(epoch) >> 32)
    }

    pub fn epoch(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl BlockId {
    fn key(self) -> [u8; KEY_BYTES] {
        let mut key = [VERSION; KEY_BYTES];
        key[1..9].copy_from_slice(&self.writer.0.to_be_bytes());
        key[9..].copy_from_slice(&self.number.to_be_bytes());
        key
    }
}

impl<'a> ChangelogRecord<'a> {
    pub fn read(record: Record<'a>) -> Result<Self> {
        let key = record.key.unwrap_or_default();
        if let Some((segment, key)) = SegmentId::split(key)
            && record.size() <= MAX_ENTRY_BYTES
        {
            return Ok(Self::Format1 { segment, key, value: record.value });
        }
        let (Some(&VERSION), (&[writer, number], [])) =
            (key.first(), key.get(1..).unwrap_or_default().as_chunks())
        else {
            bail!(
                "a record is not in changelog format {} or {VERSION}: a later release of Weir or another program \
                 wrote it",
                keys::VERSION
            );
        };
        let id = BlockId {
            writer: WriterId(u64::from_be_bytes(writer)),
            number: u64::from_be_bytes(number),
        };
        ensure!(id.number < i64::MAX as u64, "a block has the number {}", id.number);
        let Some(value) = record.value else { return Ok(Self::BlockTombstone(id)) };
        let read = || {
            let mut rest = wire::Reader(value);
            let kind = match rest.byte()? {
                CHANGES => BlockKind::Changes,
                TIMER_REMOVALS => BlockKind::TimerRemovals,
                SNAPSHOT => BlockKind::Snapshot { floor: rest.number()?, progress: None },
                SNAPSHOT_PROGRESS => {
                    BlockKind::Snapshot { floor: rest.number()?, progress: Some(rest.bytes()?) }
                }
                kind => bail!("it is of the unknown kind {kind}"),
            };
            Ok(Self::Block(Block { id, kind, items: rest.0 }))
        };
        read().context("a block is damaged")
    }
}

impl<'a> Block<'a> {
    pub fn changes(&self) -> Changes<'a> {
        Changes { items: wire::Reader(self.items), segment: None }
    }

    pub(crate) fn size(&self) -> usize {
        self.items.len()
    }
}

impl<'a> Changes<'a> {
    #[inline]
    fn read(&mut self) -> Result<Change<'a>> {
        let mut item: usize = self.items.number()?;
        if item == SEGMENT {
            let prefix = self.items.bytes()?.unwrap_or_default();
            self.segment = SegmentId::split(prefix).map(|(segment, _)| segment);
            item = self.items.number()?;
        }
        let segment = self.segment.filter(|_| item != SEGMENT).context("an item has no segment")?;
        if item == DROP_SEGMENT {
            return Ok(Change::DropSegment(segment));
        }
        let key = self.items.0.split_off(..item - ENTRY).context("a key is cut short")?;
        let value = match self.items.bytes()? {
            Some(value) => {
                let (&group, rest) = self.items.0.split_first_chunk().context("it is cut short")?;
                self.items.0 = rest;
                Some((value, KeyGroup::from_bytes(group)))
            }
            None => None,
        };
        let longest = value.map_or(0, |(value, _)| value.len()).max(key.len());
        ensure!(longest <= MAX_ENTRY_BYTES, "an entry is too large");
        Ok(Change::Set { segment, key, value })
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.items.is_empty()).then(|| self.read())
    }
}

impl BlockWriter {
    pub fn new(writer: WriterId, number: u64, block_bytes: usize) -> Self {
        Self {
            records: Batch::default(),
            next: BlockId { writer, number },
            block_bytes,
            block: Vec::new(),
            header_bytes: 0,
            segment: None,
        }
    }

    /// Makes room for about this much. Nothing must have been written yet.
    pub fn reserve(&mut self, bytes: usize) {
        self.records = Batch::with_capacity(0, bytes);
        self.block.reserve(bytes.min(self.block_bytes));
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    /// Has the following changes go into blocks of this kind.
    pub fn begin(&mut self, kind: BlockKind<'_>) {
        self.end_block();
        self.block.clear();
        match kind {
            BlockKind::Changes => self.block.push(CHANGES),
            BlockKind::TimerRemovals => self.block.push(TIMER_REMOVALS),
            BlockKind::Snapshot { floor, progress } => {
                self.block.push(if progress.is_some() { SNAPSHOT_PROGRESS } else { SNAPSHOT });
                wire::put_number(&mut self.block, floor);
                if let Some(next_key) = progress {
                    wire::put_bytes(&mut self.block, next_key);
                }
            }
        }
        self.header_bytes = self.block.len();
    }

    /// Ends this commit's stretch of a snapshot. `next_key` is `None` if the snapshot is complete.
    pub fn end_snapshot(&mut self, floor: u64, next_key: Option<&[u8]>) {
        self.begin(BlockKind::Snapshot { floor, progress: Some(next_key) });
        self.push_block();
    }

    #[inline]
    pub fn set(&mut self, segment: SegmentId, key: &[u8], value: Value<'_>) {
        self.begin_item(segment, key.len() + value.map_or(0, |(bytes, _)| bytes.len()));
        wire::put_number(&mut self.block, ENTRY + key.len());
        self.block.extend_from_slice(key);
        wire::put_bytes(&mut self.block, value.map(|(bytes, _)| bytes));
        if let Some((_, group)) = value {
            self.block.extend_from_slice(&group.to_bytes());
        }
    }

    pub fn drop_segment(&mut self, segment: SegmentId) {
        self.begin_item(segment, 0);
        wire::put_number(&mut self.block, DROP_SEGMENT);
    }

    /// Writes the tombstone of an earlier block.
    pub fn delete_block(&mut self, id: BlockId) {
        self.records.push(Record { key: Some(&id.key()), ..Record::default() });
    }

    /// Returns the changelog records, and the number of the next block.
    pub fn finish(mut self) -> (Batch, u64) {
        self.end_block();
        (self.records, self.next.number)
    }

    #[inline]
    fn begin_item(&mut self, segment: SegmentId, bytes: usize) {
        if self.block.len() + MAX_ITEM_OVERHEAD + bytes > self.block_bytes {
            self.end_block();
        }
        if self.segment != Some(segment) {
            self.segment = Some(segment);
            wire::put_number(&mut self.block, SEGMENT);
            wire::put_bytes(&mut self.block, Some(&segment.prefix()));
        }
    }

    fn end_block(&mut self) {
        if self.block.len() > self.header_bytes {
            self.push_block();
        }
    }

    fn push_block(&mut self) {
        let key = self.next.key();
        self.records.push(Record {
            key: Some(&key),
            value: Some(&self.block),
            ..Record::default()
        });
        self.next.number += 1;
        self.block.truncate(self.header_bytes);
        self.segment = None;
    }
}
