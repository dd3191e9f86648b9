//! What every operator does, and the loop that takes one through a batch.

use std::ops::Range;

use anyhow::{Result, anyhow};

use weir_model::expr::FieldStats;
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_plan::WatermarkHold;

use super::blame::BlameRecord;
use super::flow::{Flow, Tag};
use super::timeline::Timeline;
use crate::operators::warnings::Tally;

/// Past this many firings, or bytes from one node, a batch is split. Timers then fire in batches
/// of their own, and so can go on across commits.
const MAX_FIRINGS: usize = 4096;
pub(crate) const MAX_BATCH_BYTES: usize = 16 << 20;

/// What can set an operator to work, other than a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    EventTime,
    ProcessingTime,
    /// The open commit is about to be frozen.
    Commit,
}

/// Which timers a node fires in a batch.
#[derive(Clone, Copy)]
pub enum Firing {
    /// None: each will be a unit of a later batch.
    Later,
    /// Its event-time timers, each after the unit that makes it due.
    WhenDue,
    /// Only this many that are already due.
    Now(Wake, usize),
}

impl Firing {
    /// A unit that runs alone leaves its timers to later batches, so that each is blamed apart.
    pub fn of_records(units: usize) -> Self {
        if units == 1 { Self::Later } else { Self::WhenDue }
    }

    /// For a node, in a batch in which only `due` fires.
    pub fn of_timers(operator: usize, due: Option<usize>, wake: Wake, at_most: usize) -> Self {
        if Some(operator) == due { Self::Now(wake, at_most) } else { Self::Later }
    }
}

/// One node's part in one batch.
pub struct Pass<'a> {
    pub operator: u16,
    pub input: &'a Flow,
    pub seeds: &'a [&'a Flow],
    pub timeline: &'a Timeline,
    pub hold: Option<WatermarkHold>,
    /// The wall clock.
    pub now: Millis,
    pub outputs: &'a mut [Flow],
    pub tally: &'a mut Tally,
    /// The late records of a node that has no topic of its own for them, each with its unit.
    pub late: &'a mut Vec<(u32, Batch)>,
    /// Number what the node emits, and the timers that it fires.
    pub emits: u32,
    pub firings: u32,
}

pub trait Operator: Send {
    /// Whether its state is of an earlier version. Until it is not, it is only asked to migrate.
    fn is_migrating(&self) -> bool {
        false
    }

    /// Migrates some of its state, as a batch.
    fn migrate(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin(&mut self, _pass: &mut Pass<'_>) -> Result<()> {
        Ok(())
    }

    /// Handles some of these input records, at least the first, and returns how many. It stops
    /// before any that a timer which it sets must precede.
    fn records(&mut self, range: Range<usize>, pass: &mut Pass<'_>) -> Result<usize>;

    /// The time of its earliest timer.
    fn next_timer(&mut self, _wake: Wake) -> Result<Option<Millis>> {
        Ok(None)
    }

    /// Fires some of the timers that are due after `unit`, at least one, and returns how many.
    fn fire(
        &mut self,
        _wake: Wake,
        _unit: u32,
        _at_most: usize,
        _pass: &mut Pass<'_>,
    ) -> Result<usize> {
        Ok(0)
    }

    /// Does away with the earliest timer, emitting nothing. Returns one record that stands for it.
    fn abandon(&mut self, _wake: Wake, _pass: &mut Pass<'_>) -> Result<Batch> {
        Ok(Batch::default())
    }

    /// After this, all that it has done in the batch is in its outputs and its state.
    fn finish(&mut self, _pass: &mut Pass<'_>) -> Result<()> {
        Ok(())
    }

    /// The task has kept the batch, or undone it.
    fn end_batch(&mut self, kept: bool);

    /// Removes some state that nothing can read any more. Returns whether there was any.
    fn sweep(&mut self, _watermark: Millis) -> Result<bool> {
        Ok(false)
    }

    /// Which fields its expressions have looked for since it was last asked.
    fn field_stats(&mut self) -> Vec<FieldStats> {
        Vec::new()
    }
}

/// Takes an operator through a batch. Returns the units in which it had timers due.
pub fn run(operator: &mut dyn Operator, pass: &mut Pass<'_>, firing: Firing) -> Result<Vec<u32>> {
    operator.begin(pass)?;
    let held = match firing {
        Firing::Now(wake, at_most) => operator.fire(wake, 0, at_most, pass).map(|_| vec![0])?,
        Firing::Later | Firing::WhenDue => interleave(operator, pass, firing)?,
    };
    operator.finish(pass)?;
    Ok(held)
}

fn interleave(
    operator: &mut dyn Operator,
    pass: &mut Pass<'_>,
    firing: Firing,
) -> Result<Vec<u32>> {
    let (input, mut held) = (pass.input, Vec::new());
    let (mut next, mut unit, mut firings) = (0, 0, 0);
    loop {
        let earliest = operator.next_timer(Wake::EventTime)?;
        let due = earliest.and_then(|time| pass.timeline.reaching(time)).map(|due| due.max(unit));
        let end = due.map_or(input.len(), |due| input.tags.partition_point(|tag| tag.unit <= due));
        if next < end {
            next += operator.records(next..end, pass)?;
            unit = input.tags[next - 1].unit;
        } else if let Some(due) = due {
            unit = due;
            held.push(unit);
            if let Firing::Later = firing {
                return Ok(held);
            }
            firings += operator.fire(Wake::EventTime, unit, MAX_FIRINGS, pass)?;
        } else {
            return Ok(held);
        }
        let is_small = firings <= MAX_FIRINGS && pass.bytes() <= MAX_BATCH_BYTES;
        if !is_small && !matches!(firing, Firing::Later) {
            return Err(anyhow!("too much work for one batch")).blame_record();
        }
    }
}

impl Pass<'_> {
    /// `input` is the number of the record that caused it, unless a timer did.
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

    pub(crate) fn bytes(&self) -> usize {
        self.outputs.iter().map(|flow| flow.records.size()).sum()
    }
}
