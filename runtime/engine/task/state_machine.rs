//! Decides what a task does next: fire timers, read a batch, or wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};

use weir_log::TopicPartition;
use weir_model::quota::Drain;
use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{OperatorKind, OperatorSpec, Subtopology};
use weir_state::Shard;

use super::batch::failure::{FailedUnit, PoisonPill};
use super::batch::outcome::{BatchFailure, BatchOutcome, FailureOwner};
use super::batch::runner::BatchRunner;
use super::batch::spec::BatchWatermarks;
use super::id::TaskId;
use super::input::chunk::UnitKind;
use super::input::idleness;
use super::input::inbox::Inbox;
use super::input::select::select;
use super::input::task_input::TaskInput;
use super::offsets::progress::InputPosition;
use super::pipeline::Pipeline;
use super::pipeline::watermarks::first_due;
use super::prepared_commit::{PendingTimer, PreparedCommit, TaskProgress};
use super::setup::Setup;
use crate::operators::repartition::{SenderStatus, SenderWatermark};
use crate::operators::{Tag, WakeReason};

/// One partition of one subtopology, open and ready to run.
pub struct Task {
    pub id: TaskId,
    setup: Arc<Setup>,
    /// One for each input of the subtopology.
    inputs: Vec<TaskInput>,
    pipeline: Pipeline,
    batches: BatchRunner,
    /// The size at which the open commit is full, by the memory budget.
    max_open_bytes: usize,
    /// The plan's [`idleness::wake_grace`].
    wake_grace: Millis,
    /// When a bounded run's input ended. Processing-time timers after that are left to the next run, or a
    /// timer that keeps setting itself again would never let this run finish.
    input_ended_at: Option<Millis>,
    /// Processing-time timers and records take turns, so that neither can starve the other.
    timers_went_last: bool,
    /// The time until which the tenant's quotas make the task wait.
    throttled_until: Option<Millis>,
    /// The drain that is under way. During a drain, sources stop reading, and time moves only with records,
    /// so that the task runs out of work.
    drain: Option<Drain>,
}

/// What came of a call to [`Task::run_once`].
#[derive(Debug, PartialEq, Eq)]
pub enum TaskOutcome {
    /// The task did some work, and may have more.
    Worked,
    /// The task can do nothing until it has prepared a commit.
    Full,
    /// The task can do nothing until more is in an inbox, or the wall clock reaches `wake_at`.
    Waiting { wake_at: Option<Millis> },
}

impl Task {
    pub(crate) fn new(
        setup: Arc<Setup>,
        id: TaskId,
        inputs: Vec<TaskInput>,
        mut pipeline: Pipeline,
    ) -> Self {
        pipeline.refresh_next_timers();
        Self {
            id,
            inputs,
            pipeline,
            batches: BatchRunner::new(setup.clone(), id),
            max_open_bytes: setup.max_open_bytes(),
            wake_grace: idleness::wake_grace(&setup.plan),
            input_ended_at: None,
            timers_went_last: false,
            throttled_until: None,
            drain: None,
            setup,
        }
    }

    /// Each partition that the task reads, with the offset to read from and the inbox for its records.
    pub fn inputs(&self) -> impl Iterator<Item = (TopicPartition, i64, Arc<Inbox>)> {
        self.inputs.iter().filter_map(|input| {
            Some((input.partition.clone()?, input.progress.position.offset, input.inbox.clone()))
        })
    }

    /// The watermark of each input.
    pub fn watermarks(&self) -> Vec<Millis> {
        self.inputs.iter().map(|input| input.progress.watermark).collect()
    }

    pub fn task_progress(&self) -> TaskProgress {
        TaskProgress {
            task: self.id,
            inputs: self.inputs.iter().map(|input| input.progress).collect(),
            version: self.setup.plan.app_version.number,
            is_migrating: self.pipeline.is_migrating(),
            pending_timers: self.pending_timers(),
        }
    }

    /// Each operator's earliest event-time timer, and then each operator's earliest processing-time timer.
    fn pending_timers(&self) -> Vec<PendingTimer> {
        let watermarks = self.pipeline.watermarks(&self.watermarks());
        let mut timers = Vec::new();
        for (operator, stage) in self.pipeline.stages.iter().enumerate() {
            if let Some(until) = stage.next_event_timer {
                let behind = self.slowest_sender(&self.subtopology().operators[operator]);
                timers.push(PendingTimer {
                    operator,
                    until,
                    watermark: Some(watermarks[operator]),
                    behind,
                });
            }
        }
        for (operator, stage) in self.pipeline.stages.iter().enumerate() {
            if let Some(until) = stage.next_processing_timer {
                timers.push(PendingTimer { operator, until, watermark: None, behind: None });
            }
        }
        timers
    }

