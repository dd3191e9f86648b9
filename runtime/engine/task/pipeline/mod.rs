//! A task's operators, wired together under one savepoint.
//!
//! [`Pipeline::run`] changes state and leaves records in flows. Nothing reaches a topic's buffer until
//! [`Pipeline::keep`], and [`Pipeline::undo`] takes the whole batch back.
//!
//! - `stage` has what the pipeline keeps for each operator.
//! - `watermarks` works out the operators' watermarks from the inputs'.
//! - `commit` measures the open commit and hands it over.

mod commit;
pub(super) mod stage;
pub(super) mod watermarks;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use weir_log::Guarantee;
use weir_model::quota::{OverQuota, Reservation};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, HeadersBuf, Record};
use weir_plan::{OperatorKind, Subtopology};
use weir_sandbox::Seed;
use weir_state::Shard;

use self::stage::{Stage, StageKind, StageState, input_flow};
use self::watermarks::operator_watermarks;
use super::batch::late;
use super::batch::outcome::{BatchFailure, FailureOwner};
use super::batch::spec::BatchWatermarks;
use super::counts::Counts;
use super::id::TaskId;
use super::setup::Setup;
use crate::operators::repartition::Origin;
use crate::operators::{
    self, Fatal, FiringMode, Flow, Pass, ShapeBuffers, SharedState, SinkBuffer, WakeReason,
    shape_for_sink,
};

pub struct Pipeline {
    pub setup: Arc<Setup>,
    pub id: TaskId,
    /// One for each operator of the subtopology, in the same order.
    pub stages: Vec<Stage>,
    /// The present batch's records in each stream. The inputs' streams come first, and the task fills them.
    pub flows: Vec<Flow>,
    /// The buffer of each topic that the task writes, for sinks, dead letters and late records alike.
    sinks: IndexMap<String, SinkBuffer>,
    late_topic: Option<String>,
    /// How many lines the operators' guests have logged since the tenant was last charged.
    pub logged_lines: u64,
    /// Charges the tenant for the memory of the records in the flows.
    memory: Reservation,
    meters: Vec<VertexMeter>,
}

/// Counts the records of one of [`Plan::meters`](weir_plan::Plan::meters).
struct VertexMeter {
    vertex: Arc<str>,
    streams: Vec<usize>,
    /// The records in those streams since the last prepared commit.
    records: u64,
}

impl Pipeline {
    /// `shards` has the shard of each operator that has a changelog, by the operator's index.
    pub fn new(setup: Arc<Setup>, id: TaskId, mut shards: HashMap<usize, Shard>) -> Result<Self> {
        let subtopology = setup.subtopology(id);
        let is_transactional = setup.plan.guarantee == Guarantee::ExactlyOnce;
        let new_sink = |topic: &str| {
            let sink = SinkBuffer::new(topic, &setup.topics[topic], id.partition);
            (topic.to_owned(), sink.transactional(is_transactional))
        };
        // A shadow writes nothing, and has no topic of late records.
        let late_topic = setup.plan.late_topic().filter(|topic| setup.topics.contains_key(topic));
        let sinks = subtopology
            .written_topics()
            .into_iter()
            .chain(late_topic.as_deref())
            .map(new_sink)
            .collect();
        let mut stages = Vec::new();
        for index in 0..subtopology.operators.len() {
            stages.push(Stage::new(&setup, id, &stages, shards.remove(&index))?);
        }
        let flows =
            (0..subtopology.stream_count).map(|_| Flow::new(subtopology.has_merge())).collect();
        let memory = Reservation::new(setup.app_context.account.clone());
        let meters = setup
            .plan
            .meters(subtopology)
            .into_iter()
            .map(|(vertex, streams)| VertexMeter { vertex: vertex.into(), streams, records: 0 })
            .collect();
        Ok(Self { setup, id, stages, flows, sinks, late_topic, logged_lines: 0, memory, meters })
    }

    pub fn subtopology(&self) -> &Subtopology {
        self.setup.subtopology(self.id)
    }

    /// Builds every operator again on its present state, as a restore would. The open commit must be empty.
    pub fn rebuild_operators(&mut self) -> Result<()> {
        let mut stages = Vec::new();
        for old in &self.stages {
            stages.push(Stage::with_state(&self.setup, self.id, &stages, old.state.clone())?);
        }
        let old_stages = std::mem::replace(&mut self.stages, stages);
        for (old, new) in old_stages.into_iter().zip(&mut self.stages) {
            // A sender stays, since it knows which watermark it has told the receivers.
            if let StageKind::Repartition(_) = old.kind {
                new.kind = old.kind;
            }
        }
        Ok(())
    }

