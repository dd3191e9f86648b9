//! The candidate's copy of one task.
//!
//! A replica repeats the live task's batches exactly. It adds batches of its own only where it is left with
//! a timer due or a failure that the live task did not have. So a candidate that is no different from the
//! live version does just the same work.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use weir_model::quota::Reservation;
use weir_model::record::Batch;
use weir_model::record::time::Millis;
use weir_plan::OperatorKind;
use weir_sandbox::thread_cpu;
use weir_state::{Checkpoint, Shard, StateDb};

use super::Shadow;
use super::event::{
    BatchContents, BatchResult, InputRecords, LiveCommit, RecordedBatch, StepFailure,
    StoreSnapshot, TaskEvent,
};
use super::findings::{CANDIDATE, CommitOutputs, Findings, LIVE};
use crate::operators::{FiringMode, Tag, WakeReason, should_isolate_unit};
use crate::task::{BatchWatermarks, Counts, FailureOwner, Pipeline, TaskId, first_due, input_flow};

/// The most timers in a batch that only the candidate runs.
const TIMERS_PER_BATCH: usize = 64;

/// The most that the two versions may send, and the candidate may store, between two commits.
const MAX_COMMIT_BYTES: usize = 64 << 20;

pub struct Replica {
    pipeline: Pipeline,
    /// The number of the fork, which tells this replica's state from that of the shadow's other replicas.
    fork: usize,
    /// What is left to do for the present event. The last entry is done first.
    pending: Vec<TaskEvent>,
    /// The changelogs that both versions have, in the same state version.
    compared_changelogs: HashSet<String>,
    /// The inputs' watermarks when the replica last had no event-time timer due.
    settled: Vec<Millis>,
    /// The inputs' watermarks as of the last event.
    watermarks: Vec<Millis>,
    /// Whether no batch has succeeded since the guests were restarted, or since a failure. Only a failure on
    /// fresh guests is a unit's fault.
    are_guests_fresh: bool,
    outputs: CommitOutputs,
    delaying_operators: Vec<DelayingOperator>,
    memory: Reservation,
    /// This field is last, so that the shards are deleted after the pipeline has been dropped.
    _shards: ReplicaShards,
}

/// An operator that may hold results back from a step that the candidate changes.
struct DelayingOperator {
    index: usize,
    changelog: String,
    has_read: bool,
    has_sent: bool,
}

/// Deletes the shards whose names have a prefix when it is dropped.
struct ReplicaShards {
    state: StateDb,
    prefix: String,
}

/// One store's changes since the last commit.
struct StoreChanges {
    changelog: String,
    shard: Shard,
    changes: Batch,
}

impl Replica {
    /// Builds the candidate's counterpart of the live task `live`. Each store is a new shard that lies over the
    /// live store's snapshot, so no state is copied.
    pub fn new(
        shadow: &Shadow,
        live: TaskId,
        mut snapshots: Vec<StoreSnapshot>,
        watermarks: Vec<Millis>,
    ) -> Result<Self> {
        let id = TaskId { subtopology: shadow.counterparts[live.subtopology], ..live };
        let setup = &shadow.candidate;
        let fork = shadow.forks.fetch_add(1, SeqCst);
        let own_shards = ReplicaShards {
            state: shadow.state.clone(),
            prefix: format!("{}{fork}.", shadow.shard_prefix),
        };
        let mut shards = HashMap::new();
        let mut compared_changelogs = HashSet::new();
        for (operator, at) in setup.changelogs(id) {
            let name = format!("{}{operator}", own_shards.prefix);
            let (mut shard, _) = shadow.state.shard(&name, 0, |_| false)?;
            let mut changes = Batch::default();
            if let Some(index) =
                snapshots.iter().position(|snapshot| snapshot.changelog == *at.topic)
            {
                let snapshot = snapshots.remove(index);
                shard = shard.overlay_on(snapshot.shard);
                changes = snapshot.unapplied;
                compared_changelogs.insert(snapshot.changelog);
            }
            shard.apply(&changes, Checkpoint::default())?;
            shards.insert(operator, shard);
        }
        let pipeline = Pipeline::new(setup.clone(), id, shards)?;
        for (spec, stage) in pipeline.subtopology().operators.iter().zip(&pipeline.stages) {
            if stage.is_migrating()
                && let Some(changelog) = &spec.changelog
            {
                compared_changelogs.remove(changelog);
            }
        }
        let delaying_operators = setup
            .changelogs(id)
            .filter(|(_, at)| shadow.delaying_changelogs.contains(&*at.topic))
            .map(|(index, at)| DelayingOperator {
                index,
                changelog: at.topic.to_string(),
                has_read: false,
                has_sent: false,
            })
            .collect();
        Ok(Self {
            pipeline,
            fork,
            pending: Vec::new(),
            compared_changelogs,
            settled: watermarks.clone(),
            watermarks,
            are_guests_fresh: true,
            outputs: CommitOutputs::default(),
            delaying_operators,
            memory: Reservation::new(setup.app_context.account.clone()),
            _shards: own_shards,
        })
    }

