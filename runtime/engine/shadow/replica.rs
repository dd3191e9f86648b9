//! The candidate's copy of one task. It does just as the live task did, for as long as that leaves it
//! with no timer due and no failure; a version that is no different therefore never strays.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Error, Result, ensure};
use parking_lot::Mutex;

use weir_model::quota::Reservation;
use weir_model::record::Batch;
use weir_model::record::time::Millis;
use weir_plan::OperatorKind;
use weir_sandbox::thread_cpu;
use weir_state::{Checkpoint, Shard, StateDb};

use super::Shadow;
use super::findings::{Findings, Passage};
use super::recorder::{Attempt, Event, Fault, LiveCommit, Outcome, Work};
use crate::operators::{Firing, Tag, Wake, is_units_fault};
use crate::task::{Counts, Owner, Pipeline, TaskId, Ticks, first_due, input};

/// How many of its own timers it fires in a batch.
const TIMERS: usize = 64;

/// The most that it may send and store between two commits.
const MAX_PASSAGE_BYTES: usize = 64 << 20;

pub struct Replica {
    pipeline: Pipeline,
    /// Tells its state from that of other forks.
    fork: usize,
    /// What is left to do of the present event, last first.
    agenda: Vec<Event>,
    /// The changelogs that both versions have, in the same state version.
    compared: HashSet<String>,
    /// The inputs' clocks at the last rest, and at the last event.
    settled: Vec<Millis>,
    watermarks: Vec<Millis>,
    /// No guest has been called since they all started again, or since a failure.
    is_fresh: bool,
    passage: Passage,
    delayers: Vec<Delayer>,
    memory: Reservation,
    /// Last, since its shards go with it.
    _shards: Shards,
}

/// An operator that may hold results back from what the candidate changes.
struct Delayer {
    operator: usize,
    has_read: bool,
    has_sent: bool,
}

/// Deletes those with a prefix when it is dropped.
struct Shards(StateDb, String);

impl Replica {
    pub fn new(
        shadow: &Shadow,
        live: TaskId,
        mut state: Vec<(String, Shard, Batch)>,
        watermarks: Vec<Millis>,
    ) -> Result<Self> {
        let id = TaskId { subtopology: shadow.counterparts[live.subtopology], ..live };
        let (setup, fork) = (&shadow.candidate, shadow.forks.fetch_add(1, SeqCst));
        let owned = Shards(shadow.state.clone(), format!("{}{fork}.", shadow.prefix));
        let (mut shards, mut compared) = (HashMap::new(), HashSet::new());
        for (operator, at) in setup.changelogs(id) {
            let (mut shard, _) =
                shadow.state.shard(&format!("{}{operator}", owned.1), 0, |_| false)?;
            let mut changes = Batch::default();
            if let Some((topic, snapshot, unapplied)) =
                state.extract_if(.., |it| it.0 == *at.topic).next()
            {
                (shard, changes) = (shard.over(snapshot), unapplied);
                compared.insert(topic);
            }
            // Even if there are none, since that lists it among the shards to delete.
            shard.apply(&changes, Checkpoint::default())?;
            shards.insert(operator, shard);
        }
        let pipeline = Pipeline::new(setup.clone(), id, shards)?;
        for (operator, _) in setup
            .subtopology(id)
            .operators
            .iter()
            .zip(&pipeline.stages)
            .filter(|it| it.1.is_migrating())
        {
            compared.retain(|topic| Some(topic) != operator.changelog.as_ref());
        }
        let delayers = setup.changelogs(id).filter(|(_, at)| shadow.delays.contains(&*at.topic));
        let delayers =
            delayers.map(|(operator, _)| Delayer { operator, has_read: false, has_sent: false });
        Ok(Self {
            delayers: delayers.collect(),
            pipeline,
            fork,
            agenda: Vec::new(),
            compared,
            settled: watermarks.clone(),
            watermarks,
            is_fresh: true,
            passage: Passage::default(),
            memory: Reservation::new(setup.app_context.account.clone()),
            _shards: owned,
        })
    }

    pub fn begin(&mut self, mut event: Event) {
        if let Event::Batch(attempt) = &mut event
            && let Some(live) = &mut attempt.live
        {
            self.passage.add(0, live);
        }
        self.agenda.push(event);
    }