    /// Gives every guest new instances, with seeds that follow from `seed`. An operator's guests get the same
    /// seeds in any version that has the operator under the same name.
    pub fn restart_guests(&self, seed: Seed) {
        // The operators of one step share its name, so each is also numbered within that name.
        let mut next_numbers = HashMap::<_, u32>::new();
        for (spec, stage) in self.subtopology().operators.iter().zip(&self.stages) {
            let Some(env) = &stage.env else { continue };
            let number = next_numbers.entry(&spec.name).or_default();
            let identity = [&seed[..], &number.to_be_bytes(), spec.name.as_bytes()].concat();
            env.restart(Sha256::digest(identity).into());
            *number += 1;
        }
    }

    /// The state of the operator with this index, if it has a changelog.
    pub fn state(&self, operator: usize) -> Option<SharedState> {
        self.stages[operator].state.as_ref().map(|state| state.shared.clone())
    }

    /// The changelog topic and the state of each operator that has them.
    pub fn stores(&self) -> impl Iterator<Item = (&str, &StageState)> {
        let operators = self.subtopology().operators.iter().zip(&self.stages);
        operators
            .filter_map(|(spec, stage)| Some((spec.changelog.as_deref()?, stage.state.as_ref()?)))
    }

    pub fn sink(&mut self, topic: &str) -> &mut SinkBuffer {
        &mut self.sinks[topic]
    }

    /// Whether some operator's state is of an earlier state version. No input may run until none is.
    pub fn is_migrating(&self) -> bool {
        self.stages.iter().any(Stage::is_migrating)
    }

