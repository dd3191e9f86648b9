//! Decides what a task does next: fire timers, read a batch, or wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Error, Result, anyhow};

use weir_log::TopicPartition;
use weir_model::quota::Drain;
use weir_model::record::time::{INFINITY, Millis};
use weir_plan::{OperatorKind, OperatorSpec, Subtopology};
use weir_state::Shard;

use super::batch::attempts::{Attempts, Outcome};
use super::batch::failure::{Culprit, Owner, Stuck};
use super::frozen::{Frozen, TaskProgress, Wait};
use super::input::chunk::UnitKind;
use super::input::feed::Feed;
use super::input::idleness;
use super::input::inbox::Inbox;
use super::input::select::select;
use super::offsets::progress::{Position, Progress};
use super::pipeline::{Pipeline, Ticks};
use super::setup::{Setup, TaskId};
use crate::operators::repartition::{SenderWatermark, Status};
use crate::operators::{Tag, Wake};
use crate::shadow::ShadowRecorder;

pub struct Task {
    pub id: TaskId,
    setup: Arc<Setup>,
    feeds: Vec<Feed>,
    pipeline: Pipeline,
    attempts: Attempts,
    open_limit: usize,
    /// As [`idleness::stirring`].
    stirring: Millis,
    /// When a bounded run's input ended. Processing-time timers after that are left to the next run,
    /// or one that keeps setting itself again would never let this one finish.
    ended_at: Option<Millis>,
    /// Processing-time timers and records take turns, so that neither can starve the other.
    timers_went_last: bool,
    /// Until when its tenant's quotas have it wait.
    rests_until: Option<Millis>,
    /// While this is set, time moves only with records, so that the task comes to rest.
    drain: Option<Drain>,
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
    pub(crate) fn new(
        setup: Arc<Setup>,
        id: TaskId,
        feeds: Vec<Feed>,
        mut pipeline: Pipeline,
    ) -> Self {
        pipeline.note_first_timers();
        let (attempts, open_limit) = (Attempts::new(setup.clone(), id), setup.open_bytes());
        let stirring = idleness::stirring(&setup.plan);
        Self {
            id,
            setup,
            feeds,
            pipeline,
            attempts,
            open_limit,
            stirring,
            ended_at: None,
            timers_went_last: false,
            rests_until: None,
            drain: None,
        }
    }

    /// Each partition that it reads, with the offset to read from and where to put what is read.
    pub fn inputs(&self) -> impl Iterator<Item = (TopicPartition, i64, Arc<Inbox>)> {
        self.feeds.iter().filter_map(|feed| {
            Some((feed.partition.clone()?, feed.progress.position.offset, feed.inbox.clone()))
        })
    }

    pub fn task_progress(&self) -> TaskProgress {
        TaskProgress {
            task: self.id,
            inputs: self.feeds.iter().map(|feed| feed.progress).collect(),
            version: self.setup.plan.app_version.number,
            is_migrating: self.pipeline.is_migrating(),
            waits: self.waits(),
        }
    }

    fn waits(&self) -> Vec<Wait> {
        let operators = self
            .subtopology()
            .operators
            .iter()
            .zip(&self.pipeline.stages)
            .zip(self.pipeline.watermarks(&self.watermarks()));
        let waits = operators.enumerate().filter_map(|(index, ((operator, stage), watermark))| {
            let slowest = operator
                .watermark
                .repartitions
                .iter()
                .min_by_key(|&&input| self.feeds[input].progress.watermark);
            let behind =
                slowest.and_then(|&input| Some((input, self.feeds[input].senders()?.slowest()?)));
            Some(Wait {
                operator: index,
                until: stage.first_timer?,
                watermark: Some(watermark),
                behind,
            })
        });
        let alarms = self.pipeline.stages.iter().enumerate().filter_map(|(operator, stage)| {
            Some(Wait { operator, until: stage.first_alarm?, watermark: None, behind: None })
        });
        waits.chain(alarms).collect()
    }

    /// Its committed state, by changelog.
    pub fn shards(&self) -> Vec<(String, Shard)> {
        self.pipeline.shards().collect()
    }

    /// What a later version needs to go on from here. All its work must be committed and applied.
    pub(crate) fn into_feeds(self) -> Vec<Feed> {
        self.feeds
    }

    pub(crate) fn subtopology(&self) -> &Subtopology {
        self.setup.subtopology(self.id)
    }

    /// Whether any record or timer has been skipped or dead-lettered since the last freeze.
    pub fn has_passed_over(&self) -> bool {
        self.attempts.counts.failed > 0
    }