    /// Takes the live task's next event. The replica must be done with the one before.
    pub fn begin(&mut self, mut event: TaskEvent) {
        if let TaskEvent::Batch(batch) = &mut event
            && let Some(live) = &mut batch.live
        {
            self.outputs.add(LIVE, live);
        }
        self.pending.push(event);
    }

    /// Runs at most one batch. Returns false if the replica is done with its event.
    pub fn advance(&mut self, shadow: &Shadow) -> Result<bool> {
        if self.pipeline.is_migrating() {
            self.pipeline.migrate(&mut Counts::default(), 0)?;
            for store in self.take_changes() {
                store.apply()?;
            }
            return Ok(true);
        }
        let Some(event) = self.pending.pop() else { return Ok(false) };
        match self.own_timers_before(&event)? {
            Some(timers) => self.pending.extend([event, timers]),
            None => self.repeat(event, shadow)?,
        }
        let bytes = self.outputs.bytes + self.pipeline.open_bytes();
        ensure!(
            bytes <= MAX_COMMIT_BYTES,
            "the candidate wrote over {} MiB in one commit",
            MAX_COMMIT_BYTES >> 20
        );
        self.memory.cover(bytes)?;
        Ok(true)
    }

    /// Some events say that the live task had no timer of some kinds due. Takes such an event's watermarks,
    /// and returns a batch of the candidate's own timers if any of those kinds is due. That batch goes first.
    fn own_timers_before(&mut self, event: &TaskEvent) -> Result<Option<TaskEvent>> {
        let (wakes, now): (&[WakeReason], Millis) = match event {
            TaskEvent::Settled { watermarks, now, may_fire_processing_timers } => {
                self.watermarks.clone_from(watermarks);
                if *may_fire_processing_timers {
                    (&[WakeReason::EventTime, WakeReason::ProcessingTime], *now)
                } else {
                    (&[WakeReason::EventTime], *now)
                }
            }
            TaskEvent::Commit(live) => match &live.settled_watermarks {
                Some(watermarks) => {
                    self.watermarks.clone_from(watermarks);
                    (&[WakeReason::EventTime, WakeReason::Commit], live.now)
                }
                None => (&[WakeReason::Commit], live.now),
            },
            _ => return Ok(None),
        };
        for &wake in wakes {
            if self.next_due(wake, now)?.is_some() {
                let watermarks = BatchWatermarks {
                    before: self.settled.clone(),
                    after_each: self.watermarks.clone(),
                };
                let contents = BatchContents::Timers { wake, at_most: TIMERS_PER_BATCH };
                return Ok(Some(own_batch(contents, watermarks, now)));
            }
        }
        Ok(None)
    }

    /// Does with the candidate what the live task did.
    fn repeat(&mut self, event: TaskEvent, shadow: &Shadow) -> Result<()> {
        match event {
            TaskEvent::Fork { .. } => bail!("a replica was given a second fork"),
            TaskEvent::RestartGuests(seed) => {
                self.pipeline.restart_guests(seed);
                self.are_guests_fresh = true;
            }
            TaskEvent::Settled { .. } => {
                self.settled.clone_from(&self.watermarks);
                self.pipeline.sweep(&self.pipeline.watermarks(&self.watermarks))?;
            }
            TaskEvent::Batch(batch) => self.run_batch(*batch, &shadow.findings)?,
            TaskEvent::Undecodable { input, key, live } => {
                // The candidate decodes as the live version does, but its `on-error` may differ.
                let own = StepFailure::new(&self.pipeline, FailureOwner::Input(input), &live.error);
                shadow.findings.lock().add_failures(key.as_deref(), [Some(live), Some(own)]);
            }
            TaskEvent::Commit(live) => {
                self.compare_commit(&live, &shadow.findings)?;
                self.extend_coverage(*live, shadow)?;
            }
        }
        Ok(())
    }