    /// The index of the slowest repartition that feeds an operator, and that repartition's slowest sender.
    fn slowest_sender(&self, operator: &OperatorSpec) -> Option<(usize, u32)> {
        let repartitions = operator.watermark_sources.repartitions.iter().copied();
        let slowest = repartitions.min_by_key(|&input| self.inputs[input].progress.watermark)?;
        Some((slowest, self.inputs[slowest].senders()?.slowest()?))
    }

    /// The task's committed state, by changelog topic.
    pub fn shards(&self) -> Vec<(String, Shard)> {
        let stores = self.pipeline.stores();
        stores.map(|(changelog, state)| (changelog.to_owned(), state.shard.clone())).collect()
    }

    /// Gives up the inputs to the task of a later version. All work must be committed and applied.
    pub(crate) fn into_inputs(self) -> Vec<TaskInput> {
        self.inputs
    }

    pub(crate) fn subtopology(&self) -> &Subtopology {
        self.setup.subtopology(self.id)
    }

    /// Whether any record or timer has been skipped or dead-lettered since the last prepared commit.
    pub fn has_failures(&self) -> bool {
        self.batches.counts.failed > 0
    }

    /// Whether the task is done with the record at a position.
    pub fn is_past(&self, at: &TopicPartition, position: InputPosition) -> bool {
        self.inputs
            .iter()
            .any(|input| input.partition.as_ref() == Some(at) && input.progress.position > position)
    }

    /// Whether every source has reached the end of a bounded run.
    pub fn sources_have_ended(&self) -> bool {
        self.inputs.iter().all(|input| !input.is_source() || input.has_ended())
    }

    /// Whether no input has anything to read at present.
    pub fn is_caught_up(&self) -> bool {
        self.inputs.iter().all(TaskInput::has_nothing_to_read)
    }

    /// Runs at most one batch. After an error, the work before the error can still be committed.
    pub fn run_once(&mut self, now: Millis) -> Result<TaskOutcome> {
        let open_bytes = self.pipeline.open_bytes();
        if self.is_full(open_bytes) {
            return Ok(TaskOutcome::Full);
        }
        self.drain = self.setup.drain();
        for input in &mut self.inputs {
            input.set_drain(self.drain, now);
        }
        // Inputs are refilled before any watermark moves, since an input with records waiting is not idle.
        for input in &mut self.inputs {
            input.refill(now, self.wake_grace)?;
        }
        if let Some(until) = self.throttled_until.filter(|&until| now < until) {
            return Ok(TaskOutcome::Waiting { wake_at: Some(until) });
        }
        // A node that has taken up a later version may have sent records that only that version can read.
        let is_for_later_version = |TaskInput { chunk, .. }: &TaskInput| {
            chunk.needs_later_version || (chunk.has_unknown_source && self.setup.is_outdated())
        };
        if self.inputs.iter().any(is_for_later_version) {
            return Ok(TaskOutcome::Waiting { wake_at: None });
        }
        let outcome = self.migrate_or_work(open_bytes, now);
        self.charge_tenant(open_bytes, now);
        outcome
    }

    fn is_full(&self, open_bytes: usize) -> bool {
        open_bytes >= self.max_open_bytes.min(self.setup.commit_limit.load(Relaxed))
    }

    fn migrate_or_work(&mut self, open_bytes: usize, now: Millis) -> Result<TaskOutcome> {
        if self.pipeline.is_migrating() {
            self.pipeline.migrate(&mut self.batches.counts, now)?;
            return Ok(TaskOutcome::Worked);
        }
        if !self.update_recorder(open_bytes)? {
            return Ok(TaskOutcome::Full);
        }
        for input in &mut self.inputs {
            if input.set_decodes_all(self.batches.recorder.is_some()) {
                input.refill(now, self.wake_grace)?;
            }
        }
        self.work(now)
    }