    /// Whether it is done with the record at a position.
    pub fn is_past(&self, at: &TopicPartition, position: Position) -> bool {
        self.feeds
            .iter()
            .any(|feed| feed.partition.as_ref() == Some(at) && feed.progress.position > position)
    }

    /// Runs at most one batch. After an error, what was done before it can still be frozen.
    pub fn step(&mut self, now: Millis) -> Result<Step> {
        let open_bytes = self.pipeline.open_bytes();
        if self.is_full(open_bytes) {
            return Ok(Step::Full);
        }
        self.drain = self.setup.drain();
        self.feeds.iter_mut().for_each(|feed| feed.heed_drain(self.drain, now));
        // Before any clock is judged, since an input that has records waiting is not idle.
        self.feeds.iter_mut().try_for_each(|feed| feed.refill(now, self.stirring))?;
        if let Some(until) = self.rests_until.filter(|&until| now < until) {
            return Ok(Step::Waiting { wake_at: Some(until) });
        }
        // A node that has taken up a later version may have sent what only that can read.
        if self.feeds.iter().any(|feed| feed.chunk.has_strange_source) && self.setup.is_outdated() {
            return Ok(Step::Waiting { wake_at: None });
        }
        let step = if self.pipeline.is_migrating() {
            self.pipeline.migrate(&mut self.attempts.counts, now).map(|()| Step::Worked)
        } else {
            let may_work = self.heed_shadow(open_bytes);
            may_work.and_then(|may_work| if may_work { self.work(now) } else { Ok(Step::Full) })
        };
        self.pay(open_bytes, now);
        step
    }

    fn is_full(&self, open_bytes: usize) -> bool {
        open_bytes >= self.open_limit.min(self.setup.commit_limit.load(Relaxed))
    }

    /// Stops feeding a shadow that has ended, and forks for one that has begun. Returns false if the
    /// task must commit before it can fork: the shadow would miss whatever it read until then.
    fn heed_shadow(&mut self, open_bytes: usize) -> Result<bool> {
        self.attempts.recorder.take_if(|recorder| !recorder.is_wanted());
        if self.attempts.recorder.is_none()
            && let Some(shadow) =
                self.setup.debug_hooks.shadow_of(self.setup.plan.app_version.number)
        {
            if open_bytes > 0 || self.has_unsent() {
                return Ok(false);
            }
            let progress = Vec::from_iter(self.feeds.iter().map(|feed| feed.progress));
            self.attempts.recorder =
                Some(ShadowRecorder::fork(&shadow, &mut self.pipeline, &progress)?);
        }
        Ok(true)
    }

    /// Charges its tenant for what it has done since its open commit was of this size.
    fn pay(&mut self, open_bytes: usize, now: Millis) {
        let bytes = self.pipeline.open_bytes().saturating_sub(open_bytes) as u64;
        let lines = self.feeds.iter_mut().map(Feed::take_lines).sum::<u64>()
            + std::mem::take(&mut self.pipeline.lines);
        let until = self.setup.app_context.charge(bytes, lines, now);
        self.rests_until = until.max(self.rests_until);
    }

    fn work(&mut self, now: Millis) -> Result<Step> {
        idleness::follow_peers(&mut self.feeds, now, self.stirring);
        let (watermarks, timers) =
            (self.pipeline.watermarks(&self.watermarks()), self.pipeline.timers(Wake::EventTime)?);
        if let Some(operator) = first_due(&timers, &watermarks) {
            self.fire(operator, Wake::EventTime, now)?;
            return Ok(Step::Worked);
        }
        self.feeds.iter_mut().for_each(|feed| feed.progress.settled = feed.progress.watermark);
        let is_reading = self.feeds.iter().any(|feed| feed.is_reading(now));
        let drained = self.drain.filter(|_| !is_reading).map(|drain| drain.id);
        self.feeds.iter_mut().for_each(|feed| feed.acknowledge(drained));
        let swept = self.pipeline.sweep(&watermarks)?;

        let next_timer = self.next_processing_timer(now)?.filter(|_| self.drain.is_none());
        let due = next_timer.filter(|&(_, time)| time <= now);
        self.attempts
            .recorder
            .iter()
            .for_each(|recorder| recorder.rest(self.watermarks(), now, due.is_none()));
        // What has just failed goes again at once, so that its two failures are in a row.
        let timers_turn =
            due.is_some() && self.timers_went_last == self.attempts.pace.is_retrying();
        self.timers_went_last = false;
        if !timers_turn && self.read(now)? {
            return Ok(Step::Worked);
        }
        if let Some((operator, _)) = due {
            self.timers_went_last = true;
            self.fire(operator, Wake::ProcessingTime, now)?;
        }
        let is_due =
            |inputs: &[Millis]| first_due(&timers, &self.pipeline.watermarks(inputs)).is_some();
        let advance_at = match self.drain {
            None => idleness::follow_wall_clock(&mut self.feeds, now, is_due),
            Some(_) => None,
        };
        if self.end_time() || swept || due.is_some() || advance_at == Some(now) {
            return Ok(Step::Worked);
        }
        let deadlines =
            self.feeds.iter().flat_map(Feed::deadlines).filter(|&deadline| deadline > now);
        Ok(Step::Waiting {
            wake_at: deadlines.chain(advance_at).chain(next_timer.map(|(_, time)| time)).min(),
        })
    }