    /// The index of the operator whose timers of a kind go next, if any is due.
    fn next_due(&mut self, wake: WakeReason, now: Millis) -> Result<Option<usize>> {
        let timers = self.pipeline.next_timers(wake)?;
        Ok(match wake {
            WakeReason::EventTime => {
                first_due(&timers, &self.pipeline.watermarks(&self.watermarks))
            }
            WakeReason::ProcessingTime => {
                let due = timers.into_iter().filter(|&(_, time)| time <= now);
                due.min_by_key(|&(_, time)| time).map(|(operator, _)| operator)
            }
            WakeReason::Commit => timers.first().map(|&(operator, _)| operator),
        })
    }

    fn run_batch(&mut self, batch: RecordedBatch, findings: &Mutex<Findings>) -> Result<()> {
        let now = batch.now;
        self.watermarks = batch.watermarks.at_end().into();
        // For a batch of timers: their kind, and the candidate's operator that has some due.
        let mut timers = None;
        let units = match &batch.contents {
            BatchContents::Records(inputs) => {
                for (flow, input) in self.pipeline.flows.iter_mut().zip(inputs) {
                    for (record, &tag) in input.records.iter().zip(&input.tags) {
                        flow.push_input(record, tag);
                    }
                }
                batch.watermarks.rows().len()
            }
            &BatchContents::Timers { wake, at_most } => {
                timers = Some((wake, self.next_due(wake, now)?));
                at_most
            }
        };
        let firing = |operator| match timers {
            None => FiringMode::of_records(units),
            Some((wake, due)) => FiringMode::of_timers(operator, due, wake, units),
        };
        let cpu_before = thread_cpu();
        let result = self.pipeline.run(&batch.watermarks, firing, now, false);
        let mut own =
            BatchResult::of(&self.pipeline, &result, thread_cpu().saturating_sub(cpu_before));
        self.outputs.add(CANDIDATE, &mut own);
        if result.is_ok() {
            self.watch_delaying_operators();
        }
        self.pipeline.discard(result.is_ok());
        let were_guests_fresh = std::mem::replace(&mut self.are_guests_fresh, result.is_err());

        let mut failed_timer = None;
        if let Err(failure) = result {
            if !should_isolate_unit(&failure.cause, units) {
                return Err(failure.cause);
            }
            // As in a live task, a unit is at fault only if it fails alone, on fresh guests.
            if units > 1 || !were_guests_fresh {
                self.retry_each_unit(batch, units);
                return Ok(());
            }
            if let Some((wake, Some(operator))) = timers {
                failed_timer = Some(self.pipeline.abandon_timer(operator, wake, now)?);
                self.pipeline.discard(true);
            }
        }
        let failures = [batch.live.and_then(|live| live.failure), own.failure];
        if failures.iter().any(Option::is_some) {
            let mut inputs = batch.contents.inputs().iter().map(|input| &input.records);
            let records = inputs.find(|records| !records.is_empty()).or(failed_timer.as_ref());
            let key = records.and_then(|records| records.iter().next()?.key);
            findings.lock().add_failures(key, failures);
        }
        Ok(())
    }

    /// Notes what the delaying operators read and sent in the batch that has just run.
    fn watch_delaying_operators(&mut self) {
        let flows = &self.pipeline.flows;
        for operator in &mut self.delaying_operators {
            let spec = &self.pipeline.subtopology().operators[operator.index];
            let input = input_flow(spec, &self.pipeline.stages[operator.index].merged_input, flows);
            operator.has_read |= !input.records.is_empty();
            // The second output of a built-in operator has late records, which are no results.
            let result_outputs =
                if matches!(spec.kind, OperatorKind::Process(_)) { usize::MAX } else { 1 };
            let mut results = spec.outputs.clone().take(result_outputs);
            operator.has_sent |= results.any(|stream| !flows[stream].records.is_empty());
        }
    }

