//! The trait that every operator implements, and the loop that takes an operator through a batch.
//!
//! A unit is one input record, or one advance of an input's watermark. `operators/mod.rs` says more.

use std::ops::Range;

use anyhow::{Result, anyhow};

use weir_model::expr::FieldStats;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_plan::WatermarkHold;

use super::blame::BlameRecord;
use super::flow::{Flow, Tag};
use super::timeline::Timeline;
use crate::operators::warnings::WarningCounts;

/// A batch is split if one operator fires more timers than this, or emits more than [`MAX_BATCH_BYTES`].
/// Timers then fire in batches of their own, and so can go on across commits.
const MAX_FIRINGS: usize = 4096;
pub(crate) const MAX_BATCH_BYTES: usize = 16 << 20;

/// One call of [`Operator::fire_timers`] stops once the operator has emitted this much in the batch.
pub(crate) const MAX_FIRING_BYTES: usize = MAX_BATCH_BYTES / 8;

/// What can make an operator work, other than a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeReason {
    EventTime,
    ProcessingTime,
    /// The task is about to prepare a commit.
    Commit,
}

/// Which timers an operator fires in a batch.
#[derive(Clone, Copy)]
pub enum FiringMode {
    /// No timers. Those that fall due will fire in a later batch.
    Later,
    /// The event-time timers, each after the unit that makes it due.
    WhenDue,
    /// At most this many timers that are already due. The batch has no input records.
    Now(WakeReason, usize),
}

impl FiringMode {
    /// For a batch of `units` input units. A unit that runs alone leaves its timers to later batches, so
    /// that a failure is blamed on either the record or one timer.
    pub fn of_records(units: usize) -> Self {
        if units == 1 { Self::Later } else { Self::WhenDue }
    }

    /// For `operator`, in a batch in which only the operator `due` fires timers.
    pub fn of_timers(
        operator: usize,
        due: Option<usize>,
        wake: WakeReason,
        at_most: usize,
    ) -> Self {
        if Some(operator) == due { Self::Now(wake, at_most) } else { Self::Later }
    }
}

/// What one operator reads and writes in one batch.
pub struct Pass<'a> {
    /// The operator's index in its subtopology.
    pub operator: u16,
    pub input: &'a Flow,
    /// The streams that fill a processor's stores before its first record.
    pub seeds: &'a [&'a Flow],
    pub timeline: &'a Timeline,
    /// The operator's own watermark hold, if it may emit results behind its watermark.
    pub hold: Option<WatermarkHold>,
    /// The wall clock.
    pub now: Millis,
    pub outputs: &'a mut [Flow],
    pub tally: &'a mut WarningCounts,
    /// The late records of an operator that has no `late` topic of its own, each with its unit.
    pub late: &'a mut Vec<(u32, Batch)>,
    /// How many records the operator has emitted in this batch.
    pub emits: u32,
    /// How many timers the operator has fired in this batch.
    pub firings: u32,
}

/// The running form of one vertex of a plan, on one task.
///
/// For each batch, [`run`] calls `begin`, then `process_records` and `fire_timers` in turns, then `finish`.
/// The task calls `end_batch` afterwards, also if the batch failed.
pub trait Operator: Send {
    /// Whether the operator's state is of an earlier state version or layout. While it is, the task only calls
    /// `migrate`.
    fn is_migrating(&self) -> bool {
        false
    }