    /// Whether it has results that wait for the commit. It cannot be frozen until they are sent.
    pub fn has_unsent(&mut self) -> bool {
        !self.pipeline.timers(Wake::Commit).is_ok_and(|timers| timers.is_empty())
    }

    /// Sends those.
    pub fn flush(&mut self, now: Millis) -> Result<()> {
        let open_bytes = self.pipeline.open_bytes();
        while let Some(&(operator, _)) = self.pipeline.timers(Wake::Commit)?.first() {
            self.fire(operator, Wake::Commit, now)?;
        }
        self.pay(open_bytes, now);
        Ok(())
    }

    /// Moves the sources' clocks so that steps see `time`, whatever their `watermark-delay`.
    pub fn advance(&mut self, time: Millis) {
        let operators = &self.setup.subtopology(self.id).operators;
        let is_versioned = |operator: &&OperatorSpec| matches!(&operator.kind, OperatorKind::Table(table) if table.retention.history.is_some());
        for (index, feed) in self.feeds.iter_mut().enumerate() {
            // A versioned table would forget what the records that this releases are waiting for.
            let has_history = operators
                .iter()
                .filter(is_versioned)
                .any(|operator| operator.watermark.inputs.contains(&index));
            if let Some(source) =
                feed.input.source().filter(|source| !(source.is_table && has_history))
            {
                feed.raise_watermark(time.saturating_add(source.watermark_delay).min(INFINITY - 1));
            }
        }
    }

    fn next_processing_timer(&mut self, now: Millis) -> Result<Option<(usize, Millis)>> {
        let has_ended = self.setup.ending.is_some()
            && self.feeds.iter().all(|feed| feed.status(now) == Status::End);
        self.ended_at = has_ended.then(|| self.ended_at.unwrap_or(now));
        let next =
            self.pipeline.timers(Wake::ProcessingTime)?.into_iter().min_by_key(|&(_, time)| time);
        Ok(next.filter(|&(_, time)| self.ended_at.is_none_or(|ended_at| time <= ended_at)))
    }

    fn fire(&mut self, operator: usize, wake: Wake, now: Millis) -> Result<()> {
        let before = self.feeds.iter().map(|feed| feed.progress.settled).collect();
        let ticks = Ticks { before, rows: self.watermarks() };
        let at = self.feeds.iter().find_map(|feed| feed.partition.as_ref());
        self.attempts
            .fire(&mut self.pipeline, &ticks, operator, wake, now)
            .map_err(|error| Stuck::by(error, at, None))
    }

    pub fn watermarks(&self) -> Vec<Millis> {
        self.feeds.iter().map(|feed| feed.progress.watermark).collect()
    }

