//! The records of one stream in one batch, each with a tag that says where the record came from.

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::record::{Batch, Record};

/// A flow that has grown past this size gives its memory back when it is cleared.
const KEPT_BYTES: usize = 1 << 20;

/// What a record inherits from the record or timer that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// The unit of the batch that the record stems from.
    pub unit: u32,
    /// The index, in the reading operator's `from`, of the stream that the record came through.
    pub source: u32,
    /// The latest watermark that the record has met at the sending end of a repartition, or `NOT_BEGUN`. A
    /// record that was late there stays late, however far the receiver's watermark trails.
    pub upstream_watermark: Millis,
    pub change: Change,
    /// 0 if the record stems from the unit's own record. If it stems from a timer that the unit made due, 1
    /// plus the index of the timer's operator.
    pub fired_by: u16,
    /// Which of that operator's timer firings in the batch, counted from 1.
    pub firing: u32,
}

/// How a record relates to the earlier records of its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Add,
    /// The record takes back an earlier record with the same key and value.
    Retract,
    /// A retraction that is followed, under the same key, by the record that replaces it.
    Replace,
    /// An update straight from a table that already had a row for the key.
    Overwrite,
    /// An update straight from a versioned table that has a newer row for the key.
    Stale,
    /// Stands for several additions to an aggregate. It has no value, and its only header has their accumulators.
    Combined,
    /// An addition to an aggregate that another version has pruned, so that it may lack columns. Its last header has
    /// the ids of the accumulators that it may be added to.
    Pruned,
}

/// Sorts the input records and timers of a batch in the order in which a run of one unit at a time would
/// handle them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CauseOrder {
    pub unit: u32,
    fired_by: u16,
    firing: u32,
}

/// For each record of a flow, a path of numbers that sorts the record in depth-first order: the order in
/// which a run of one record at a time would produce it. Flows are merged by these paths.
///
/// A path begins with the unit and with [`Tag::fired_by`]. Each operator on the way then adds its own index
/// and the number of the emit.
#[derive(Default)]
struct Paths {
    /// All the paths, end to end.
    numbers: Vec<u32>,
    /// Where each record's path starts in `numbers`.
    starts: Vec<usize>,
}

/// The records of one stream in one batch, in the order of their units.
#[derive(Default)]
pub struct Flow {
    pub records: Batch,
    /// One tag for each record.
    pub tags: Vec<Tag>,
    /// Paths are kept only in a subtopology that merges streams.
    paths: Option<Paths>,
}

impl Tag {
    /// Whether the record stems from a timer, and not from an input record.
    #[inline]
    pub fn is_from_timer(self) -> bool {
        self.fired_by != 0
    }
    pub fn new(unit: u32) -> Self {
        Self {
            unit,
            source: 0,
            upstream_watermark: NOT_BEGUN,
            change: Change::Add,
            fired_by: 0,
            firing: 0,
        }
    }

    /// The tag of what a timer of `operator` emits.
    pub(crate) fn fired(unit: u32, operator: u16, firing: u32) -> Self {
        Self { fired_by: operator + 1, firing, ..Self::new(unit) }
    }

    /// The tag for a record that is computed from the record with this tag.
    pub(crate) fn derived(self) -> Self {
        Self { source: 0, change: Change::retracting(self.change.retracts()), ..self }
    }

    pub(crate) fn order(self) -> CauseOrder {
        CauseOrder { unit: self.unit, fired_by: self.fired_by, firing: self.firing }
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

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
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

    /// Adds a record, whose path is the path of its `cause` followed by `own`.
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

    /// Adds the records of `flows` in depth-first order. Each record's [`Tag::source`] becomes the index of
    /// its flow.
    pub fn merge(&mut self, flows: &[&Flow]) {
        let mut order = Vec::with_capacity(flows.iter().map(|flow| flow.len()).sum());
        for (source, flow) in (0..).zip(flows) {
            order.extend((0..flow.len()).map(|index| (flow.path(index), source, index)));
        }
        // Each flow is in order already, and this sort merges such runs.
        order.sort_by_key(|&(path, ..)| path);
        for (path, source, index) in order {
            let flow = flows[source as usize];
            self.push(flow.records.get(index), Tag { source, ..flow.tags[index] }, path, &[]);
        }
    }
}
