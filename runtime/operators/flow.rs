//! The records of one stream in one batch, each with where it came from.

use smallvec::SmallVec;

use crate::record::time::{Millis, NOT_BEGUN};
use crate::record::{Batch, Record};

/// A flow that grew past this gives its memory back when it is cleared.
const KEPT_BYTES: usize = 1 << 20;

/// What a record inherits from the one that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// The unit of the batch that it stems from.
    pub unit: u32,
    /// Which of its reader's `from` it came through.
    pub source: u32,
    /// The latest clock that a repartition's sender had for it.
    pub stamp: Millis,
    pub retract: bool,
    /// It stems from a timer that the unit made due, and not from the unit's record.
    pub fired: bool,
}

/// Sorts records as a depth-first run, one record at a time, would meet them: the unit; 0, or for
/// a timer's firing 1 + its node; then the node and the emit's number at each step on the way.
pub type Path = SmallVec<[u32; 8]>;

#[derive(Default)]
pub struct Flow {
    pub records: Batch,
    pub tags: Vec<Tag>,
    /// Kept only in a subtopology that merges.
    paths: Option<Vec<Path>>,
}

impl Tag {
    pub fn new(unit: u32) -> Self {
        Self { unit, source: 0, stamp: NOT_BEGUN, retract: false, fired: false }
    }
}

impl Flow {
    pub fn new(mergeable: bool) -> Self {
        Self { paths: mergeable.then(Vec::new), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Record<'_>, &Tag)> {
        self.records.iter().zip(&self.tags)
    }

    pub fn clear(&mut self) {
        if self.records.size() > KEPT_BYTES {
            *self = Self::new(self.paths.is_some());
        }
        self.records.clear();
        self.tags.clear();
        self.paths.iter_mut().for_each(Vec::clear);
    }

    /// Adds a record of one of the task's inputs.
    pub fn push_input(&mut self, record: Record<'_>, tag: Tag) {
        self.push(record, tag, || Path::from_slice(&[tag.unit, 0]));
    }

    pub(super) fn push(&mut self, record: Record<'_>, tag: Tag, path: impl FnOnce() -> Path) {
        self.records.push(record);
        self.tags.push(tag);
        if let Some(paths) = &mut self.paths {
            paths.push(path());
        }
    }

    pub(super) fn path(&self, index: usize) -> &[u32] {
        self.paths.as_ref().map_or(&[], |paths| &paths[index])
    }

    /// Adds the records of `flows`, in order, each marked with the flow that it came from.
    pub fn merge(&mut self, flows: &[&Flow]) {
        let mut next = vec![0; flows.len()];
        while let Some(source) = (0..flows.len())
            .filter(|&n| next[n] < flows[n].len())
            .min_by_key(|&n| flows[n].path(next[n]))
        {
            let (flow, index) = (flows[source], next[source]);
            let tag = Tag { source: source as u32, ..flow.tags[index] };
            self.push(flow.records.get(index), tag, || flow.path(index).into());
            next[source] += 1;
        }
    }
}