    /// Stops recording for a shadow that has ended, and starts for one that has begun. Returns false if the
    /// task must commit before it can start, since the shadow would miss whatever the task read until then.
    fn update_recorder(&mut self, open_bytes: usize) -> Result<bool> {
        self.batches.recorder.take_if(|recorder| !recorder.is_wanted());
        if self.batches.recorder.is_none()
            && let Some(observer) =
                self.setup.debug_hooks.observer_of(self.setup.plan.app_version.number)
        {
            if open_bytes > 0 || self.has_unsent() {
                return Ok(false);
            }
            let progress = Vec::from_iter(self.inputs.iter().map(|input| input.progress));
            self.batches.recorder = Some(observer.start_recording(&mut self.pipeline, &progress)?);
        }

        Ok(true)
    }

    /// Charges the tenant's quotas for what the task has written and logged since its open commit had
    /// `open_bytes_before` bytes.
    fn charge_tenant(&mut self, open_bytes_before: usize, now: Millis) {
        let bytes = self.pipeline.open_bytes().saturating_sub(open_bytes_before) as u64;
        let mut lines = std::mem::take(&mut self.pipeline.logged_lines);
        for input in &mut self.inputs {
            lines += input.take_logged_lines();
        }
        let until = self.setup.app_context.charge(bytes, lines, now);
        self.throttled_until = until.max(self.throttled_until);
    }

    /// Fires due event-time timers if there are any. Otherwise runs input or processing-time timers. With
    /// nothing to run, works out when the task must wake.
    fn work(&mut self, now: Millis) -> Result<TaskOutcome> {
        idleness::follow_peers(&mut self.inputs, now, self.wake_grace);
        let watermarks = self.pipeline.watermarks(&self.watermarks());
        self.pipeline.debug_assert_watermarks_rise(&watermarks);
        let event_timers = self.pipeline.next_timers(WakeReason::EventTime)?;
        if let Some(operator) = first_due(&event_timers, &watermarks) {
            self.fire(operator, WakeReason::EventTime, now)?;
            return Ok(TaskOutcome::Worked);
        }

        let is_reading = self.inputs.iter().any(|input| input.is_reading_source(now));
        let finished_drain = self.drain.filter(|_| !is_reading).map(|drain| drain.id);
        for input in &mut self.inputs {
            input.settle();
            input.acknowledge_drain(finished_drain);
        }
        let has_swept = self.pipeline.sweep(&watermarks)?;

        let next_timer = self.next_processing_timer(now)?.filter(|_| self.drain.is_none());
        let due_timer = next_timer.filter(|&(_, time)| time <= now);
        if let Some(recorder) = &mut self.batches.recorder {
            let watermarks = self.inputs.iter().map(|input| input.progress.watermark).collect();
            recorder.on_settled(watermarks, now, due_timer.is_some());
        }
        // What has just failed goes again at once, so that its two failures are in a row.
        let is_timers_turn = if self.batches.sizer.is_retrying() {
            self.timers_went_last
        } else {
            !self.timers_went_last
        };
        let timers_go_first = due_timer.is_some() && is_timers_turn;
        self.timers_went_last = false;
        if !timers_go_first && self.read(now)? {
            return Ok(TaskOutcome::Worked);
        }
        if let Some((operator, _)) = due_timer {
            self.timers_went_last = true;
            self.fire(operator, WakeReason::ProcessingTime, now)?;
        }

        let makes_timer_due = |inputs: &[Millis]| {
            first_due(&event_timers, &self.pipeline.watermarks(inputs)).is_some()
        };
        let advance_at = match self.drain {
            None => idleness::follow_wall_clock(&mut self.inputs, now, makes_timer_due),
            Some(_) => None,
        };
        let has_ended_time = self.end_event_time();
        if has_ended_time || has_swept || due_timer.is_some() || advance_at == Some(now) {
            return Ok(TaskOutcome::Worked);
        }
        let deadlines =
            self.inputs.iter().flat_map(TaskInput::deadlines).filter(|&deadline| deadline > now);
        Ok(TaskOutcome::Waiting {
            wake_at: deadlines.chain(advance_at).chain(next_timer.map(|(_, time)| time)).min(),
        })
    }

