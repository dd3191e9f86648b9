//! Builds a task on restored state, with each input where the log says that it stands.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use weir_log::{Committed, Log, OutOfRange, Signal, TopicPartition, Unavailable};
use weir_model::record::time::{self, Millis};
use weir_plan::{DEFAULT_MAX_FUTURE, Input, InputKind, Plan, Receiver, Start};
use weir_state::Shard;

use crate::operators::repartition::Senders;
use crate::task::{
    Decoder, Feed, FeedKind, Inbox, Inherited, Lineage, Pipeline, Place, Progress, SetBack, Setup,
    Stamp, TableSync, Task, TaskId, show_time,
};

pub struct Resumption<'a> {
    pub setup: &'a Arc<Setup>,
    pub log: &'a dyn Log,
    /// Goes to the task's inboxes.
    pub poller: &'a Arc<Signal>,
    /// What has been found of partitions that feed repartitions.
    pub backlogs: RefCell<HashMap<TopicPartition, bool>>,
}

impl Resumption<'_> {
    /// `committed` has an entry for each of [`Setup::inputs`], and `shards` one for each changelog.
    pub fn task(
        &self,
        id: TaskId,
        committed: &[Option<Committed>],
        shards: HashMap<usize, Shard>,
    ) -> Result<Task> {
        let pipeline = Pipeline::new(self.setup.clone(), id, shards)?;
        let present = self.setup.inputs(id).zip(committed);
        let mut present: HashMap<_, _> =
            present.map(|((index, at), committed)| (index, (at, committed))).collect();
        let mut feeds = Vec::new();
        for (index, input) in self.setup.subtopology(id).inputs.iter().enumerate() {
            let (partition, committed) = present.remove(&index).unzip();
            let place = match partition.as_ref().zip(committed) {
                Some((at, committed)) => self
                    .place(input, at, committed.as_ref())
                    .with_context(|| format!("cannot resume {at}"))?,
                None => Place::default(),
            };
            let kind = self.kind(input, partition.as_ref(), &pipeline, place.set_back_to)?;
            let table = TableSync::open((self.setup, self.log), (id, index), &pipeline, &place)?;
            let inbox = Arc::new(Inbox::new(self.poller.clone()));
            feeds.push(Feed::new(input.clone(), partition, place, table, inbox, kind));
        }
        Ok(Task::new(self.setup.clone(), id, feeds, pipeline))
    }

    fn kind(
        &self,
        input: &Input,
        at: Option<&TopicPartition>,
        pipeline: &Pipeline,
        set_back_to: Option<Millis>,
    ) -> Result<FeedKind> {
        Ok(match &input.kind {
            InputKind::Source(source) => {
                let end = self.setup.ending.as_ref().and_then(|ending| ending.offsets.get(at?));
                let decoder =
                    Decoder::new(self.setup, (input, source), at.map_or(0, |at| at.partition));
                FeedKind::Source { decoder: decoder.into(), end: end.copied() }
            }
            InputKind::Repartition(Receiver { senders, reader, lane, fed_by, .. }) => {
                let state =
                    pipeline.state(*reader).context("a repartition's reader has no changelog")?;
                let mut stored = Senders::load(&mut state.lock().store, *senders, lane)?;
                stored.doubt(|sender| self.has_backlog(fed_by, sender))?;
                // After that, so that a backlog which is gone from the sources is before this end.
                if let Some(at) = at {
                    stored.doubt_before(self.log.offset_range(at)?.end);
                }
                let mut finished = stored.clone();
                set_back_to.into_iter().for_each(|time| finished.set_back(time));
                let reset = self.setup.plan.app_version.watermark_reset.as_ref().zip(at);
                let set_back = reset.and_then(|(reset, at)| {
                    let before = *reset.sent_before.get(&*at.topic)?.get(at.partition as usize)?;
                    Some(SetBack { time: reset.time, before })
                });
                FeedKind::Repartition { decoded: finished.clone(), finished, stored, set_back }
            }
        })
    }

    /// Whether any of the partitions that feed a repartition's sender has records that are not done.
    fn has_backlog(&self, fed_by: &BTreeSet<(String, bool)>, sender: u32) -> Result<bool> {
        for (topic, is_direct) in fed_by {
            for at in self.setup.partitions(topic).filter(|at| !is_direct || at.partition == sender)
            {
                let known = self.backlogs.borrow().get(&at).copied();
                let has_backlog = known.map_or_else(|| self.is_behind(&at), Ok)?;
                self.backlogs.borrow_mut().insert(at, has_backlog);
                if has_backlog {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn is_behind(&self, at: &TopicPartition) -> Result<bool> {
        let (recorded, range) = (self.last_committed(at)?.recorded, self.log.offset_range(at)?);
        Ok(recorded.map_or(range.start, |recorded| recorded.progress.position.offset) < range.end)
    }

    fn last_committed(&self, at: &TopicPartition) -> Result<Inherited> {
        let Plan { group, app_version, .. } = &self.setup.plan;
        let committed = self.log.last_committed(group, std::slice::from_ref(at))?.pop().flatten();
        Inherited::new(app_version, at, committed.as_ref())
    }

    fn place(
        &self,
        input: &Input,
        at: &TopicPartition,
        committed: Option<&Committed>,
    ) -> Result<Place> {
        let (topic, range) = (&self.setup.topics[&*at.topic], self.log.offset_range(at)?);
        let app_version = &self.setup.plan.app_version;
        let Inherited { recorded, stamp: found, is_rewound, set_back_to } =
            Inherited::new(app_version, at, committed)?;
        found.iter().try_for_each(|found| found.check_not_superseded(app_version))?;
        let lineage = Lineage::of(&self.setup.topics);
        let stamp = Stamp {
            topic: topic.id.clone(),
            partitions: found.as_ref().map_or(topic.partitions, |found| found.partitions),
            lineage: lineage.text(),
            node: self.setup.address.clone(),
            node_id: self.setup.node_id.clone(),
            version: app_version.number,
            is_standalone: app_version.is_standalone && app_version.number > 0,
            drain: None,
        };
        let mut progress = match recorded {
            Some(recorded) => recorded.progress,
            None => Progress::at(self.first_offset(input, at, range.end)?.unwrap_or(range.start)),
        };
        if is_rewound {
            progress.position.offset = progress.position.offset.clamp(range.start, range.end);
        }
        let cure = match app_version.is_standalone {
            true => format!(
                "To go on regardless, reset the offsets of group {}, or run under another --name",
                self.setup.plan.group
            ),
            false => format!("To start afresh, use `weir reset {}`", self.setup.plan.name),
        };
        ensure!(
            found.as_ref().is_none_or(|found| found.topic == topic.id),
            "the topic was made anew, and its committed offset is of the old one. {cure}"
        );
        if let Some(lost) = found.as_ref().and_then(|found| lineage.replaced_since(&found.lineage))
        {
            bail!(
                "topic `{lost}` has been deleted since the last commit, and what it held is gone. {cure}"
            );
        }
        let offset = progress.position.offset;
        // The task may have gone to another node meanwhile, which has read on and purged.
        let is_outdated = offset < range.start
            && self
                .last_committed(at)?
                .recorded
                .is_some_and(|latest| latest.progress.position.offset > offset);
        ensure!(!is_outdated, OutOfRange(at.clone()));
        ensure!(
            (range.start..=range.end).contains(&offset),
            "offset {offset} is next, but the log runs from {} to {}: records were deleted before \
             they were read, or the topic was made anew. {cure}",
            range.start,
            range.end
        );
        self.check_watermark(input, progress.watermark)?;
        let current_at = recorded.and_then(|recorded| recorded.current_at);
        // A new stamp is committed at once, since it tells other nodes where the task is.
        let recorded = recorded.filter(|_| found.as_ref() == Some(&stamp));
        Ok(Place {
            progress,
            recorded,
            stamp,
            set_back_to,
            current_at,
            has_unread: offset < range.end,
        })
    }

    /// Refuses a watermark that no record may reach, since every record would be late.
    fn check_watermark(&self, input: &Input, watermark: Millis) -> Result<()> {
        let Setup { plan, is_throwaway, .. } = &**self.setup;
        let Some(source) = input.source().filter(|_| !is_throwaway && plan.uses_watermarks())
        else {
            return Ok(());
        };
        let allowed = source.max_future.unwrap_or(0).max(DEFAULT_MAX_FUTURE);
        let cure = match plan.app_version.is_standalone {
            true => "run with --watermark TIME".to_owned(),
            false => format!("use `weir reset {} --keep-state --watermark TIME`", plan.name),
        };
        ensure!(
            watermark <= time::now().saturating_add(allowed),
            "its watermark, {}, is further ahead than `max-future` allows, so every record would be late. \
             To set it back and keep the state, {cure}",
            show_time(watermark)
        );
        Ok(())
    }

    /// For a partition with no offset. None is its start.
    fn first_offset(&self, input: &Input, at: &TopicPartition, end: i64) -> Result<Option<i64>> {
        let start = input.source().map(|source| &source.start).filter(|_| !self.setup.is_throwaway);
        Ok(match start {
            None | Some(Start::Earliest) => None,
            Some(Start::Latest) => (!self.is_newcomer(at)?).then_some(end),
            Some(Start::Time(time)) => self.log.offset_at(at, time.0)?.or(Some(end)),
            Some(Start::Group(group)) => self.taken_over(group, at)?,
        })
    }

    /// Whether a partition came after the application began, so that all of it is news.
    fn is_newcomer(&self, at: &TopicPartition) -> Result<bool> {
        let stamp = self.last_committed(&TopicPartition::new(&at.topic, 0))?.stamp;
        Ok(self.setup.renewed.contains(&*at.topic)
            || stamp.is_some_and(|stamp| at.partition >= stamp.partitions))
    }

    /// Another group's offset. A partition may lack one, but a whole topic points to a wrong name.
    fn taken_over(&self, group: &str, at: &TopicPartition) -> Result<Option<i64>> {
        let all = Vec::from_iter(self.setup.partitions(&at.topic));
        let offsets = self.log.committed(group, &all)?.ok_or(Unavailable)?;
        ensure!(
            offsets.iter().any(Option::is_some),
            "the source is to start where group `{group}` stopped, but that group has no offset in \
             this topic; check its name"
        );
        Ok(offsets[at.partition as usize].as_ref().map(|committed| committed.offset))
    }
}
