//! Opens tasks where the log says that they stand.
//!
//! The order matters. Committed offsets come first, because they are withheld while an earlier
//! owner's transaction is open. Only then is each changelog's true end read, and replayed to.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::decoder::Decoder;
use super::feed::{Feed, FeedKind};
use super::inbox::Inbox;
use super::machine::Task;
use super::pipeline::Pipeline;
use super::progress::{Progress, Recorded};
use super::setup::{Setup, TaskId};
use crate::log::{Committed, Event, Log, OutOfRange, Signal, TopicInfo, TopicPartition};
use crate::operators::repartition::Senders;
use crate::record::time::{self, Millis};
use crate::state::{Checkpoint, Shard, StateDb};
use crate::topology::{Input, InputKind, Receiver, Start};

const RETRY_AFTER: Duration = Duration::from_millis(50);

/// Returns an error soon after `cancelled` turns true. `poller` goes to the tasks' inboxes.
pub fn restore(
    setup: &Arc<Setup>,
    log: &dyn Log,
    state: &StateDb,
    ids: &[TaskId],
    poller: &Arc<Signal>,
    cancelled: &dyn Fn() -> bool,
) -> Result<Vec<Task>> {
    let restorer = Restorer { setup, log, state, cancelled, backlogs: RefCell::default() };
    let partitions =
        Vec::from_iter(ids.iter().flat_map(|&id| setup.inputs(id)).map(|(_, partition)| partition));
    let offsets = restorer.committed(&setup.plan.group, &partitions)?;
    let committed: HashMap<_, _> = partitions
        .into_iter()
        .zip(offsets)
        .filter_map(|(at, offset)| Some((at, offset?)))
        .collect();

    let changelog = |id: TaskId| {
        let nodes = setup.subtopology(id).nodes.iter().enumerate();
        nodes.filter_map(move |(index, node)| {
            Some((index, TopicPartition::new(node.changelog.as_ref()?, id.partition)))
        })
    };
    let changelogs =
        Vec::from_iter(ids.iter().flat_map(|&id| changelog(id)).map(|(_, partition)| partition));
    let shards = loop {
        match restorer.replay(&changelogs) {
            Err(error) if error.is::<OutOfRange>() => {
                tracing::warn!("{error}; restoring it afresh")
            }
            shards => break shards?,
        }
    };
    let task = |&id: &TaskId| {
        if setup.inputs(id).any(|(_, partition)| !committed.contains_key(&partition)) {
            restorer.warn_of_old_state(changelog(id).map(|(_, partition)| partition))?;
        }
        let shards =
            changelog(id).map(|(node, partition)| (node, shards[&partition].clone())).collect();
        restorer.task(id, Pipeline::new(setup.clone(), id, shards)?, &committed, poller)
    };
    ids.iter().map(task).collect()
}

struct Restorer<'a> {
    setup: &'a Arc<Setup>,
    log: &'a dyn Log,
    state: &'a StateDb,
    cancelled: &'a dyn Fn() -> bool,
    backlogs: RefCell<HashMap<TopicPartition, bool>>,
}

