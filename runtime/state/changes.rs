//! The writes of one commit, by segment, with a savepoint that they can be rolled back to.

use std::collections::BTreeMap;

use crate::changelog::{BlockKind, BlockWriter};
use crate::segment::{Segment, Value};
use crate::segment_id::SegmentId;
use crate::segment_index::HashedKey;

/// What a write costs beyond the bytes of its key and value.
const WRITE_OVERHEAD: usize = 48;

/// How many undo steps keep their memory from one batch to the next.
const KEPT_UNDO_STEPS: usize = 4096;

#[derive(Default)]
pub struct Changes {
    segments: BTreeMap<SegmentId, ChangedSegment>,
    /// About the memory that the writes need. It is 0 if there are none.
    bytes: usize,
    /// Counts the savepoints.
    savepoint: u64,
    bytes_at_savepoint: usize,
    undo_log: Vec<(SegmentId, UndoStep)>,
}

pub struct ChangedSegment {
    pub entries: Segment,
    /// The commit begins by deleting the whole segment, so older layers do not count.
    pub is_dropped: bool,
    /// The savepoint since which the segment was last written, and where its buffer ended at that savepoint.
    saved_end: (u64, u32),
}

enum UndoStep {
    Append { position: u32, old: Option<u32> },
    Drop(Option<Box<ChangedSegment>>),
}

fn size_of_write(key: &[u8], value: Value<'_>) -> usize {
    WRITE_OVERHEAD + key.len() + value.map_or(0, |(bytes, _)| bytes.len())
}

impl ChangedSegment {
    fn new(id: SegmentId, is_dropped: bool) -> Self {
        Self { entries: Segment::new(id), is_dropped, saved_end: (0, 0) }
    }

    fn has_changes(&self) -> bool {
        self.is_dropped || !self.entries.is_empty()
    }
}

impl Changes {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn segment(&mut self, id: SegmentId) -> Option<&mut ChangedSegment> {
        self.segments.get_mut(&id)
    }

    pub fn entries(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.get(&id).map(|segment| &segment.entries)
    }

    /// The key's value, or `None` if older layers must be asked.
    #[inline]
    pub fn get(&self, id: SegmentId, key: HashedKey<'_>) -> Option<Value<'_>> {
        let segment = self.segments.get(&id)?;
        segment.entries.find(key).map(|entry| entry.value).or(segment.is_dropped.then_some(None))
    }

    #[inline]
    pub fn set(&mut self, id: SegmentId, key: HashedKey<'_>, value: Value<'_>) {
        let segment = self.segments.entry(id).or_insert_with(|| ChangedSegment::new(id, false));
        let ChangedSegment { entries, saved_end, .. } = segment;
        if saved_end.0 != self.savepoint {
            // The undo log has no position in this segment yet.
            if entries.is_worth_compacting() {
                entries.retain(|_| Some(0));
            }
            *saved_end = (self.savepoint, entries.end());
        }
        self.bytes += size_of_write(key.bytes, value);
        let old = entries.find(key).map(|old| {
            self.bytes -= size_of_write(old.key, old.value);
            old.position
        });
        // An entry from before the savepoint stays as it is, for an undo to go back to.
        if !old.is_some_and(|old| old >= saved_end.1 && entries.overwrite(old, value)) {
            let position = entries.append(key, value, 0, old);
            self.undo_log.push((id, UndoStep::Append { position, old }));
        }
    }

    pub fn drop_segment(&mut self, id: SegmentId) {
        let old = self.segments.insert(id, ChangedSegment::new(id, true));
        self.bytes += WRITE_OVERHEAD;
        self.undo_log.push((id, UndoStep::Drop(old.map(Box::new))));
    }

    /// As [`Store::first_segment`](crate::Store::first_segment), for the entries that this commit writes.
    pub fn first_segment(&self, from: SegmentId) -> Option<SegmentId> {
        let mut segments = self.segments.range(from..=from.last_of_series());
        segments.find(|(_, segment)| !segment.entries.is_empty()).map(|(&id, _)| id)
    }

    pub fn drops(&self, id: SegmentId) -> bool {
        self.segments.get(&id).is_some_and(|segment| segment.is_dropped)
    }

    /// Sets a new savepoint.
    pub fn keep(&mut self) {
        self.savepoint += 1;
        self.bytes_at_savepoint = self.bytes;
        self.undo_log.clear();
        self.undo_log.shrink_to(KEPT_UNDO_STEPS);
    }

    /// Goes back to the savepoint.
    pub fn undo(&mut self) {
        while let Some((id, step)) = self.undo_log.pop() {
            match (step, self.segments.get_mut(&id)) {
                (UndoStep::Append { position, old }, Some(segment)) => {
                    segment.entries.undo_append(position, old);
                }
                (UndoStep::Drop(Some(old)), Some(segment)) => *segment = *old,
                _ => drop(self.segments.remove(&id)),
            }
        }
        self.bytes = self.bytes_at_savepoint;
    }

    /// Forgets all the writes. A segment that had any keeps its memory, for the next commit.
    pub fn clear(&mut self) {
        self.segments.retain(|_, segment| {
            let was_used = !segment.entries.is_empty();
            segment.entries.clear();
            segment.is_dropped = false;
            was_used
        });
        self.bytes = 0;
        self.keep();
    }

    /// Writes the changes that belong in one kind of block.
    pub fn write(&self, kind: BlockKind<'_>, blocks: &mut BlockWriter) {
        let wants_removals = kind == BlockKind::TimerRemovals;
        blocks.begin(kind);
        for (&id, segment) in self.segments.iter().filter(|(_, segment)| segment.has_changes()) {
            if wants_removals && !id.has_timers() {
                continue;
            }
            if segment.is_dropped {
                blocks.drop_segment(id);
            }
            for entry in segment.entries.iter() {
                if wants_removals == (id.has_timers() && entry.value.is_none()) {
                    blocks.set(id, entry.key, entry.value);
                }
            }
        }
    }
}
