//! How much of each partition a shadow has compared.
//!
//! Each node keeps the coverage of its own tasks, and the node that is asked for a report merges them
//! all. Positions only ever move forward, so a coverage that is out of date understates.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use weir_log::TopicPartition;

use crate::task::{InputProgress, Setup, TaskProgress};

/// An offset, and how many entries of the repartition message at that offset are done.
pub type CoveragePosition = (i64, usize);

/// The end offset of each partition of each repartition, by the partition's name.
pub type EndOffsets = BTreeMap<String, i64>;

/// What has been compared on one node, or on all nodes once merged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// An id for each node that has contributed.
    pub(super) nodes: BTreeSet<String>,
    /// Only the node that began the shadow has the baseline.
    pub(super) baseline: Option<Baseline>,
    /// The source records in the commits that live tasks have made since they forked.
    pub(super) records: u64,
    /// The coverage of each input partition, by the partition's name.
    pub(super) partitions: BTreeMap<String, PartitionCoverage>,
    /// The operators that may hold results back from an edited step, by changelog.
    pub(super) delays: BTreeMap<String, Delay>,
}

/// How things stood once every node had begun. Only the records that are read later are counted,
/// since a task on a node that had not begun may have taken what earlier records sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub nodes: BTreeSet<String>,
    pub records: u64,
    pub end_offsets: EndOffsets,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionCoverage {
    /// What has been compared, in order of start. There is a range for each fork of the task.
    pub compared: Vec<Range<CoveragePosition>>,
    /// For a source, the end of the records that [`Coverage::records`] counts.
    pub counted: Option<CoveragePosition>,
    /// The position at the last compared commit that left no timer due.
    pub compared_with_timers: Option<CoveragePosition>,
    /// The position at the last commit that left no timer due, and that the log is known to have.
    pub committed_with_timers: Option<CoveragePosition>,
}

/// An operator whose timers send results later than the records that cause them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delay {
    pub step: String,
    /// The partitions on which the operator has been given records, and has timers set.
    pub pending: BTreeSet<u32>,
    /// Whether the operator has sent any result, on any partition.
    pub has_sent: bool,
}

pub fn position_of(progress: &InputProgress) -> CoveragePosition {
    (progress.position.offset, progress.position.within)
}

/// Whether a task has fired every event-time timer that its watermarks have made due.
pub fn has_fired_due_timers(task_progress: &TaskProgress) -> bool {
    task_progress
        .pending_timers
        .iter()
        .all(|timer| timer.watermark.is_none_or(|watermark| watermark < timer.until))
}

impl Coverage {
    pub(super) fn partition(&mut self, at: &TopicPartition) -> &mut PartitionCoverage {
        self.partitions.entry(at.to_string()).or_default()
    }

    /// Notes where a live task stood at its last commit.
    pub(super) fn note_committed(&mut self, setup: &Setup, task_progress: &TaskProgress) {
        if !has_fired_due_timers(task_progress) {
            return;
        }
        for (input, at) in setup.inputs(task_progress.task) {
            let known = &mut self.partition(&at).committed_with_timers;
            *known = (*known).max(task_progress.inputs.get(input).map(position_of));
        }
    }

    /// Adds another node's coverage.
    pub(super) fn merge(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.baseline = self.baseline.take().or(other.baseline);
        self.records += other.records;
        for (name, other) in other.partitions {
            let own = self.partitions.entry(name).or_default();
            for range in other.compared {
                own.add_compared(range);
            }
            own.counted = own.counted.max(other.counted);
            own.compared_with_timers = own.compared_with_timers.max(other.compared_with_timers);
            own.committed_with_timers = own.committed_with_timers.max(other.committed_with_timers);
        }
        for (changelog, Delay { step, pending, has_sent }) in other.delays {
            let own = self.delays.entry(changelog).or_default();
            own.step = step;
            own.pending.extend(pending);
            own.has_sent |= has_sent;
        }
    }

    /// The steps that hold results back, and have sent none that could be compared.
    pub(super) fn silent_steps(&self) -> Vec<String> {
        let silent =
            self.delays.values().filter(|delay| !delay.has_sent && !delay.pending.is_empty());
        Vec::from_iter(BTreeSet::from_iter(silent.map(|delay| delay.step.clone())))
    }
}

impl PartitionCoverage {
    /// Extends the range that has the same start, or adds a new range.
    pub fn add_compared(&mut self, range: Range<CoveragePosition>) {
        match self.compared.binary_search_by_key(&range.start, |known| known.start) {
            Ok(index) => self.compared[index].end = self.compared[index].end.max(range.end),
            Err(index) => self.compared.insert(index, range),
        }
    }

    /// Whether all of a range has been compared, with the timers that it made due, and whether the
    /// log has all that the live version sent for it.
    pub fn has_finished(&self, range: &Range<CoveragePosition>) -> bool {
        // How far the compared ranges reach from the start without a gap.
        let mut reached = range.start;
        for compared in &self.compared {
            if compared.start <= reached {
                reached = reached.max(compared.end);
            }
        }
        let ends = [Some(reached), self.compared_with_timers, self.committed_with_timers];
        ends.iter().all(|&end| end >= Some(range.end))
    }
}
