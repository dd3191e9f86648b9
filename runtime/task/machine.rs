//! Decides what a task does next, runs it as one batch, and keeps or undoes the result.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};

use super::chunk::UnitKind;
use super::failure::{Failure, Origin, Owner};
use super::feed::Feed;
use super::frozen::{Counts, Frozen};
use super::inbox::Inbox;
use super::pace::Pace;
use super::pipeline::{Pipeline, Ticks};
use super::progress::Progress;
use super::select::select;
use super::setup::{Setup, TaskId};
use crate::log::TopicPartition;
use crate::operators::repartition::{Marker, Status};
use crate::operators::{Firing, Halt, Tag};
use crate::record::Record;
use crate::record::time::{INFINITY, Millis};
use crate::sandbox::TimerKind;
use crate::topology::InputKind;

pub struct Task {
    pub id: TaskId,
    setup: Arc<Setup>,
    feeds: Vec<Feed>,
    pipeline: Pipeline,
    pace: Pace,
    open_limit: usize,
    /// Each input's progress at the last freeze; none if the log has no offset for it yet.
    frozen: Vec<Option<Progress>>,
    counts: Counts,
    failures: u64,
    /// Processing-time timers and records take turns, so that neither can starve the other.
    timers_went_last: bool,
}

/// What came of a call to [`Task::step`].
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Worked,
    /// It can do nothing until it is frozen.
    Full,
    /// It can do nothing until more is in an inbox, or the wall clock reaches `wake_at`.
    Waiting {
        wake_at: Option<Millis>,
    },
}

impl Task {
    pub(super) fn new(
        setup: Arc<Setup>,
        id: TaskId,
        feeds: Vec<Feed>,
        committed: Vec<Option<Progress>>,
        pipeline: Pipeline,
    ) -> Self {
        let (pace, open_limit) = (Pace::new(setup.batch_size), setup.open_bytes());
        Self {
            id,
            setup,
            feeds,
            pipeline,
            pace,
            open_limit,
            frozen: committed,
            counts: Counts::default(),
            failures: 0,
            timers_went_last: false,
        }
    }

    /// Each partition that it reads, with the offset to read from and where to put what is read.
    pub fn inputs(&self) -> impl Iterator<Item = (TopicPartition, i64, Arc<Inbox>)> {
        self.feeds.iter().filter_map(|feed| {
            Some((feed.partition.clone()?, feed.progress.position.offset, feed.inbox.clone()))
        })
    }

    /// Runs at most one batch. After an error, what was done before it can still be frozen.
    pub fn step(&mut self, now: Millis) -> Result<Step> {
        if self.pipeline.open_bytes() >= self.open_limit {
            return Ok(Step::Full);
        }
        let clocks = self.clocks();
        let mut timers = self.pipeline.timers(TimerKind::EventTime)?.into_iter();
        if let Some((node, _)) =
            timers.find(|&(node, time)| time <= self.pipeline.clock(node, &clocks))
        {
            self.fire(node, TimerKind::EventTime, now)?;
            return Ok(Step::Worked);
        }
        self.feeds.iter_mut().for_each(|feed| feed.progress.settled = feed.progress.clock);
        let swept = self.pipeline.sweep(&clocks)?;

        let next_timer = self
            .pipeline
            .timers(TimerKind::ProcessingTime)?
            .into_iter()
            .min_by_key(|&(_, time)| time);
        let due = next_timer.filter(|&(_, time)| time <= now);
        let went_last = std::mem::take(&mut self.timers_went_last);
        if let Some((node, _)) = due.filter(|_| !went_last) {
            self.timers_went_last = true;
            self.fire(node, TimerKind::ProcessingTime, now)?;
            return Ok(Step::Worked);
        }
        if self.read(now)? || self.end_time() || swept || due.is_some() {
            return Ok(Step::Worked);
        }
        let idle_at = self.feeds.iter().filter_map(Feed::idle_at).filter(|&idle_at| idle_at > now);
        Ok(Step::Waiting { wake_at: idle_at.chain(next_timer.map(|(_, time)| time)).min() })
    }

    fn clocks(&self) -> Vec<Millis> {
        self.feeds.iter().map(|feed| feed.progress.clock).collect()
    }