    /// The earliest processing-time timer that this run will fire: its operator, and its time.
    fn next_processing_timer(&mut self, now: Millis) -> Result<Option<(usize, Millis)>> {
        let has_ended = self.setup.bounds.is_some()
            && self.inputs.iter().all(|input| input.status(now) == SenderStatus::End);
        self.input_ended_at = has_ended.then_some(self.input_ended_at.unwrap_or(now));
        let timers = self.pipeline.next_timers(WakeReason::ProcessingTime)?;
        let next = timers.into_iter().min_by_key(|&(_, time)| time);
        Ok(next.filter(|&(_, time)| self.input_ended_at.is_none_or(|ended_at| time <= ended_at)))
    }

    /// Runs a batch of one operator's due timers.
    fn fire(&mut self, operator: usize, wake: WakeReason, now: Millis) -> Result<()> {
        let watermarks = BatchWatermarks {
            before: self.inputs.iter().map(|input| input.progress.settled).collect(),
            after_each: self.watermarks(),
        };
        let first_partition = self.inputs.iter().find_map(|input| input.partition.as_ref());
        self.batches
            .fire_timers(&mut self.pipeline, &watermarks, operator, wake, now)
            .map_err(|error| PoisonPill::wrap(error, first_partition, None))
    }

    /// Runs a batch of input. Returns false if no input is ready.
    fn read(&mut self, now: Millis) -> Result<bool> {
        let selected = select(&self.inputs, self.batches.sizer.size());
        let Some(&(first_input, first_unit)) = selected.first() else { return Ok(false) };
        if let UnitKind::Undecodable { cause, index, .. } = &first_unit.kind {
            if let Some(recorder) = &mut self.batches.recorder {
                let key = self.inputs[first_input].chunk.original(*index).key;
                recorder.on_undecodable(&self.pipeline, first_input, key, cause);
            }
            let failure = BatchFailure {
                owner: FailureOwner::Input(first_input),
                cause: anyhow!("{cause:#}"),
            };
            self.handle_failed_record(first_input, failure, now)?;
            return Ok(true);
        }

        let units = selected.len();
        let mut watermarks = self.watermarks();
        let mut batch_watermarks = BatchWatermarks {
            before: watermarks.clone(),
            after_each: Vec::with_capacity(units * watermarks.len()),
        };
        let mut units_by_input = vec![0; watermarks.len()];
        let mut origins = Vec::with_capacity(units);
        for (unit_number, (input_index, unit)) in (0..).zip(selected) {
            let input = &self.inputs[input_index];
            if let UnitKind::Record { index, tag, .. } = unit.kind {
                self.pipeline.flows[input_index]
                    .push_input(input.chunk.record(index), Tag { unit: unit_number, ..tag });
            }
            watermarks[input_index] = input.watermark_after(unit, watermarks[input_index]);
            batch_watermarks.after_each.extend_from_slice(&watermarks);
            origins.push(input.chunk.origin(unit));
            units_by_input[input_index] += 1;
        }
        match self.batches.run_input(&mut self.pipeline, &batch_watermarks, &origins, now)? {
            BatchOutcome::Kept => {
                for (index, input) in self.inputs.iter_mut().enumerate() {
                    let counts_as_read = input.is_source() && !input.chunk.is_synthetic;
                    input.finish_units(units_by_input[index])?;
                    debug_assert!(
                        watermarks[index] >= input.progress.watermark,
                        "a watermark fell"
                    );
                    input.progress.watermark = watermarks[index];
                    // A batch of several units fires the timers that it makes due. A lone unit does not.
                    if units > 1 {
                        input.settle();
                    }
                    if counts_as_read {
                        self.batches.counts.read += units_by_input[index] as u64;
                    }
                }
            }
            BatchOutcome::Undone => {}
            BatchOutcome::UnitFailed(failure) => {
                self.handle_failed_record(first_input, failure, now)?;
            }
        }
        Ok(true)
    }

    /// Applies `on-error` to an input's next record. A record that is skipped or dead-lettered leaves no
    /// trace, not even on the watermark.
    fn handle_failed_record(
        &mut self,
        input_index: usize,
        failure: BatchFailure,
        now: Millis,
    ) -> Result<()> {
        let input = &mut self.inputs[input_index];
        let unit = &input.pending_units()[0];
        let (index, tag) = match unit.kind {
            UnitKind::Record { index, tag, .. } => (index, tag),
            UnitKind::Undecodable { index, .. } => (index, Tag::new(0)),
            // There is no record for `on-error` to handle, so the task stops.
            UnitKind::Ignored | UnitKind::SenderWatermark { .. } => return Err(failure.cause),
        };
        let failed =
            FailedUnit::Record { input: input_index, origin: input.chunk.origin(unit), tag };
        self.batches
            .handle_failure(&mut self.pipeline, failure, input.chunk.original(index), failed, now)
            .map_err(|error| {
                PoisonPill::wrap(error, input.partition.as_ref(), Some(input.progress.position))
            })?;
        if input.is_source() {
            self.batches.counts.read += 1;
        }
        self.pipeline.count_failed_record(input_index);
        input.finish_units(1)
    }