    /// Migrates some of the operator's state, as a batch of its own.
    fn migrate(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin(&mut self, _pass: &mut Pass<'_>) -> Result<()> {
        Ok(())
    }

    /// Handles the input records in `range`, or at least the first, and returns how many it handled. The
    /// operator stops early if it sets a timer that must fire before the next record.
    fn process_records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize>;

    /// The time of the operator's earliest timer of this kind.
    fn next_timer(&mut self, _wake: WakeReason) -> Result<Option<Millis>> {
        Ok(None)
    }

    /// Fires some of the timers that are due after `unit`, at least one, and returns how many.
    fn fire_timers(
        &mut self,
        _wake: WakeReason,
        _unit: u32,
        _at_most: usize,
        _pass: &mut Pass<'_>,
    ) -> Result<usize> {
        Ok(0)
    }

    /// Removes the earliest timer, which has failed, and emits nothing. Returns one record that stands for
    /// the timer in an error message or a dead letter.
    fn abandon(&mut self, _wake: WakeReason, _pass: &mut Pass<'_>) -> Result<Batch> {
        Ok(Batch::default())
    }

    /// Writes all that the operator has buffered during the batch to its outputs and its state.
    fn finish(&mut self, _pass: &mut Pass<'_>) -> Result<()> {
        Ok(())
    }

    /// Called once the task has kept the batch, or undone it.
    fn end_batch(&mut self, kept: bool);

    /// Writes what the operator keeps decoded from one batch to the next to its store. This is called between
    /// batches, before each commit.
    fn save_state(&mut self) {}

    /// Removes some state that nothing can read any more. Returns whether there was any.
    fn sweep(&mut self, _watermark: Millis) -> Result<bool> {
        Ok(false)
    }

    /// Which fields the operator's expressions have looked for since the last call.
    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

/// Takes an operator through a batch. Returns the units in which the operator had timers due.
pub fn run(
    operator: &mut dyn Operator,
    pass: &mut Pass<'_>,
    firing: FiringMode,
) -> Result<Vec<u32>> {
    operator.begin(pass)?;
    let units_with_timers = match firing {
        FiringMode::Now(wake, at_most) => {
            operator.fire_timers(wake, 0, at_most, pass)?;
            vec![0]
        }
        FiringMode::Later | FiringMode::WhenDue => interleave(operator, pass, firing)?,
    };
    operator.finish(pass)?;
    Ok(units_with_timers)
}

/// Hands the operator its records, and fires each event-time timer after the unit that makes it due.
fn interleave(
    operator: &mut dyn Operator,
    pass: &mut Pass<'_>,
    firing: FiringMode,
) -> Result<Vec<u32>> {
    let input = pass.input;
    let mut units_with_timers = Vec::new();
    let mut next_record = 0;
    let mut unit = 0;
    let mut firings = 0;
    loop {
        let earliest = operator.next_timer(WakeReason::EventTime)?;
        // A timer that was set in the past is due in the present unit.
        let due_unit = earliest
            .and_then(|time| pass.timeline.first_unit_reaching(time))
            .map(|due| due.max(unit));
        let end =
            due_unit.map_or(input.len(), |due| input.tags.partition_point(|tag| tag.unit <= due));
        if next_record < end {
            next_record += operator.process_records(next_record..end, pass)?;
            unit = input.tags[next_record - 1].unit;
        } else if let Some(due) = due_unit {
            unit = due;
            units_with_timers.push(unit);
            if let FiringMode::Later = firing {
                return Ok(units_with_timers);
            }
            firings += operator.fire_timers(WakeReason::EventTime, unit, MAX_FIRINGS, pass)?;
        } else {
            return Ok(units_with_timers);
        }
        let is_small = firings <= MAX_FIRINGS && pass.bytes() <= MAX_BATCH_BYTES;
        if !is_small && !matches!(firing, FiringMode::Later) {
            // The task undoes the batch, and runs its units again one at a time.
            return Err(anyhow!("too much work for one batch")).blame_record();
        }
    }
}

impl Pass<'_> {
    /// Adds a record to an output. `input` is the index of the input record that caused it, or `None` if a
    /// timer did.
    #[inline]
    pub(crate) fn emit(
        &mut self,
        output: usize,
        record: Record<'_>,
        tag: Tag,
        input: Option<usize>,
    ) {
        self.emits += 1;
        let timer = [tag.unit, tag.fired_by.into()];
        let cause = input.map_or(&timer[..], |index| self.input.path(index));
        self.outputs[output].push(record, tag, cause, &[self.operator.into(), self.emits]);
    }

    /// The size of all that the operator has emitted in this batch.
    pub(crate) fn bytes(&self) -> usize {
        self.outputs.iter().map(|flow| flow.records.size()).sum()
    }
}