impl Restorer<'_> {
    fn check_cancelled(&self) -> Result<()> {
        ensure!(!(self.cancelled)(), "the restore was cancelled");
        Ok(())
    }

    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<Committed>>> {
        let mut tries = 0;
        loop {
            if let Some(offsets) = self.log.committed(group, partitions)? {
                return Ok(offsets);
            }
            self.check_cancelled()?;
            tries += 1;
            if tries == 20 {
                tracing::info!(
                    "waiting for an open transaction, or for the coordinator, of group {group}"
                );
            }
            std::thread::sleep(RETRY_AFTER);
        }
    }

    /// For a task that lacks an offset. Kafka drops those of a group that has been stopped for long.
    fn warn_of_old_state(&self, changelogs: impl Iterator<Item = TopicPartition>) -> Result<()> {
        for at in changelogs {
            if self.log.watermarks(&at)?.end > 0 {
                tracing::warn!(
                    "{at} has been written, but its task lacks an offset; unless a source is new, that \
                     expired or was deleted, and input will be read again on top of that state"
                );
            }
        }
        Ok(())
    }

    /// Brings the local copy of each changelog partition up to its end.
    fn replay(&self, changelogs: &[TopicPartition]) -> Result<HashMap<TopicPartition, Shard>> {
        let (mut shards, mut starts, mut behind) = (HashMap::new(), Vec::new(), HashMap::new());
        for at in changelogs {
            let (info, range) = (&self.setup.topics[&*at.topic], self.log.watermarks(at)?);
            let (shard, checkpoint) = self.state.shard(&at.topic, at.partition, |checkpoint| {
                let flaw = flaw(checkpoint, info, &range, time::now());
                flaw.inspect(|flaw| tracing::warn!("rebuilding the local copy of {at}: {flaw}"))
                    .is_none()
            })?;
            let fresh = Checkpoint {
                topic_id: info.id.clone(),
                offset: range.start,
                current_at: time::now(),
            };
            let checkpoint = checkpoint.unwrap_or(fresh);
            if checkpoint.offset < range.end {
                starts.push((at.clone(), checkpoint.offset));
                behind.insert(at.clone(), (checkpoint, range.end));
            }
            shards.insert(at.clone(), shard);
        }
        if behind.is_empty() {
            return Ok(shards);
        }

        let (signal, mut restored) = (Arc::new(Signal::default()), 0);
        let mut reader = self.log.reader(signal.clone())?;
        reader.assign(&starts)?;
        while !behind.is_empty() {
            self.check_cancelled()?;
            let events = reader.poll()?;
            if events.is_empty() {
                signal.wait(RETRY_AFTER);
            }
            for event in events {
                let Event::Fetched(at, fetched) = event else { continue };
                let Some((checkpoint, end)) = behind.get_mut(&at) else { continue };
                checkpoint.offset = fetched.next_offset().unwrap_or(checkpoint.offset);
                // Being caught up is not enough: committed records can lie behind an open transaction.
                let done = checkpoint.offset >= *end;
                if done {
                    checkpoint.current_at = time::now();
                } else if fetched.caught_up_at.is_some() {
                    tracing::info!("waiting for an open transaction in {at}");
                }
                shards[&at]
                    .apply(&fetched.records, checkpoint.clone())
                    .with_context(|| format!("cannot restore {at}"))?;
                restored += fetched.records.len();
                if done {
                    behind.remove(&at);
                }
            }
        }
        if restored > 0 {
            tracing::info!("restored {restored} changelog records");
        }
        Ok(shards)
    }

    fn task(
        &self,
        id: TaskId,
        pipeline: Pipeline,
        committed: &HashMap<TopicPartition, Committed>,
        poller: &Arc<Signal>,
    ) -> Result<Task> {
        let mut partitions: HashMap<_, _> = self.setup.inputs(id).collect();
        let mut feeds = Vec::new();
        for (index, input) in self.setup.subtopology(id).inputs.iter().enumerate() {
            let partition = partitions.remove(&index);
            let (progress, recorded) = match &partition {
                Some(at) => self
                    .progress(input, at, committed.get(at))
                    .with_context(|| format!("cannot resume {at}"))?,
                None => (Progress::at(0), None),
            };
            let kind = match &input.kind {
                InputKind::Source(source) => {
                    let end = self
                        .setup
                        .ending
                        .as_ref()
                        .and_then(|ending| ending.offsets.get(partition.as_ref()?));
                    FeedKind::Source {
                        decoder: Decoder::new(input, source).into(),
                        end: end.copied(),
                    }
                }
                InputKind::Repartition(Receiver { senders, reader, lane, fed_by, .. }) => {
                    let state = pipeline
                        .state(*reader)
                        .context("a repartition's reader has no changelog")?;
                    let mut stored = Senders::load(&mut state.lock().store, *senders, lane)?;
                    stored.doubt(|sender| self.has_backlog(fed_by, sender))?;
                    FeedKind::Repartition {
                        decoded: stored.clone(),
                        finished: stored.clone(),
                        stored,
                    }
                }
            };
            feeds.push(Feed::new(
                input.clone(),
                partition,
                progress,
                recorded,
                Arc::new(Inbox::new(poller.clone())),
                kind,
            ));
        }
        Ok(Task::new(self.setup.clone(), id, feeds, pipeline))
    }

    /// Whether any of the partitions that feed a repartition's sender has records that are not done.
    fn has_backlog(&self, fed_by: &BTreeSet<(String, bool)>, sender: u32) -> Result<bool> {
        for (topic, is_direct) in fed_by {
            for partition in (0..self.setup.topics[topic].partitions)
                .filter(|&partition| !is_direct || partition == sender)
            {
                let at = TopicPartition::new(topic, partition);
                if !self.backlogs.borrow().contains_key(&at) {
                    let committed = self
                        .committed(&self.setup.plan.group, std::slice::from_ref(&at))?
                        .pop()
                        .flatten();
                    let range = self.log.watermarks(&at)?;
                    let has_backlog =
                        committed.map_or(range.start, |committed| committed.offset) < range.end;
                    self.backlogs.borrow_mut().insert(at.clone(), has_backlog);
                }
                if self.backlogs.borrow()[&at] {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Where to begin in one partition, and what the log has for it.
    fn progress(
        &self,
        input: &Input,
        at: &TopicPartition,
        committed: Option<&Committed>,
    ) -> Result<(Progress, Option<Recorded>)> {
        let range = self.log.watermarks(at)?;
        let recorded = committed.map(Recorded::decode).transpose()?;
        let start = input.source().map(|source| &source.start).filter(|_| !self.setup.is_throwaway);
        let progress = match (recorded, start) {
            (Some(recorded), _) => recorded.progress,
            (None, None | Some(Start::Earliest)) => Progress::at(range.start),
            (None, Some(Start::Latest)) => Progress::at(range.end),
            (None, Some(Start::Time(time))) => {
                Progress::at(self.log.offset_at(at, time.0)?.unwrap_or(range.end))
            }
            (None, Some(Start::Group(group))) => {
                Progress::at(self.taken_over(group, at)?.unwrap_or(range.start))
            }
        };
        let offset = progress.position.offset;
        ensure!(
            (range.start..=range.end).contains(&offset),
            "offset {offset} is next, but the log runs from {} to {}: records were deleted before \
             they were read, or the topic was made anew. To go on regardless, reset the offsets of \
             group {}, or run under another --name",
            range.start,
            range.end,
            self.setup.plan.group
        );
        Ok((progress, recorded))
    }

    /// Another group's offset. A partition may lack one, but a whole topic points to a wrong name.
    fn taken_over(&self, group: &str, at: &TopicPartition) -> Result<Option<i64>> {
        let all = (0..self.setup.topics[&*at.topic].partitions)
            .map(|partition| TopicPartition::new(&at.topic, partition));
        let offsets = self.committed(group, &Vec::from_iter(all))?;
        ensure!(
            offsets.iter().any(Option::is_some),
            "the source is to start where group `{group}` stopped, but that group has no offset in \
             this topic; check its name"
        );
        Ok(offsets[at.partition as usize].as_ref().map(|committed| committed.offset))
    }
}

/// Why a local copy cannot be brought up to date by replaying what it lacks, if it cannot.
pub(super) fn flaw(
    checkpoint: &Checkpoint,
    topic: &TopicInfo,
    range: &Range<i64>,
    now: Millis,
) -> Option<&'static str> {
    // The last offset of a transactional topic is a marker, which no checkpoint need cover.
    let has_missed_records = checkpoint.offset + 1 < range.end;
    if checkpoint.topic_id != topic.id {
        Some("it is of another topic with the same name")
    } else if !(range.start..=range.end).contains(&checkpoint.offset) {
        Some("the changelog no longer has the records that follow it")
    } else if has_missed_records
        && now.saturating_sub(checkpoint.current_at) >= topic.tombstone_retention
    {
        Some("it is so old that deletions since may have left the changelog")
    } else {
        None
    }
}
