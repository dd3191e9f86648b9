//! What an operator is given with each record or timer. It corresponds to the `ProcessorContext` of
//! Kafka Streams.

use anyhow::{Result, anyhow};

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};

use super::blame::BlameRecord;
use super::flow::{CauseOrder, Change, Tag};
use super::guest_functions::GuestInstances;
use super::operator::{MAX_FIRING_BYTES, Pass};
use crate::operators::warnings::Warning;

/// The most that one operator may emit in a batch. A batch over this limit is split until one unit fails.
const MAX_UNIT_BYTES: usize = 64 << 20;

pub const MAIN_OUTPUT: usize = 0;
/// The output of an aggregate or a stream join that leads to the step's `late` topic.
const LATE_OUTPUT: usize = 1;

/// The record or timer that is being handled.
#[derive(Clone, Copy)]
pub struct Cause {
    pub tag: Tag,
    /// The record's index in the input flow, or `None` for a timer.
    pub input: Option<usize>,
}

/// The point in a batch at which an operator reads a table.
#[derive(Clone, Copy)]
pub struct ReadPoint {
    /// The reader does not see what later causes have written.
    pub order: CauseOrder,
    /// The reader's watermark, which decides what has expired.
    pub watermark: Millis,
}

pub struct OperatorContext<'a, 'b> {
    pub cause: Cause,
    /// The operator's watermark, as the cause sees it.
    pub watermark: Millis,
    pub guests: &'a mut GuestInstances,
    pub pass: &'a mut Pass<'b>,
    /// How many more keys than one the timer has handled. Each counts against the batch's limit of firings.
    pub extra_firings: usize,
    /// The limit that [`Self::next_firing`] puts on `extra_firings`.
    pub(super) max_extra_firings: usize,
    /// Set while a failed timer is being abandoned, when nothing is emitted. It receives the record that
    /// stands for the timer.
    pub(super) dead_letter: Option<Batch>,
}

impl<'a, 'b> OperatorContext<'a, 'b> {
    fn new(
        cause: Cause,
        watermark: Millis,
        guests: &'a mut GuestInstances,
        pass: &'a mut Pass<'b>,
    ) -> Self {
        Self {
            cause,
            watermark,
            guests,
            pass,
            extra_firings: 0,
            max_extra_firings: 0,
            dead_letter: None,
        }
    }

    pub(super) fn for_record(
        index: usize,
        guests: &'a mut GuestInstances,
        pass: &'a mut Pass<'b>,
    ) -> Self {
        let cause = Cause { tag: pass.input.tags[index], input: Some(index) };
        let watermark = pass.timeline.at(cause.tag.unit);
        Self::new(cause, watermark, guests, pass)
    }

    pub(super) fn for_timer(
        unit: u32,
        guests: &'a mut GuestInstances,
        pass: &'a mut Pass<'b>,
    ) -> Self {
        pass.firings += 1;
        let tag = Tag::fired(unit, pass.operator, pass.firings);
        let cause = Cause { tag, input: None };
        let watermark = pass.timeline.after(unit);
        Self::new(cause, watermark, guests, pass)
    }

    /// Lets a timer that stands for many keys go on to its next key, as if that key had a timer of its own.
    /// Returns false if the batch has no room for that, and the timer must be set again instead.
    pub fn next_firing(&mut self) -> bool {
        let has_room =
            self.extra_firings < self.max_extra_firings && self.pass.bytes() < MAX_FIRING_BYTES;
        if has_room {
            self.extra_firings += 1;
            self.pass.firings += 1;
            self.cause.tag.firing = self.pass.firings;
        }
        has_room
    }

    /// The later of the operator's watermark and the one that the record met before a repartition.
    /// Aggregates and reads of tables use it to decide what is late and what has expired.
    pub fn latest_watermark(&self) -> Millis {
        self.watermark.max(self.cause.tag.upstream_watermark)
    }

    /// Which of the operator's inputs the record came through.
    pub fn side(&self) -> usize {
        self.cause.tag.source as usize
    }

    pub fn is_retraction(&self) -> bool {
        self.cause.tag.change.retracts()
    }

    pub fn read_point(&self) -> ReadPoint {
        ReadPoint { order: self.cause.tag.order(), watermark: self.latest_watermark() }
    }

    /// Emits a record to the main output. The record is a retraction if the cause is.
    pub fn emit(&mut self, record: Record<'_>) {
        self.emit_as(record, self.cause.tag.derived().change);
    }

    /// Emits a record to the main output, as the given kind of change.
    pub fn emit_as(&mut self, record: Record<'_>, change: Change) {
        // The hold applies to the watermark that travels with the record too, or a result could be late.
        let inherited = self.cause.tag.upstream_watermark;
        let held_back = self.pass.hold.map_or(inherited, |hold| hold.apply(inherited));
        let tag = Tag { source: 0, upstream_watermark: held_back, change, ..self.cause.tag };
        self.push(MAIN_OUTPUT, record, tag);
    }

    /// Emits a record to any output, with exactly this tag.
    pub fn push(&mut self, output: usize, record: Record<'_>, tag: Tag) {
        if !self.is_abandoning() {
            self.pass.emit(output, record, tag, self.cause.input);
        }
    }

    /// Fails the cause if it has given rise to too much, counting `pending` bytes that are not emitted yet.
    pub fn check_size(&self, pending: usize) -> Result<()> {
        if self.pass.bytes().saturating_add(pending) <= MAX_UNIT_BYTES {
            return Ok(());
        }
        let limit = MAX_UNIT_BYTES >> 20;
        Err(anyhow!(
            "one record gives rise to more than the limit of {limit} MiB in this step; `select` less before it, or use fewer windows"
        ))
        .blame_record()
    }

    pub fn warn(&mut self, warning: Warning) {
        self.pass.tally.add(warning);
    }

    /// Counts a late record, and sends it to the step's `late` topic or else to the application's.
    /// `needed` is the least grace, or history, with which the record would have been on time.
    pub fn report_late(&mut self, record: Record<'_>, warning: Warning, needed: Millis) {
        let has_own_topic =
            warning != Warning::LateForHistory && self.pass.outputs.len() > LATE_OUTPUT;
        if has_own_topic {
            self.pass.tally.add_late(Warning::Diverted, needed);
            self.push(LATE_OUTPUT, record, self.cause.tag.derived());
        } else {
            self.pass.tally.add_late(warning, needed);
            self.pass.late.push((self.cause.tag.unit, Batch::from_iter([record])));
        }
    }

    /// Whether the timer has failed before, and is firing again only to clean up its state. The operator
    /// must then skip the work that can fail.
    pub fn is_abandoning(&self) -> bool {
        self.dead_letter.is_some()
    }

    /// Says which record the timer is about, in case the timer is being abandoned and needs a dead letter.
    /// Only the first call counts.
    pub fn set_timer_subject(&mut self, record: Record<'_>) {
        if let Some(dead_letter) = &mut self.dead_letter
            && dead_letter.is_empty()
        {
            dead_letter.push(record);
        }
    }
}
