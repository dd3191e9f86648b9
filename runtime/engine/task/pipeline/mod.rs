//! A task's nodes, wired together under one savepoint.
//!
//! [`Pipeline::run`] changes state and leaves records in flows; nothing reaches a topic's buffer
//! until [`Pipeline::keep`], and [`Pipeline::undo`] takes it all back.

pub(crate) mod commit;
pub(crate) mod stage;
pub(crate) mod watermarks;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use weir_log::Guarantee;
use weir_model::quota::{OverQuota, Reservation};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, HeadersBuf, Record};
use weir_plan::{OperatorKind, Subtopology};
use weir_sandbox::Seed;
use weir_state::Shard;

use self::stage::{Stage, Work, input};
use self::watermarks::operator_watermarks;
use super::batch::failure::Owner;
use super::batch::late;
use super::frozen::Counts;
use super::setup::{Setup, TaskId};
use crate::operators::repartition::Origin;
use crate::operators::{self, Fatal, Firing, Flow, Pass, SharedState, Sink, Wake, shape_for_sink};

pub struct Pipeline {
    pub setup: Arc<Setup>,
    pub id: TaskId,
    pub stages: Vec<Stage>,
    /// By stream. The first are the inputs', which the task fills.
    pub flows: Vec<Flow>,
    /// By topic, for sinks, dead letters and late records alike.
    sinks: IndexMap<String, Sink>,
    late_topic: Option<String>,
    /// How many lines its guests have logged since this was last taken.
    pub lines: u64,
    /// For what is in the flows.
    memory: Reservation,
    /// As [`Plan::meters`](weir_plan::Plan::meters), each with its count since the last freeze.
    meters: Vec<(Arc<str>, Vec<usize>, u64)>,
}

/// How the inputs' clocks move in a batch.
#[derive(Clone)]
pub struct Ticks {
    /// Each input's clock before the first unit.
    pub before: Vec<Millis>,
    /// Each input's clock after each unit, a row for each unit.
    pub rows: Vec<Millis>,
}

impl Pipeline {
    /// `shards` has one for each node with a changelog, by the node's number.
    pub fn new(setup: Arc<Setup>, id: TaskId, mut shards: HashMap<usize, Shard>) -> Result<Self> {
        let subtopology = setup.subtopology(id);
        let is_transactional = setup.plan.guarantee == Guarantee::ExactlyOnce;
        let sink = |topic: &str| {
            let sink = Sink::new(topic, &setup.topics[topic], id.partition);
            (topic.to_owned(), sink.transactional(is_transactional))
        };
        // A shadow writes nothing, and has no such topic.
        let late_topic = setup.plan.late_topic().filter(|topic| setup.topics.contains_key(topic));
        let sinks = subtopology
            .written_topics()
            .into_iter()
            .chain(late_topic.as_deref())
            .map(sink)
            .collect();
        let mut stages = Vec::new();
        for index in 0..subtopology.operators.len() {
            stages.push(Stage::new(&setup, id, &stages, shards.remove(&index))?);
        }
        let flows = (0..subtopology.streams).map(|_| Flow::new(subtopology.merges())).collect();
        let memory = Reservation::new(setup.app_context.account.clone());
        let meters = setup
            .plan
            .meters(subtopology)
            .into_iter()
            .map(|(id, streams)| (id.into(), streams, 0))
            .collect();
        Ok(Self { setup, id, stages, flows, sinks, late_topic, lines: 0, memory, meters })
    }

    /// Starts every operator afresh, as a restore would. Nothing may be uncommitted.
    pub fn renew(&mut self) -> Result<()> {
        let mut stages = Vec::new();
        for old in &self.stages {
            stages.push(Stage::around(&self.setup, self.id, &stages, old.state.clone())?);
        }
        for (old, new) in
            std::mem::replace(&mut self.stages, stages).into_iter().zip(&mut self.stages)
        {
            if let Work::Repartition(_) = old.work {
                new.work = old.work;
            }
        }
        Ok(())
    }