    /// Runs a batch of input, if there is any.
    fn read(&mut self, now: Millis) -> Result<bool> {
        let chosen = select(&self.feeds, self.attempts.pace.size());
        let Some(&(first_input, first)) = chosen.first() else { return Ok(false) };
        if let UnitKind::Undecodable { cause, index, .. } = &first.kind {
            if let Some(recorder) = &self.attempts.recorder {
                let key = self.feeds[first_input].chunk.original(*index).key;
                recorder.refuse(&self.pipeline, first_input, key, cause);
            }
            self.pass_over(first_input, (Owner::Input(first_input), anyhow!("{cause:#}")), now)?;
            return Ok(true);
        }

        let (units, mut watermarks) = (chosen.len(), self.watermarks());
        let mut ticks = Ticks {
            before: watermarks.clone(),
            rows: Vec::with_capacity(units * watermarks.len()),
        };
        let (mut taken, mut origins) = (vec![0; watermarks.len()], Vec::with_capacity(units));
        for (number, (input, unit)) in (0..).zip(chosen) {
            let feed = &self.feeds[input];
            if let UnitKind::Record { index, tag, .. } = unit.kind {
                self.pipeline.flows[input]
                    .push_input(feed.chunk.record(index), Tag { unit: number, ..tag });
            }
            watermarks[input] = feed.watermark_after(unit, watermarks[input]);
            ticks.rows.extend_from_slice(&watermarks);
            origins.push(feed.chunk.origin(unit));
            taken[input] += 1;
        }
        match self.attempts.read(&mut self.pipeline, &ticks, &origins, now)? {
            Outcome::Kept => {
                for ((feed, taken), watermark) in self.feeds.iter_mut().zip(taken).zip(watermarks) {
                    let is_read = feed.is_source() && !feed.chunk.is_made_up;
                    feed.finish(taken)?;
                    feed.progress.watermark = watermark;
                    // Only a lone unit leaves timers due.
                    if units > 1 {
                        feed.progress.settled = watermark;
                    }
                    self.attempts.counts.read += if is_read { taken as u64 } else { 0 };
                }
            }
            Outcome::Undone => {}
            Outcome::Blamed(owner, cause) => self.pass_over(first_input, (owner, cause), now)?,
        }
        Ok(true)
    }

    /// Applies the policy to an input's next record, which leaves no trace, not even on the clock.
    fn pass_over(&mut self, input: usize, fault: (Owner, Error), now: Millis) -> Result<()> {
        let feed = &mut self.feeds[input];
        let unit = &feed.units()[0];
        let (index, tag) = match unit.kind {
            UnitKind::Record { index, tag, .. } => (index, tag),
            UnitKind::Undecodable { index, .. } => (index, Tag::new(0)),
            _ => return Err(fault.1),
        };
        let culprit = Culprit::Record { input, origin: feed.chunk.origin(unit), tag };
        self.attempts
            .blame(&mut self.pipeline, fault, feed.chunk.original(index), culprit, now)
            .map_err(|error| {
                Stuck::by(error, feed.partition.as_ref(), Some(feed.progress.position))
            })?;
        self.attempts.counts.read += u64::from(feed.is_source());
        self.pipeline.count_failed(input);
        feed.finish(1)
    }

    /// Once every source is over for good, moves their clocks to infinity. Returns whether it did.
    fn end_time(&mut self) -> bool {
        let mut moved = false;
        if self.setup.ends_for_good() && self.sources_have_ended() {
            for feed in self.feeds.iter_mut().filter(|feed| feed.is_source()) {
                moved |= std::mem::replace(&mut feed.progress.watermark, INFINITY) != INFINITY;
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
    fn markers(&self, now: Millis) -> Vec<SenderWatermark> {
        let marker = |feed: &Feed| {
            let Progress { watermark, settled, .. } = feed.progress;
            SenderWatermark {
                status: if settled == watermark { feed.status(now) } else { Status::Backlog },
                watermark: settled,
            }
        };
        self.feeds.iter().map(marker).collect()
    }

    /// Whether there is anything to commit.
    pub fn has_changed(&self, now: Millis) -> bool {
        self.feeds.iter().any(|feed| feed.has_changed(now))
            || self.pipeline.open_bytes() > 0
            || self.pipeline.has_news(&self.markers(now))
    }

    /// Hands over the open commit. What it last handed over must be committed and applied by now.
    pub fn freeze(&mut self, now: Millis) -> Frozen {
        for feed in &mut self.feeds {
            if let Some(state) =
                feed.input.receiver().and_then(|receiver| self.pipeline.state(receiver.reader))
            {
                feed.save_senders(&mut state.lock().store);
            }
        }
        let bytes = self.pipeline.open_bytes();
        let mut counts = std::mem::take(&mut self.attempts.counts);
        let offsets =
            self.feeds.iter_mut().filter_map(|feed| feed.freeze(&mut counts, now)).collect();
        let frozen = self.pipeline.freeze(&self.markers(now), counts, now);
        self.pipeline.note_first_timers();
        if let Some(recorder) = &self.attempts.recorder {
            recorder.commit(&frozen.changes, &self.task_progress(), now);
        }
        Frozen {
            offsets,
            task_progress: self.task_progress(),
            bytes,
            was_full: self.is_full(bytes),
            ..frozen
        }
    }
}

/// The first node whose earliest timer its clock has reached.
pub fn first_due(timers: &[(usize, Millis)], watermarks: &[Millis]) -> Option<usize> {
    timers
        .iter()
        .find(|&&(operator, time)| time <= watermarks[operator])
        .map(|&(operator, _)| operator)
}