    /// Has each unit of a batch that failed run alone.
    fn retry_each_unit(&mut self, batch: RecordedBatch, units: usize) {
        if units == 1 {
            self.pending.push(TaskEvent::Batch(batch.into()));
            return;
        }
        let RecordedBatch { contents, watermarks, now, .. } = batch;
        let mut events = Vec::new();
        match contents {
            BatchContents::Timers { wake, .. } => {
                for _ in 0..units {
                    let contents = BatchContents::Timers { wake, at_most: 1 };
                    events.push(own_batch(contents, watermarks.clone(), now));
                }
            }
            BatchContents::Records(inputs) => {
                let mut before = watermarks.before.clone();
                for (unit, row) in (0..).zip(watermarks.rows()) {
                    let alone = inputs.iter().map(|input| records_of_unit(input, unit)).collect();
                    let watermarks = BatchWatermarks { before, after_each: row.into() };
                    events.push(own_batch(BatchContents::Records(alone), watermarks, now));
                    // A lone unit leaves its timers due, so they are fired before the next unit.
                    events.push(TaskEvent::Settled {
                        watermarks: row.into(),
                        now,
                        may_fire_processing_timers: false,
                    });
                    before = row.into();
                }
            }
        }
        self.pending.extend(events.into_iter().rev());
    }

    /// Takes each store's changes since the last call. They must then be applied.
    fn take_changes(&mut self) -> Vec<StoreChanges> {
        let Pipeline { setup, id, stages, .. } = &mut self.pipeline;
        let stages = setup.subtopology(*id).operators.iter().zip(stages);
        let stores = stages.filter_map(|(spec, stage)| {
            let shard = stage.state.as_ref()?.shard.clone();
            Some(StoreChanges {
                changelog: spec.changelog.clone()?,
                shard,
                changes: stage.take_changes(),
            })
        });
        stores.collect()
    }

    /// Compares what the two versions have stored and sent since the last commit.
    fn compare_commit(&mut self, live: &LiveCommit, findings: &Mutex<Findings>) -> Result<()> {
        let no_changes = Batch::default();
        for store in self.take_changes() {
            let StoreChanges { changelog, shard, changes } = &store;
            let mut operators = self.pipeline.setup.plan.operators();
            if self.compared_changelogs.contains(changelog)
                && let Some(spec) =
                    operators.find(|spec| spec.changelog.as_ref() == Some(changelog))
            {
                let found = live.changes.iter().find(|(topic, _)| **topic == **changelog);
                let live_changes = found.map_or(&no_changes, |(_, changes)| changes);
                findings.lock().add_changes(
                    self.fork,
                    changelog,
                    &spec.name,
                    [live_changes, changes],
                    shard,
                )?;
            }
            store.apply()?;
        }
        self.memory.clear();
        std::mem::take(&mut self.outputs).compare(findings);
        Ok(())
    }

    /// Tells the shadow that a commit has been compared.
    fn extend_coverage(&mut self, live: LiveCommit, shadow: &Shadow) -> Result<()> {
        let mut timers = self.pipeline.next_timers(WakeReason::EventTime)?;
        timers.extend(self.pipeline.next_timers(WakeReason::ProcessingTime)?);
        let mut coverage = shadow.coverage.lock();
        for (at, range) in live.read {
            let partition = coverage.partition(&at);
            if live.settled_watermarks.is_some() {
                partition.compared_with_timers =
                    partition.compared_with_timers.max(Some(range.end));
            }
            partition.add_compared(range);
        }
        let partition = self.pipeline.id.partition;
        for operator in &self.delaying_operators {
            let delay = coverage.delays.entry(operator.changelog.clone()).or_default();
            delay.step.clone_from(&self.pipeline.subtopology().operators[operator.index].name);
            delay.has_sent |= operator.has_sent;
            let has_timers = timers.iter().any(|&(index, _)| index == operator.index);
            if !has_timers {
                delay.pending.remove(&partition);
            } else if operator.has_read {
                delay.pending.insert(partition);
            }
        }
        Ok(())
    }
}

/// A batch that only the candidate runs.
fn own_batch(contents: BatchContents, watermarks: BatchWatermarks, now: Millis) -> TaskEvent {
    TaskEvent::Batch(RecordedBatch { contents, watermarks, now, live: None }.into())
}

/// An input's records that belong to one unit, tagged as the only unit of a batch.
fn records_of_unit(input: &InputRecords, unit: u32) -> InputRecords {
    let mut alone = InputRecords::default();
    for (record, &tag) in input.records.iter().zip(&input.tags) {
        if tag.unit == unit {
            alone.records.push(record);
            alone.tags.push(Tag { unit: 0, ..tag });
        }
    }
    alone
}

impl StoreChanges {
    fn apply(&self) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        self.shard.apply(&self.changes, Checkpoint::default()).map(drop)
    }
}

impl Drop for ReplicaShards {
    fn drop(&mut self) {
        // Shards that cannot be deleted here are deleted when the server next starts.
        let _ = self.state.delete_shards(&self.prefix, |_| true);
    }
}