    /// Once every source is over for good, moves the sources' watermarks to infinity. Returns whether any
    /// watermark moved.
    fn end_event_time(&mut self) -> bool {
        let mut has_moved = false;
        if self.setup.ends_for_good() && self.sources_have_ended() {
            for source in self.inputs.iter_mut().filter(|input| input.is_source()) {
                has_moved |= source.progress.watermark != INFINITY;
                source.raise_watermark(INFINITY);
            }
        }
        has_moved
    }

    /// Raises the sources' watermarks so that steps see `time`, whatever their `watermark-delay`.
    pub fn advance_watermarks(&mut self, time: Millis) {
        let operators = &self.setup.subtopology(self.id).operators;
        let is_versioned_table = |operator: &&OperatorSpec| match &operator.kind {
            OperatorKind::Table(table) => table.retention.history.is_some(),
            _ => false,
        };
        for (index, input) in self.inputs.iter_mut().enumerate() {
            let Some(source) = input.spec.source() else { continue };
            // A versioned table would forget the rows that the records released here are waiting for.
            let has_history = operators
                .iter()
                .filter(is_versioned_table)
                .any(|operator| operator.watermark_sources.inputs.contains(&index));
            if !(source.is_table && has_history) {
                input
                    .raise_watermark(time.saturating_add(source.watermark_delay).min(INFINITY - 1));
            }
        }
    }

    /// Whether some results wait for the next commit. They must be flushed before it can be prepared.
    pub fn has_unsent(&mut self) -> bool {
        !self.pipeline.next_timers(WakeReason::Commit).is_ok_and(|timers| timers.is_empty())
    }

    /// Emits the results that wait for the next commit.
    pub fn flush(&mut self, now: Millis) -> Result<()> {
        let open_bytes = self.pipeline.open_bytes();
        while let Some(&(operator, _)) = self.pipeline.next_timers(WakeReason::Commit)?.first() {
            self.fire(operator, WakeReason::Commit, now)?;
        }
        self.charge_tenant(open_bytes, now);
        Ok(())
    }

    /// Each input's status and watermark, as they may be passed on through repartitions.
    fn settled_watermarks(&self, now: Millis) -> Vec<SenderWatermark> {
        self.inputs.iter().map(|input| input.settled_watermark(now)).collect()
    }

    /// Has the next commit tell all receivers of the task's watermarks.
    pub fn announce_again(&mut self) {
        self.pipeline.announce_again();
    }

    /// Whether there is anything to commit.
    pub fn has_changed(&self, now: Millis) -> bool {
        self.inputs.iter().any(|input| input.needs_commit(now))
            || self.pipeline.open_bytes() > 0
            || self.pipeline.has_unsent_watermarks(&self.settled_watermarks(now))
    }

    /// Hands over the open commit. The commit that was last prepared must be committed and applied by now.
    pub fn prepare_commit(&mut self, now: Millis) -> PreparedCommit {
        for input in &mut self.inputs {
            if let Some(receiver) = input.spec.receiver()
                && let Some(state) = self.pipeline.state(receiver.reading_operator)
            {
                input.save_senders(&mut state.lock().store);
            }
        }
        let bytes = self.pipeline.open_bytes();
        let mut counts = std::mem::take(&mut self.batches.counts);
        let mut offsets = Vec::new();
        for input in &mut self.inputs {
            offsets.extend(input.prepare_commit(&mut counts, now));
        }
        let prepared = self.pipeline.prepare_commit(&self.settled_watermarks(now), counts, now);
        self.pipeline.refresh_next_timers();
        let task_progress = self.task_progress();
        if let Some(recorder) = &mut self.batches.recorder {
            recorder.on_commit(&prepared.changes, &task_progress, now);
        }
        PreparedCommit { offsets, task_progress, bytes, was_full: self.is_full(bytes), ..prepared }
    }
}