    /// Migrates some state, as a batch of its own. The pipeline must be migrating.
    pub fn migrate(&mut self, counts: &mut Counts, now: Millis) -> Result<()> {
        let stage = self.stages.iter_mut().find(|stage| stage.is_migrating());
        match stage.context("no operator has state to migrate")?.migrate() {
            Ok(()) => {
                self.keep(&[], counts, now);
            }
            Err(error) => {
                self.undo(error.is::<Fatal>());
                // After any other error, the next call has the operator try again.
                if error.is::<Fatal>() || error.is::<OverQuota>() {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Passes the inputs' flows through every operator. `firing` says which timers the operator with an index
    /// fires. With `is_recording`, a guest that starts and fails in this batch leaves a transcript.
    ///
    /// Whatever the result, the caller must end the batch: keep it, undo it or discard it.
    pub fn run(
        &mut self,
        watermarks: &BatchWatermarks,
        firing: impl Fn(usize) -> FiringMode,
        now: Millis,
        is_recording: bool,
    ) -> Result<(), BatchFailure> {
        let setup = self.setup.clone();
        let subtopology = setup.subtopology(self.id);
        let mut bytes = 0;
        for (index, spec) in subtopology.operators.iter().enumerate() {
            let failed = |cause| BatchFailure { owner: FailureOwner::Operator(index), cause };
            let (upstream, rest) = self.stages.split_at_mut(index);
            let stage = &mut rest[0];
            if let Some(env) = &stage.env {
                env.begin_batch(now, is_recording);
            }

            let rule = &stage.watermark_rule;
            let after_each = watermarks.rows().map(|row| rule.before_holds(row));
            stage.timeline.reset(rule.before_holds(&watermarks.before), after_each);
            for &(holder, hold) in &rule.holders {
                stage.timeline.apply_hold(&upstream[holder].timeline, hold);
            }
            for &other in &spec.upstream {
                for &unit in &upstream[other].units_with_due_timers {
                    stage.timeline.mark_upstream_timers(unit);
                }
            }

            if spec.from.len() > 1 {
                let flows = Vec::from_iter(spec.from.iter().map(|&stream| &self.flows[stream]));
                stage.merged_input.merge(&flows);
            }
            let result = self.with_pass(index, now, |operator, pass| {
                operators::run(operator, pass, firing(index))
            });
            match result {
                Some(result) => {
                    self.stages[index].units_with_due_timers = result.map_err(failed)?
                }
                None => self.merge_or_check(subtopology, index, now)?,
            }
            self.check_late_records(index, now).map_err(failed)?;

            let written =
                self.flows[spec.outputs.clone()].iter().chain([&self.stages[index].merged_input]);
            bytes += written.map(|flow| flow.records.size()).sum::<usize>();
            self.memory.cover(bytes).map_err(|over_quota| failed(over_quota.into()))?;
        }
        Ok(())
    }

    /// Fails if one of an operator's late records is too large for the topic of late records.
    fn check_late_records(&self, index: usize, now: Millis) -> Result<()> {
        let Some(topic) = &self.late_topic else { return Ok(()) };
        for (_, batch) in &self.stages[index].late_records {
            let record = batch.get(0);
            // One header stands in for those that are added when the record is kept.
            let mut headers = HeadersBuf::from(record.headers);
            headers.push(b"", Some(&[0; late::MAX_HEADER_BYTES]));
            let largest = Record { headers: headers.headers(), timestamp: now, ..record };
            self.sinks[topic].check(&largest, now)?;
        }
        Ok(())
    }

    /// Calls `work` with a stage's operator and that operator's part of the batch. Returns `None` for a
    /// merge, a sink or a repartition, which the pipeline runs itself.
    fn with_pass<T>(
        &mut self,
        index: usize,
        now: Millis,
        work: impl FnOnce(&mut dyn operators::Operator, &mut Pass<'_>) -> T,
    ) -> Option<T> {
        let spec = &self.setup.subtopology(self.id).operators[index];
        let stage = &mut self.stages[index];
        let StageKind::Operator(operator) = &mut stage.kind else { return None };
        let (earlier, later) = self.flows.split_at_mut(spec.outputs.start);
        let mut pass = Pass {
            operator: index as u16,
            input: input_flow(spec, &stage.merged_input, earlier),
            seeds: &Vec::from_iter(spec.seeds.iter().map(|&stream| &earlier[stream])),
            timeline: &stage.timeline,
            hold: spec.watermark_hold,
            now,
            outputs: &mut later[..spec.outputs.len()],
            tally: &mut stage.warnings,
            late: &mut stage.late_records,
            emits: 0,
            firings: 0,
        };
        Some(work(&mut **operator, &mut pass))
    }

    /// Runs a merge, or checks the records for a sink or a repartition. A record that its topic would refuse
    /// is a failure of the input or operator that emitted it.
    fn merge_or_check(
        &mut self,
        subtopology: &Subtopology,
        index: usize,
        now: Millis,
    ) -> Result<(), BatchFailure> {
        let spec = &subtopology.operators[index];
        let stage = &self.stages[index];
        let (earlier, later) = self.flows.split_at_mut(spec.outputs.start);
        let input = input_flow(spec, &stage.merged_input, earlier);
        if let StageKind::Merge = stage.kind {
            later[0].merge(&[input]);
            return Ok(());
        }
        let sink = spec.sink().map(|sink| (&sink.feeds, &self.sinks[&sink.topic]));
        for (record, tag) in input.iter() {
            let checked = match (sink, stage.sender()) {
                (Some((feeds, sink)), _) => sink.check_unshaped(feeds, record, tag, now),
                (None, Some(sender)) => sender.check(&record),
                (None, None) => Ok(()),
            };
            if let Err(cause) = checked {
                let stream = *spec.from.get(tag.source as usize).unwrap_or(&spec.from[0]);
                let owner = match subtopology.writer(stream) {
                    Some(operator) => FailureOwner::Operator(operator),
                    None => FailureOwner::Input(stream),
                };
                return Err(BatchFailure { owner, cause });
            }
        }
        Ok(())
    }

    /// Deletes an operator's earliest timer, right after a batch that fired the timer was undone. Returns a
    /// record that stands for the timer. This begins a batch, which the caller must end.
    pub fn abandon_timer(&mut self, index: usize, wake: WakeReason, now: Millis) -> Result<Batch> {
        self.with_pass(index, now, |operator, pass| operator.abandon(wake, pass))
            .context("a merge, a sink or a repartition has no timer to abandon")?
    }

    /// Moves the batch's results into the open commit. Returns the size of the records in all its flows.
    pub fn keep(
        &mut self,
        origins: &[Option<Origin<'_>>],
        counts: &mut Counts,
        now: Millis,
    ) -> usize {
        for (spec, stage) in self.setup.subtopology(self.id).operators.iter().zip(&mut self.stages)
        {
            let input = input_flow(spec, &stage.merged_input, &self.flows);
            if let OperatorKind::Sink(settings) = &spec.kind {
                let sink = &mut self.sinks[&settings.topic];
                let mut buffers = ShapeBuffers::default();
                for (record, tag) in input.iter() {
                    if let Some(record) = shape_for_sink(&settings.feeds, record, tag, &mut buffers)
                    {
                        sink.write(record);
                        if !settings.feeds[tag.source as usize].is_late {
                            counts.written += 1;
                        }
                    }
                }
            } else if let StageKind::Repartition(sender) = &mut stage.kind {
                sender.write(input, &stage.timeline, origins, now);
            } else if spec.guest.is_some() {
                let mut journal = stage.journal.lock();
                self.logged_lines += journal.publish_lines(&spec.name, self.id.partition);
                for (name, update) in journal.take_metrics() {
                    counts.add_metric(format!("{}.{name}", spec.name), update);
                }
            }
            if let Some(topic) = &self.late_topic
                && !stage.late_records.is_empty()
            {
                let sink = &mut self.sinks[topic];
                let mut headers = HeadersBuf::default();
                for (unit, batch) in &stage.late_records {
                    let origin = origins.get(*unit as usize).copied().flatten();
                    sink.write(late::for_late_topic(
                        batch.get(0),
                        &spec.name,
                        origin,
                        now,
                        &mut headers,
                    ));
                }
            }
            counts.add_warnings(&spec.name, std::mem::take(&mut stage.warnings));
        }
        for meter in &mut self.meters {
            for &stream in &meter.streams {
                meter.records += self.flows[stream].len() as u64;
            }
        }
        let bytes = self.flows.iter().map(|flow| flow.records.size()).sum();
        self.end_batch(true);
        bytes
    }

    /// Takes back the batch. What its guests logged is shown only with `show_logs`, which is for a batch that
    /// will not be run again.
    pub fn undo(&mut self, show_logs: bool) {
        if show_logs {
            for (spec, stage) in self.setup.subtopology(self.id).operators.iter().zip(&self.stages)
            {
                self.logged_lines +=
                    stage.journal.lock().publish_lines(&spec.name, self.id.partition);
            }
        }
        self.discard(false);
    }

    /// Ends the batch with nothing sent and nothing logged.
    pub fn discard(&mut self, keeps_state: bool) {
        for stage in &self.stages {
            stage.journal.lock().discard();
        }
        self.end_batch(keeps_state);
    }

    /// Keeps or undoes the batch's writes to state, and empties the flows.
    pub fn end_batch(&mut self, keeps_state: bool) {
        for stage in &mut self.stages {
            stage.end_batch(keeps_state);
        }
        for flow in &mut self.flows {
            flow.clear();
        }
        self.memory.clear();
    }

    /// Each operator's watermark, given each input's.
    pub fn watermarks(&self, inputs: &[Millis]) -> Vec<Millis> {
        operator_watermarks(self.stages.iter().map(|stage| &stage.watermark_rule), inputs)
    }

    /// Asserts that no operator's watermark is lower than at the last call.
    pub fn debug_assert_watermarks_rise(&mut self, watermarks: &[Millis]) {
        if cfg!(debug_assertions) {
            for (stage, &watermark) in self.stages.iter_mut().zip(watermarks) {
                let earlier = std::mem::replace(&mut stage.checked_watermark, watermark);
                debug_assert!(
                    watermark >= earlier,
                    "an operator's watermark fell from {earlier} to {watermark}"
                );
            }
        }
    }

    /// The index of each operator that has timers of a kind, in order, with the time of its earliest. The
    /// times are also noted in the stages.
    pub fn next_timers(&mut self, wake: WakeReason) -> Result<Vec<(usize, Millis)>> {
        let mut timers = Vec::new();
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let time = match stage.operator() {
                Some(operator) => operator.next_timer(wake)?,
                None => None,
            };
            if let Some(time) = time {
                timers.push((index, time));
            }
            match wake {
                WakeReason::EventTime => stage.next_event_timer = time,
                WakeReason::ProcessingTime => stage.next_processing_timer = time,
                WakeReason::Commit => {}
            }
        }
        Ok(timers)
    }

    /// Brings the times of the stages' earliest timers up to date, for the task's progress. An error is
    /// ignored, since it comes again when the task next runs.
    pub fn refresh_next_timers(&mut self) {
        if self.next_timers(WakeReason::EventTime).is_ok() {
            let _ = self.next_timers(WakeReason::ProcessingTime);
        }
    }

    /// Counts a source's record that failed. It has been read, although no batch that was kept has it.
    pub fn count_failed_record(&mut self, input: usize) {
        if self.subtopology().inputs[input].source().is_some()
            && let Some(meter) = self.meters.iter_mut().find(|meter| meter.streams == [input])
        {
            meter.records += 1;
        }
    }

    /// Removes some expired state, given each operator's watermark. Returns whether there was any.
    pub fn sweep(&mut self, watermarks: &[Millis]) -> Result<bool> {
        let mut has_swept = false;
        for (stage, &watermark) in self.stages.iter_mut().zip(watermarks) {
            if let (StageKind::Operator(operator), Some(state)) = (&mut stage.kind, &stage.state) {
                has_swept |= operator.sweep(watermark)?;
                state.shared.lock().end_batch(true);
            }
        }
        Ok(has_swept)
    }
}