    /// Runs at most one batch. Returns false if it is done with its event.
    pub fn advance(&mut self, shadow: &Shadow) -> Result<bool> {
        let findings = &shadow.findings;
        if self.pipeline.is_migrating() {
            self.pipeline.migrate(&mut Counts::default(), 0)?;
            return self
                .freeze()
                .into_iter()
                .try_for_each(|(_, shard, changes)| apply(&shard, &changes))
                .map(|()| true);
        }
        let Some(event) = self.agenda.pop() else { return Ok(false) };
        match event {
            Event::Fork { .. } => {}
            Event::Restart(seed) => {
                self.pipeline.restart_guests(seed);
                self.is_fresh = true;
            }
            Event::Rest { ref watermarks, now, is_calm } => {
                self.watermarks.clone_from(watermarks);
                let wakes = [Wake::EventTime, Wake::ProcessingTime];
                if self
                    .unless_timers_come_first(&wakes[..=usize::from(is_calm)], event, now)?
                    .is_some()
                {
                    self.settled.clone_from(&self.watermarks);
                    self.pipeline.sweep(&self.pipeline.watermarks(&self.watermarks))?;
                }
            }
            Event::Batch(attempt) => self.attempt(*attempt, findings)?,
            Event::Refusal { input, key, live } => {
                let own = Fault::new(&self.pipeline, Owner::Input(input), &live.error);
                findings.lock().add_failures(key.as_deref(), [Some(live), Some(own)]);
            }
            Event::Commit(ref live) => {
                // Where the live task has fired all its due timers, the candidate's own fire too.
                let mut wakes = &[Wake::Commit][..];
                if let Some(watermarks) = &live.settled_watermarks {
                    self.watermarks.clone_from(watermarks);
                    wakes = &[Wake::EventTime, Wake::Commit];
                }
                let now = live.now;
                if let Some(Event::Commit(live)) =
                    self.unless_timers_come_first(wakes, event, now)?
                {
                    self.commit(&live, findings)?;
                    self.extend_coverage(*live, shadow)?;
                }
            }
        }
        let bytes = self.passage.bytes + self.pipeline.open_bytes();
        ensure!(
            bytes <= MAX_PASSAGE_BYTES,
            "the candidate wrote over {} MiB in one commit",
            MAX_PASSAGE_BYTES >> 20
        );
        self.memory.cover(bytes)?;
        Ok(true)
    }

    /// The node whose timers of a kind go next, if any is due.
    fn due(&mut self, wake: Wake, now: Millis) -> Result<Option<usize>> {
        let timers = self.pipeline.timers(wake)?;
        Ok(match wake {
            Wake::EventTime => first_due(&timers, &self.pipeline.watermarks(&self.watermarks)),
            Wake::ProcessingTime => {
                timers.into_iter().filter(|it| it.1 <= now).min_by_key(|it| it.1).map(|it| it.0)
            }
            Wake::Commit => timers.first().map(|it| it.0),
        })
    }

    /// Gives an event back, unless timers of these kinds must fire before it.
    fn unless_timers_come_first(
        &mut self,
        wakes: &[Wake],
        event: Event,
        now: Millis,
    ) -> Result<Option<Event>> {
        for &wake in wakes {
            if self.due(wake, now)?.is_some() {
                let ticks = Ticks { before: self.settled.clone(), rows: self.watermarks.clone() };
                self.agenda.extend([event, own(Work::Timers(wake, TIMERS), ticks, now)]);
                return Ok(None);
            }
        }
        Ok(Some(event))
    }

    fn attempt(&mut self, attempt: Attempt, findings: &Mutex<Findings>) -> Result<()> {
        let (inputs, now) = (attempt.ticks.before.len(), attempt.now);
        self.watermarks = attempt.ticks.rows[attempt.ticks.rows.len() - inputs..].into();
        let (units, timers) = match attempt.work {
            Work::Records(ref all) => {
                for (flow, (records, tags)) in self.pipeline.flows.iter_mut().zip(all) {
                    records
                        .iter()
                        .zip(tags)
                        .for_each(|(record, &tag)| flow.push_input(record, tag));
                }
                (attempt.ticks.rows.len() / inputs, None)
            }
            Work::Timers(wake, most) => (most, Some((wake, self.due(wake, now)?))),
        };
        let firing = |operator| match timers {
            None => Firing::of_records(units),
            Some((wake, due)) => Firing::of_timers(operator, due, wake, units),
        };
        let began = thread_cpu();
        let ran = self.pipeline.run(&attempt.ticks, firing, now, false);
        let mut outcome = Outcome::of(&self.pipeline, &ran, thread_cpu().saturating_sub(began));
        self.passage.add(1, &mut outcome);
        if ran.is_ok() {
            self.watch_delayers();
        }
        self.pipeline.discard(ran.is_ok());
        let was_fresh = std::mem::replace(&mut self.is_fresh, ran.is_err());
        let is_hindrance = |error: &Error| !is_units_fault(error, units);
        let mut culprit = None;
        match ran {
            Err((_, error)) if is_hindrance(&error) => return Err(error),
            Err(_) if units > 1 || !was_fresh => {
                self.split(attempt, units);
                return Ok(());
            }
            Err(_) if let Some((wake, Some(operator))) = timers => {
                culprit = Some(self.pipeline.abandon(operator, wake, now)?);
                self.pipeline.discard(true);
            }
            _ => {}
        }
        let failures = [attempt.live.and_then(|it| it.failure), outcome.failure];
        if failures.iter().any(Option::is_some) {
            let records = attempt
                .work
                .inputs()
                .iter()
                .map(|it| &it.0)
                .find(|it| !it.is_empty())
                .or(culprit.as_ref());
            findings.lock().add_failures(records.and_then(|it| it.iter().next()?.key), failures);
        }
        Ok(())
    }

