//! Builds a task on restored state, with each input where the log says that it stands.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use weir_log::{CommittedOffset, Log, OutOfRange, Signal, TopicPartition, Unavailable};
use weir_model::record::time::{self, Millis};
use weir_plan::{DEFAULT_MAX_FUTURE, Input, InputKind, Plan, RepartitionReceiver, StartPosition};
use weir_state::Shard;

use crate::operators::repartition::SenderWatermarks;
use crate::task::{
    Decoder, Inbox, InputProgress, InputStart, InputState, Lineage, OffsetStamp, Pipeline,
    ResumePoint, Setup, TableSync, Task, TaskId, TaskInput, WatermarkCap, show_time,
};

/// Builds the tasks whose restores are complete in one turn.
pub struct TaskBuilder<'a> {
    setup: &'a Arc<Setup>,
    log: &'a dyn Log,
    /// The driver's signal, for the tasks' inboxes.
    driver: &'a Arc<Signal>,
    /// Whether each partition that feeds a repartition has a backlog, as far as the log has been asked.
    backlogs: HashMap<TopicPartition, bool>,
}

impl<'a> TaskBuilder<'a> {
    pub fn new(setup: &'a Arc<Setup>, log: &'a dyn Log, driver: &'a Arc<Signal>) -> Self {
        Self { setup, log, driver, backlogs: HashMap::new() }
    }

    /// `committed` has an entry for each of [`Setup::inputs`]. `shards` has the shard of each changelog, by
    /// its operator's index.
    pub fn build(
        &mut self,
        id: TaskId,
        committed: &[Option<CommittedOffset>],
        shards: HashMap<usize, Shard>,
    ) -> Result<Task> {
        let setup = self.setup;
        let pipeline = Pipeline::new(setup.clone(), id, shards)?;
        let mut partitions = HashMap::new();
        for ((index, at), committed) in setup.inputs(id).zip(committed) {
            partitions.insert(index, (at, committed));
        }
        let mut inputs = Vec::new();
        for (index, spec) in setup.subtopology(id).inputs.iter().enumerate() {
            let (partition, start) = match partitions.remove(&index) {
                Some((at, committed)) => {
                    let start = self
                        .input_start(spec, &at, committed.as_ref())
                        .with_context(|| format!("cannot resume {at}"))?;
                    (Some(at), start)
                }
                None => (None, InputStart::default()),
            };
            let state =
                self.input_state(spec, partition.as_ref(), &pipeline, start.watermark_reset_to)?;
            let table = TableSync::open(self.log, &pipeline, index, &start)?;
            let inbox = Arc::new(Inbox::new(self.driver.clone()));
            inputs.push(TaskInput::new(spec.clone(), partition, start, table, inbox, state));
        }
        Ok(Task::new(setup.clone(), id, inputs, pipeline))
    }

    /// Makes a source's decoder, or loads what a repartition's receiver knows of its senders.
    fn input_state(
        &mut self,
        input: &Input,
        at: Option<&TopicPartition>,
        pipeline: &Pipeline,
        watermark_reset_to: Option<Millis>,
    ) -> Result<InputState> {
        match &input.kind {
            InputKind::Source(source) => {
                let end = self.setup.bounds.as_ref().and_then(|bounds| bounds.offsets.get(at?));
                let decoder =
                    Decoder::new(self.setup, input, source, at.map_or(0, |at| at.partition));
                Ok(InputState::Source { decoder: decoder.into(), end: end.copied() })
            }
            InputKind::Repartition(RepartitionReceiver {
                sender_count: senders,
                reading_operator: reader,
                suffix: lane,
                upstream_topics: fed_by,
                ..
            }) => {
                let state =
                    pipeline.state(*reader).context("a repartition's reader has no changelog")?;
                let mut stored = SenderWatermarks::load(&mut state.lock().store, *senders, lane)?;
                stored
                    .await_senders_with_backlog(|sender| self.sender_has_backlog(fed_by, sender))?;
                // The end offset is read after the backlogs. So if a sender has worked off its backlog in
                // between, what it sent lies before this end.
                if let Some(at) = at {
                    stored.await_all_until(self.log.offset_range(at)?.end);
                }
                // `stored` keeps the old watermarks, so that the first commit writes those that are set back.
                let mut finished = stored.clone();
                if let Some(time) = watermark_reset_to {
                    finished.set_back(time);
                }
                let cap = at.and_then(|at| self.watermark_cap(at));
                Ok(InputState::Repartition { decoded: finished.clone(), finished, stored, cap })
            }
        }
    }

