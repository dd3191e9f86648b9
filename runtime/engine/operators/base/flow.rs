//! The records of one stream in one batch, each with where it came from.

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};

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
    pub change: Change,
    /// 0 if it stems from the unit's record. If from a timer that the unit made due, 1 + its node.
    pub fired_by: u16,
    /// Which of that node's firings in the batch.
    pub firing: u32,
}

/// What a record means for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Add,
    /// It takes back an earlier one with the same key and value.
    Retract,
    /// A retraction, which the record that replaces it follows under the same key.
    Replace,
    /// Straight from a table, which had a row for the key.
    Overwrite,
    /// Straight from a versioned table, which has a newer row for the key.
    Stale,
}

/// Sorts the records and timers that cause a batch's work, as a run of one at a time meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub unit: u32,
    fired_by: u16,
    firing: u32,
}

/// For each record, a path that sorts it as a depth-first run, one record at a time, would meet it: the
/// unit; 0, or for a timer's firing 1 + its node; then the node and the emit's number at each step on
/// the way.
#[derive(Default)]
struct Paths {
    numbers: Vec<u32>,
    starts: Vec<usize>,
}

#[derive(Default)]
pub struct Flow {
    pub records: Batch,
    pub tags: Vec<Tag>,
    /// Kept only in a subtopology that merges.
    paths: Option<Paths>,
}

impl Tag {
    pub fn new(unit: u32) -> Self {
        Self { unit, source: 0, stamp: NOT_BEGUN, change: Change::Add, fired_by: 0, firing: 0 }
    }

    pub(crate) fn fired(unit: u32, operator: u16, firing: u32) -> Self {
        Self { fired_by: operator + 1, firing, ..Self::new(unit) }
    }

    /// For a record that this one gives rise to.
    pub(crate) fn derived(self) -> Self {
        Self { source: 0, change: Change::retracting(self.change.retracts()), ..self }
    }

    pub(crate) fn order(self) -> Order {
        Order { unit: self.unit, fired_by: self.fired_by, firing: self.firing }
    }
}

impl Change {
    pub fn retracting(retracts: bool) -> Self {
        if retracts { Self::Retract } else { Self::Add }
    }

    pub fn retracts(self) -> bool {
        matches!(self, Self::Retract | Self::Replace)
    }
}

impl Flow {
    pub fn new(mergeable: bool) -> Self {
        Self { paths: mergeable.then(Paths::default), ..Self::default() }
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
        if let Some(Paths { numbers, starts }) = &mut self.paths {
            numbers.clear();
            starts.clear();
        }
    }

    /// Adds a record of one of the task's inputs.
    pub fn push_input(&mut self, record: Record<'_>, tag: Tag) {
        self.push(record, tag, &[], &[tag.unit, 0]);
    }

    /// Its path is that of its cause, and then `own`.
    #[inline]
    pub(crate) fn push(&mut self, record: Record<'_>, tag: Tag, cause: &[u32], own: &[u32]) {
        self.records.push(record);
        self.tags.push(tag);
        if let Some(Paths { numbers, starts }) = &mut self.paths {
            starts.push(numbers.len());
            numbers.extend_from_slice(cause);
            numbers.extend_from_slice(own);
        }
    }

    #[inline]
    pub(crate) fn path(&self, index: usize) -> &[u32] {
        self.paths.as_ref().map_or(&[], |Paths { numbers, starts }| {
            &numbers[starts[index]..starts.get(index + 1).copied().unwrap_or(numbers.len())]
        })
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
            self.push(flow.records.get(index), tag, flow.path(index), &[]);
            next[source] += 1;
        }
    }
}