    /// Notes what the delayers read and sent in the batch that has just run.
    fn watch_delayers(&mut self) {
        let Pipeline { setup, id, stages, flows, .. } = &self.pipeline;
        for delayer in &mut self.delayers {
            let operator = &setup.subtopology(*id).operators[delayer.operator];
            delayer.has_read |=
                !input(operator, &stages[delayer.operator].merged, flows).records.is_empty();
            // The second output of a built-in operator has late records, which are no results.
            let results =
                if matches!(operator.kind, OperatorKind::Process(_)) { usize::MAX } else { 1 };
            delayer.has_sent |=
                operator.outputs.clone().take(results).any(|it| !flows[it].records.is_empty());
        }
    }

    /// Has each unit of a batch that failed run alone.
    fn split(&mut self, attempt: Attempt, units: usize) {
        let Attempt { work, ticks, now, .. } = &attempt;
        let (inputs, mut before, mut events) =
            (ticks.before.len(), ticks.before.clone(), Vec::new());
        match work {
            _ if units == 1 => events.push(Event::Batch(attempt.into())),
            &Work::Timers(wake, _) => {
                events.extend((0..units).map(|_| own(Work::Timers(wake, 1), ticks.clone(), *now)))
            }
            Work::Records(all) => {
                for (unit, row) in (0..).zip(ticks.rows.chunks_exact(inputs)) {
                    let alone = all.iter().map(|(records, tags)| {
                        let own = records.iter().zip(tags).filter(|(_, tag)| tag.unit == unit);
                        let (records, tags): (Vec<_>, _) =
                            own.map(|(record, &tag)| (record, Tag { unit: 0, ..tag })).unzip();
                        (Batch::from_iter(records), tags)
                    });
                    let ticks = Ticks {
                        before: std::mem::replace(&mut before, row.into()),
                        rows: row.into(),
                    };
                    events.push(own(Work::Records(alone.collect()), ticks, *now));
                    events.push(Event::Rest { watermarks: row.into(), now: *now, is_calm: false });
                }
            }
        }
        self.agenda.extend(events.into_iter().rev());
    }

    /// Each changelog's changes since the last time, which must then be applied.
    fn freeze(&mut self) -> Vec<(String, Shard, Batch)> {
        let operators = self
            .pipeline
            .setup
            .subtopology(self.pipeline.id)
            .operators
            .iter()
            .zip(&self.pipeline.stages);
        let frozen = operators.filter_map(|(operator, stage)| {
            let (state, shard) = stage.state.as_ref()?;
            Some((operator.changelog.clone()?, shard.clone(), state.lock().store.freeze()))
        });
        frozen.collect()
    }

    fn commit(&mut self, live: &LiveCommit, findings: &Mutex<Findings>) -> Result<()> {
        let (setup, none) = (self.pipeline.setup.clone(), Batch::default());
        for (changelog, shard, changes) in self.freeze() {
            let operator = setup
                .plan
                .operators()
                .find(|operator| operator.changelog.as_ref() == Some(&changelog));
            if let Some(operator) = operator.filter(|_| self.compared.contains(&changelog)) {
                let theirs =
                    live.changes.iter().find(|it| *it.0 == changelog).map_or(&none, |it| &it.1);
                findings.lock().add_changes(
                    (self.fork, &changelog, &operator.name),
                    [theirs, &changes],
                    &shard,
                )?;
            }
            apply(&shard, &changes)?;
        }
        self.memory.clear();
        std::mem::take(&mut self.passage).compare(findings);
        Ok(())
    }

    /// Tells the shadow that a commit has been compared.
    fn extend_coverage(&mut self, live: LiveCommit, shadow: &Shadow) -> Result<()> {
        let mut timers = self.pipeline.timers(Wake::EventTime)?;
        timers.extend(self.pipeline.timers(Wake::ProcessingTime)?);
        let (id, mut coverage) = (self.pipeline.id, shadow.coverage.lock());
        for (at, range) in live.read {
            let partition = coverage.partition(&at);
            let settled = live.settled_watermarks.is_some().then_some(range.end);
            partition.compared_with_timers = partition.compared_with_timers.max(settled);
            partition.add_compared(range);
        }
        for delayer in &self.delayers {
            let operator = &self.pipeline.setup.subtopology(id).operators[delayer.operator];
            let changelog = operator.changelog.clone().unwrap_or_default();
            let delay = coverage.delays.entry(changelog).or_default();
            delay.step.clone_from(&operator.name);
            delay.has_sent |= delayer.has_sent;
            if timers.iter().all(|&(operator, _)| operator != delayer.operator) {
                delay.pending.remove(&id.partition);
            } else if delayer.has_read {
                delay.pending.insert(id.partition);
            }
        }
        Ok(())
    }
}

/// A batch that the live task did not run so.
fn own(work: Work, ticks: Ticks, now: Millis) -> Event {
    Event::Batch(Attempt { work, ticks, now, live: None }.into())
}

fn apply(shard: &Shard, changes: &Batch) -> Result<()> {
    if changes.is_empty() { Ok(()) } else { shard.apply(changes, Checkpoint::default()) }
}

impl Drop for Shards {
    fn drop(&mut self) {
        // What is left goes when the server next starts.
        let _ = self.0.forget(&self.1, |_| true);
    }
}