    /// A node's guests get the same seeds in any version that has it under the same name.
    pub fn restart_guests(&self, seed: Seed) {
        let (operators, mut namesakes) =
            (&self.setup.subtopology(self.id).operators, HashMap::<_, u32>::new());
        for (operator, env) in operators
            .iter()
            .zip(&self.stages)
            .filter_map(|(operator, it)| Some((operator, it.env.as_ref()?)))
        {
            let count =
                namesakes.entry(&operator.name).and_modify(|count| *count += 1).or_default();
            env.restart(
                Sha256::digest(
                    [&seed[..], &count.to_be_bytes(), operator.name.as_bytes()].concat(),
                )
                .into(),
            );
        }
    }

    pub fn state(&self, operator: usize) -> Option<SharedState> {
        self.stages[operator].state.as_ref().map(|(state, _)| state.clone())
    }

    pub fn shards(&self) -> impl Iterator<Item = (String, Shard)> {
        let operators = self.setup.subtopology(self.id).operators.iter().zip(&self.stages);
        operators.filter_map(|(operator, stage)| {
            Some((operator.changelog.clone()?, stage.state.as_ref()?.1.clone()))
        })
    }

    pub fn sink(&mut self, topic: &str) -> &mut Sink {
        &mut self.sinks[topic]
    }

    pub fn is_migrating(&self) -> bool {
        self.stages.iter().any(Stage::is_migrating)
    }

    /// Migrates some state, as a batch of its own.
    pub fn migrate(&mut self, counts: &mut Counts, now: Millis) -> Result<()> {
        let stage = self.stages.iter_mut().find(|stage| stage.is_migrating());
        match stage.and_then(Stage::operator).map_or(Ok(()), |operator| operator.migrate()) {
            Ok(()) => drop(self.keep(&[], counts, now)),
            Err(error) => {
                self.undo(error.is::<Fatal>());
                ensure!(!error.is::<Fatal>() && !error.is::<OverQuota>(), error);
            }
        }
        Ok(())
    }

    /// Passes the inputs' flows through every node. `firing` says what each node's timers do. If it
    /// `is_witnessed`, a guest that starts and fails in it leaves a transcript.
    pub fn run(
        &mut self,
        ticks: &Ticks,
        firing: impl Fn(usize) -> Firing,
        now: Millis,
        is_witnessed: bool,
    ) -> Result<(), (Owner, Error)> {
        let (setup, mut bytes) = (self.setup.clone(), 0);
        let subtopology = setup.subtopology(self.id);
        for (index, operator) in subtopology.operators.iter().enumerate() {
            let (upstream, [stage, ..]) = self.stages.split_at_mut(index) else { break };
            stage.env.iter().for_each(|env| env.begin_batch(now, is_witnessed));
            let after_each =
                ticks.rows.chunks_exact(ticks.before.len()).map(|row| stage.rule.watermark(row));
            stage.timeline.reset(stage.rule.watermark(&ticks.before), after_each);
            for &(holder, hold) in &stage.rule.holders {
                stage.timeline.restrain(&upstream[holder].timeline, hold);
            }
            for &unit in operator.upstream.iter().flat_map(|&other| &upstream[other].held) {
                stage.timeline.hold(unit);
            }
            if operator.from.len() > 1 {
                stage.merged.merge(&Vec::from_iter(
                    operator.from.iter().map(|&stream| &self.flows[stream]),
                ));
            }
            let held = self.with_pass(index, now, |operator, pass| {
                operators::run(operator, pass, firing(index))
            });
            match held {
                Some(held) => {
                    self.stages[index].held =
                        held.map_err(|cause| (Owner::Operator(index), cause))?
                }
                None => self.pass_on(subtopology, index, now)?,
            }
            self.check_late(index, now).map_err(|cause| (Owner::Operator(index), cause))?;
            let written =
                self.flows[operator.outputs.clone()].iter().chain([&self.stages[index].merged]);
            bytes += written.map(|flow| flow.records.size()).sum::<usize>();
            self.memory.cover(bytes).map_err(|over| (Owner::Operator(index), over.into()))?;
        }
        Ok(())
    }