    /// Runs a batch of input, if there is any.
    fn read(&mut self, now: Millis) -> Result<bool> {
        self.feeds.iter_mut().try_for_each(|feed| feed.refill(now))?;
        let chosen = select(&self.feeds, self.pace.size());
        let Some(&(first_input, first)) = chosen.first() else { return Ok(false) };
        if let UnitKind::Undecodable { cause, .. } = &first.kind {
            let cause = anyhow::anyhow!("{cause:#}");
            return self
                .pass_over_record(first_input, Owner::Input(first_input), cause, now)
                .map(|()| true);
        }

        let mut clocks = self.clocks();
        let mut ticks =
            Ticks { before: clocks.clone(), rows: Vec::with_capacity(chosen.len() * clocks.len()) };
        let mut taken = vec![0; clocks.len()];
        for (number, &(input, unit)) in (0..).zip(&chosen) {
            let feed = &self.feeds[input];
            if let UnitKind::Record { index, tag } = unit.kind {
                self.pipeline.flows[input]
                    .push_input(feed.chunk.record(index), Tag { unit: number, ..tag });
            }
            clocks[input] = feed.clock_after(unit, clocks[input]);
            ticks.rows.extend_from_slice(&clocks);
            taken[input] += 1;
        }
        // A unit that runs alone leaves its timers to later batches, so that each is blamed apart.
        let units = chosen.len();
        let firing = if units == 1 { Firing::Later } else { Firing::WhenDue };
        match self.attempt(units, &ticks, |_| firing, now)? {
            Attempt::Kept => {
                for ((feed, taken), clock) in self.feeds.iter_mut().zip(taken).zip(clocks) {
                    feed.finish(taken)?;
                    feed.progress.clock = clock;
                    self.counts.read += if feed.is_source() { taken as u64 } else { 0 };
                    if units > 1 {
                        feed.progress.settled = clock;
                    }
                }
            }
            Attempt::Undone => {}
            Attempt::Blamed(owner, cause) => {
                self.pass_over_record(first_input, owner, cause, now)?
            }
        }
        Ok(true)
    }

    /// Runs a batch of one node's due timers.
    fn fire(&mut self, node: usize, kind: TimerKind, now: Millis) -> Result<()> {
        let before = self.feeds.iter().map(|feed| feed.progress.settled).collect();
        let (ticks, units) = (Ticks { before, rows: self.clocks() }, self.pace.size());
        let firing = |other| if other == node { Firing::Now(kind, units) } else { Firing::Later };
        let Attempt::Blamed(owner, cause) = self.attempt(units, &ticks, firing, now)? else {
            return Ok(());
        };

        let Some(state) = self.pipeline.state(node) else { return Ok(()) };
        let timer = state.lock().begin_firing(kind, INFINITY, 1)?;
        let setup = self.setup.clone();
        let origin = Origin::Timer(&setup.subtopology(self.id).nodes[node].name);
        let handled = self.blame(owner, cause, timer.get(0), origin, now);
        if let Some(mut state) = self.pipeline.state(node).map(|state| state.lock()) {
            state.end_firing(handled.is_ok().into());
            state.keep();
        }
        handled
    }

    fn attempt(
        &mut self,
        units: usize,
        ticks: &Ticks,
        firing: impl Fn(usize) -> Firing,
        now: Millis,
    ) -> Result<Attempt> {
        let began = Instant::now();
        match self.pipeline.run(ticks, firing, now) {
            Ok(()) => {
                let bytes = self.pipeline.keep(&mut self.counts, now);
                self.pace.succeeded(units, began.elapsed(), bytes);
                Ok(Attempt::Kept)
            }
            Err((owner, Halt::Failed(cause))) => {
                let blamed = self.pace.failed(units);
                self.pipeline.undo(blamed);
                Ok(if blamed { Attempt::Blamed(owner, cause) } else { Attempt::Undone })
            }
            Err((_, Halt::Fatal(error))) => {
                self.pipeline.undo(true);
                Err(error)
            }
        }
    }