    /// What the application's last `--watermark` reset does to a partition of a repartition, if anything.
    fn watermark_cap(&self, at: &TopicPartition) -> Option<WatermarkCap> {
        let reset = self.setup.plan.app_version.watermark_reset.as_ref()?;
        let end_offset = *reset.sent_before.get(&*at.topic)?.get(at.partition as usize)?;
        Some(WatermarkCap { time: reset.time, end_offset })
    }

    /// Whether any of the partitions that feed a repartition's sender has records that are not committed as
    /// done. `fed_by` has the topics, each with whether the sender reads only its own partition.
    fn sender_has_backlog(
        &mut self,
        fed_by: &BTreeSet<(String, bool)>,
        sender: u32,
    ) -> Result<bool> {
        let setup = self.setup;
        for (topic, is_direct) in fed_by {
            for at in setup.partitions(topic).filter(|at| !is_direct || at.partition == sender) {
                if self.partition_has_backlog(at)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn partition_has_backlog(&mut self, at: TopicPartition) -> Result<bool> {
        if let Some(&known) = self.backlogs.get(&at) {
            return Ok(known);
        }
        let committed = self.last_committed(&at)?.recorded;
        let range = self.log.offset_range(&at)?;
        let offset = committed.map_or(range.start, |committed| committed.progress.position.offset);
        let has_backlog = offset < range.end;
        self.backlogs.insert(at, has_backlog);
        Ok(has_backlog)
    }

    /// A partition's latest offset, whether or not an open transaction is about to change it.
    fn last_committed(&self, at: &TopicPartition) -> Result<ResumePoint> {
        let Plan { group, app_version, .. } = &self.setup.plan;
        let committed = self.log.last_committed(group, std::slice::from_ref(at))?.pop().flatten();
        ResumePoint::new(app_version, at, committed.as_ref())
    }

    /// Works out where an input begins, and fails if it cannot go on from there without losing something.
    fn input_start(
        &self,
        input: &Input,
        at: &TopicPartition,
        committed: Option<&CommittedOffset>,
    ) -> Result<InputStart> {
        let topic = &self.setup.topics[&*at.topic];
        let range = self.log.offset_range(at)?;
        let app_version = &self.setup.plan.app_version;
        let point = ResumePoint::new(app_version, at, committed)?;
        let old_stamp = point.stamp.as_ref();
        if let Some(old_stamp) = old_stamp {
            old_stamp.check_not_superseded(app_version)?;
        }
        let lineage = Lineage::of(&self.setup.topics);
        let stamp = OffsetStamp {
            topic: topic.id.clone(),
            partitions: old_stamp.map_or(topic.partitions, |old| old.partitions),
            lineage: lineage.text(),
            node: self.setup.address.clone(),
            node_id: self.setup.node_id.clone(),
            version: app_version.number,
            is_standalone: app_version.is_standalone && app_version.number > 0,
            drain: None,
        };
        let mut progress = match point.recorded {
            Some(committed) => committed.progress,
            None => InputProgress::at(self.first_offset(input, at, &range)?),
        };
        if point.is_rewound {
            progress.position.offset = progress.position.offset.clamp(range.start, range.end);
        }

        let help = if app_version.is_standalone {
            format!(
                "To go on regardless, reset the offsets of group {}, or run under another --name",
                self.setup.plan.group
            )
        } else {
            format!("To start afresh, use `weir reset {}`", self.setup.plan.name)
        };
        ensure!(
            old_stamp.is_none_or(|old| old.topic == topic.id),
            "the topic was re-created, and its committed offset is of the old one. {help}"
        );
        if let Some(lost) = old_stamp.and_then(|old| lineage.recreated_since(&old.lineage)) {
            bail!(
                "topic `{lost}` has been deleted since the last commit, and what it held is gone. {help}"
            );
        }
        let offset = progress.position.offset;
        // The task may have gone to another node meanwhile, which has read on and purged. That is no loss, and
        // the restore is retried.
        let is_outdated = offset < range.start
            && self
                .last_committed(at)?
                .recorded
                .is_some_and(|latest| latest.progress.position.offset > offset);
        ensure!(!is_outdated, OutOfRange(at.clone()));
        ensure!(
            (range.start..=range.end).contains(&offset),
            "offset {offset} is next, but the log runs from {} to {}: records were deleted before \
             they were read, or the topic was re-created. {help}",
            range.start,
            range.end
        );
        ensure!(
            progress.settled <= progress.watermark,
            "its offset's metadata is damaged: the settled watermark, {}, is ahead of the watermark, {}. {help}",
            progress.settled,
            progress.watermark
        );
        self.check_watermark(input, progress.watermark)?;

        Ok(InputStart {
            progress,
            // A new stamp is committed at once, since it tells other nodes where the task is.
            committed: point.recorded.filter(|_| old_stamp == Some(&stamp)),
            stamp,
            watermark_reset_to: point.watermark_reset_to,
            current_at: point.recorded.and_then(|committed| committed.current_at),
            has_unread: offset < range.end,
        })
    }

    /// Refuses a watermark that no record may reach, since every record would be late.
    fn check_watermark(&self, input: &Input, watermark: Millis) -> Result<()> {
        let Setup { plan, is_throwaway, .. } = &**self.setup;
        let Some(source) = input.source() else { return Ok(()) };
        if *is_throwaway || !plan.uses_watermarks() {
            return Ok(());
        }
        let allowed = source.max_future.unwrap_or(0).max(DEFAULT_MAX_FUTURE);
        let help = if plan.app_version.is_standalone {
            "run with --watermark TIME".to_owned()
        } else {
            format!("use `weir reset {} --keep-state --watermark TIME`", plan.name)
        };
        ensure!(
            watermark <= time::now().saturating_add(allowed),
            "its watermark, {}, is further ahead than `max-future` allows, so every record would be late. \
             To set it back and keep the state, {help}",
            show_time(watermark)
        );
        Ok(())
    }

    /// Where to begin in a partition that has no committed offset, by the source's `start`. The partition's
    /// offsets are `range`.
    fn first_offset(&self, input: &Input, at: &TopicPartition, range: &Range<i64>) -> Result<i64> {
        let start = input.source().map(|source| &source.start).filter(|_| !self.setup.is_throwaway);
        Ok(match start {
            None | Some(StartPosition::Earliest) => range.start,
            Some(StartPosition::Latest) if self.is_new_partition(at)? => range.start,
            Some(StartPosition::Latest) => range.end,
            Some(StartPosition::Time(time)) => {
                self.log.offset_for_time(at, time.0)?.unwrap_or(range.end)
            }
            Some(StartPosition::Group(group)) => {
                self.offset_of_group(group, at)?.unwrap_or(range.start)
            }
        })
    }

    /// Whether a partition was created after the application began, so that all its records came later too.
    fn is_new_partition(&self, at: &TopicPartition) -> Result<bool> {
        let stamp = self.last_committed(&TopicPartition::new(&at.topic, 0))?.stamp;
        Ok(self.setup.recreated_topics.contains(&*at.topic)
            || stamp.is_some_and(|stamp| at.partition >= stamp.partitions))
    }

    /// Another group's offset in a partition. A partition may lack one, but if the whole topic does, the
    /// group's name is taken to be wrong.
    fn offset_of_group(&self, group: &str, at: &TopicPartition) -> Result<Option<i64>> {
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