    /// Refuses a late record that is too large to be kept.
    fn check_late(&self, index: usize, now: Millis) -> Result<()> {
        let Some(topic) = &self.late_topic else { return Ok(()) };
        self.stages[index].late.iter().try_for_each(|(_, record)| {
            let mut headers = HeadersBuf::from(record.get(0).headers);
            headers.push(b"", Some(&[0; late::HEADER_BYTES]));
            self.sinks[topic]
                .check(&Record { headers: headers.headers(), timestamp: now, ..record.get(0) }, now)
        })
    }

    /// Lets a node's operator work, if it has one.
    fn with_pass<T>(
        &mut self,
        index: usize,
        now: Millis,
        work: impl FnOnce(&mut dyn operators::Operator, &mut Pass<'_>) -> T,
    ) -> Option<T> {
        let spec = &self.setup.subtopology(self.id).operators[index];
        let Stage { work: Work::Operator(operator), merged, timeline, tally, late, .. } =
            &mut self.stages[index]
        else {
            return None;
        };
        let (earlier, later) = self.flows.split_at_mut(spec.outputs.start);
        let mut pass = Pass {
            operator: index as u16,
            input: input(spec, merged, earlier),
            seeds: &Vec::from_iter(spec.seeds.iter().map(|&stream| &earlier[stream])),
            timeline,
            hold: spec.hold,
            now,
            outputs: &mut later[..spec.outputs.len()],
            tally,
            late,
            emits: 0,
            firings: 0,
        };
        Some(work(&mut **operator, &mut pass))
    }

    /// Runs a node with no operator. A record that its topic would refuse is a failure of whatever
    /// emitted it.
    fn pass_on(
        &mut self,
        subtopology: &Subtopology,
        index: usize,
        now: Millis,
    ) -> Result<(), (Owner, Error)> {
        let (operator, stage) = (&subtopology.operators[index], &self.stages[index]);
        let (earlier, later) = self.flows.split_at_mut(operator.outputs.start);
        let input = input(operator, &stage.merged, earlier);
        if let Work::Merge = stage.work {
            later[0].merge(&[input]);
            return Ok(());
        }
        let sink = operator.sink().map(|sink| (&sink.feeds, &self.sinks[&sink.topic]));
        input.iter().try_for_each(|(record, tag)| {
            let checked = match (sink, stage.sender()) {
                (Some((feeds, sink)), _) => sink.check_unshaped(feeds, record, tag, now),
                (None, sender) => sender.map_or(Ok(()), |sender| sender.check(&record)),
            };
            checked.map_err(|cause| {
                let stream = *operator.from.get(tag.source as usize).unwrap_or(&operator.from[0]);
                (subtopology.writer(stream).map_or(Owner::Input(stream), Owner::Operator), cause)
            })
        })
    }

    /// Does away with a node's earliest timer, right after a batch that fired it was undone. Returns
    /// a record that stands for it. The batch that this begins must be ended.
    pub fn abandon(&mut self, operator: usize, wake: Wake, now: Millis) -> Result<Batch> {
        self.with_pass(operator, now, |operator, pass| operator.abandon(wake, pass))
            .unwrap_or_else(|| Ok(Batch::default()))
    }

    /// Moves the batch's results into the open commit. Returns how many bytes flowed.
    pub fn keep(
        &mut self,
        origins: &[Option<Origin<'_>>],
        counts: &mut Counts,
        now: Millis,
    ) -> usize {
        for (operator, stage) in
            self.setup.subtopology(self.id).operators.iter().zip(&mut self.stages)
        {
            let input = input(operator, &stage.merged, &self.flows);
            if let OperatorKind::Sink(settings) = &operator.kind {
                let (sink, mut key) = (&mut self.sinks[&settings.topic], Vec::new());
                for (record, tag) in input.iter() {
                    if let Some(record) = shape_for_sink(&settings.feeds, record, tag, &mut key) {
                        sink.write(record);
                        counts.written += u64::from(!settings.feeds[tag.source as usize].is_late);
                    }
                }
            } else if let Work::Repartition(sender) = &mut stage.work {
                sender.write(input, &stage.timeline, origins, now);
            } else if operator.guest.is_some() {
                let mut journal = stage.journal.lock();
                self.lines += journal.publish_lines(&operator.name, self.id.partition);
                journal.take_metrics().for_each(|(name, update)| {
                    counts.measure(format!("{}.{name}", operator.name), update)
                });
            }
            if let Some(topic) = self.late_topic.as_ref().filter(|_| !stage.late.is_empty()) {
                let (sink, mut headers) = (&mut self.sinks[topic], HeadersBuf::default());
                for (unit, record) in &stage.late {
                    let origin = origins.get(*unit as usize).copied().flatten();
                    sink.write(late::to_keep(
                        record.get(0),
                        (&operator.name, origin),
                        now,
                        &mut headers,
                    ));
                }
            }
            counts.warn(&operator.name, std::mem::take(&mut stage.tally));
        }
        for (_, streams, count) in &mut self.meters {
            *count += streams.iter().map(|&stream| self.flows[stream].len() as u64).sum::<u64>();
        }
        let bytes = self.flows.iter().map(|flow| flow.records.size()).sum();
        self.end_batch(true);
        bytes
    }

    /// Takes back the batch. What guests logged is shown only if it will not be run again.
    pub fn undo(&mut self, show_logs: bool) {
        let operators = self.setup.subtopology(self.id).operators.iter().zip(&self.stages);
        for (operator, stage) in operators.filter(|_| show_logs) {
            self.lines += stage.journal.lock().publish_lines(&operator.name, self.id.partition);
        }
        self.discard(false);
    }

    /// Ends the batch with nothing sent and nothing logged.
    pub fn discard(&mut self, keeps_state: bool) {
        self.stages.iter().for_each(|stage| stage.journal.lock().discard());
        self.end_batch(keeps_state);
    }

    pub fn end_batch(&mut self, kept: bool) {
        self.stages.iter_mut().for_each(|stage| stage.end_batch(kept));
        self.flows.iter_mut().for_each(Flow::clear);
        self.memory.clear();
    }

    /// Each node's clock, given each input's.
    pub fn watermarks(&self, inputs: &[Millis]) -> Vec<Millis> {
        operator_watermarks(self.stages.iter().map(|stage| &stage.rule), inputs)
    }

    /// Each node that has timers of a kind, in order, with the time of its earliest.
    pub fn timers(&mut self, wake: Wake) -> Result<Vec<(usize, Millis)>> {
        let mut earliest = Vec::new();
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let time = stage.operator().map_or(Ok(None), |operator| operator.next_timer(wake))?;
            earliest.extend(time.map(|time| (index, time)));
            match wake {
                Wake::EventTime => stage.first_timer = time,
                Wake::ProcessingTime => stage.first_alarm = time,
                Wake::Commit => {}
            }
        }
        Ok(earliest)
    }

    /// Brings each stage's earliest timers up to date, for the task's standing. An error comes again
    /// at the task's next step.
    pub fn note_first_timers(&mut self) {
        let _ = self.timers(Wake::EventTime).and_then(|_| self.timers(Wake::ProcessingTime));
    }

    /// Counts a source's record that failed. It has been read, although no batch that was kept has it.
    pub fn count_failed(&mut self, input: usize) {
        if self.setup.subtopology(self.id).inputs[input].source().is_some()
            && let Some((.., count)) = self.meters.iter_mut().find(|meter| meter.1 == [input])
        {
            *count += 1;
        }
    }

    /// Removes some expired state, given each node's clock. Returns whether there was any.
    pub fn sweep(&mut self, watermarks: &[Millis]) -> Result<bool> {
        let mut worked = false;
        for (stage, &watermark) in self.stages.iter_mut().zip(watermarks) {
            if let (Work::Operator(operator), Some((state, _))) = (&mut stage.work, &stage.state) {
                worked |= operator.sweep(watermark)?;
                state.lock().store.keep();
            }
        }
        Ok(worked)
    }
}