    /// Applies the policy to the next record of an input. It leaves no trace, not even on the clock.
    fn pass_over_record(
        &mut self,
        input: usize,
        owner: Owner,
        cause: Error,
        now: Millis,
    ) -> Result<()> {
        let feed = &self.feeds[input];
        let unit = &feed.units()[0];
        let (UnitKind::Record { index, .. } | UnitKind::Undecodable { index, .. }, Some(at)) =
            (&unit.kind, feed.partition.clone())
        else {
            return Err(cause);
        };
        let (record, offset) =
            (crate::record::Batch::from_iter([feed.chunk.original(*index)]), unit.offset);
        self.blame(owner, cause, record.get(0), Origin::Record(&at, offset), now)?;
        self.counts.read += u64::from(self.feeds[input].is_source());
        self.feeds[input].finish(1)
    }

    fn blame(
        &mut self,
        owner: Owner,
        cause: Error,
        record: Record<'_>,
        origin: Origin<'_>,
        now: Millis,
    ) -> Result<()> {
        let subtopology = self.setup.subtopology(self.id);
        let (name, policy) = match owner {
            Owner::Input(input) => {
                (&subtopology.inputs[input].name, &subtopology.inputs[input].on_error)
            }
            Owner::Node(node) => (&subtopology.nodes[node].name, &subtopology.nodes[node].on_error),
        };
        let failure = Failure {
            owner: (owner, name),
            cause,
            record,
            origin,
            locate: self.setup.locate.as_ref(),
        };
        failure.handle(policy, &mut self.pipeline, self.failures, now)?;
        self.failures += 1;
        self.counts.failed += 1;
        Ok(())
    }

    /// Once every source is over for good, moves their clocks to infinity. Returns whether it did.
    fn end_time(&mut self) -> bool {
        let mut moved = false;
        if self.setup.ending.as_ref().is_some_and(|ending| ending.for_good)
            && self.sources_have_ended()
        {
            for feed in self.feeds.iter_mut().filter(|feed| feed.is_source()) {
                moved |= std::mem::replace(&mut feed.progress.clock, INFINITY) != INFINITY;
            }
        }
        moved
    }

    pub fn sources_have_ended(&self) -> bool {
        self.feeds.iter().all(|feed| !feed.is_source() || feed.has_ended())
    }

    pub fn is_drained(&self) -> bool {
        self.feeds.iter().all(Feed::is_drained)
    }

    /// How each input stands. Results must go out before the clock that released them, so while
    /// timers are still firing, that is a backlog at the clock from before.
    fn markers(&self, now: Millis) -> Vec<Marker> {
        let marker = |feed: &Feed| {
            let Progress { clock, settled, .. } = feed.progress;
            Marker {
                status: if settled == clock { feed.status(now) } else { Status::Backlog },
                clock: settled,
            }
        };
        self.feeds.iter().map(marker).collect()
    }

    /// Whether there is anything to commit.
    pub fn has_changed(&self, now: Millis) -> bool {
        let moved = |(feed, frozen): (&Feed, &Option<Progress>)| {
            feed.partition.is_some() && *frozen != Some(feed.progress)
        };
        self.feeds.iter().zip(&self.frozen).any(moved)
            || self.pipeline.open_bytes() > 0
            || self.pipeline.has_news(&self.markers(now))
    }

    /// Hands over the open commit. What it last handed over must be committed and applied by now.
    pub fn freeze(&mut self, now: Millis) -> Frozen {
        for (feed, input) in self.feeds.iter_mut().zip(&self.setup.subtopology(self.id).inputs) {
            if let InputKind::Repartition { reader, .. } = input.kind
                && let Some(state) = self.pipeline.state(reader)
            {
                feed.save_senders(&mut state.lock().store);
            }
        }
        self.frozen = self.feeds.iter().map(|feed| Some(feed.progress)).collect();
        let offsets = self
            .feeds
            .iter()
            .filter_map(|feed| Some((feed.partition.clone()?, feed.progress.encode())));
        let (offsets, markers) = (offsets.collect(), self.markers(now));
        Frozen {
            offsets,
            counts: std::mem::take(&mut self.counts),
            ..self.pipeline.freeze(&markers, now)
        }
    }
}

enum Attempt {
    Kept,
    /// To be run again, in smaller batches.
    Undone,
    /// Undone, and its one unit is at fault.
    Blamed(Owner, Error),
}
