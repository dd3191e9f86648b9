//! Runs an application of the probe guest on one thread, on one partition, with a still wall clock.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;

use crate::log::*;
use crate::record::{Batch, Record};
use crate::sandbox::{Compiler, Component, Limits, Sandbox};
use crate::state::{Checkpoint, Durability, StateDb};
use crate::task::{Ending, Setup, Step, Task, restore};
use crate::topology::{Layout, Manifest, Plan};

const NOW: i64 = 1_000_000;

pub struct Rig {
    log: EmbeddedLog,
    state: StateDb,
    probe: Arc<Component>,
    runs: usize,
    _folder: TempDir,
}

/// A record for a source: its topic, key, timestamp and value.
pub type Input = (&'static str, String, i64, String);

#[derive(Clone, Copy, Debug)]
pub struct Cuts {
    pub batch_size: usize,
    /// Commit, drop the tasks and restore them after this many steps.
    pub restart_every: Option<usize>,
}

impl Rig {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let sandbox =
            Sandbox::new(Compiler { program: None, cache: folder.path().join("cache") }).unwrap();
        let probe = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests/probe/probe.wasm");
        Self {
            log: EmbeddedLog::open(&folder.path().join("log"), Durability::Flushed).unwrap(),
            state: StateDb::open(&folder.path().join("state")).unwrap(),
            probe: Arc::new(
                sandbox.load(&probe, Limits::default()).expect("`make build` builds the probe"),
            ),
            runs: 0,
            _folder: folder,
        }
    }

    /// Runs to the end of time, and returns what each of the user's topics got, as text.
    pub fn run(
        &mut self,
        manifest: &str,
        inputs: &[Input],
        cuts: Cuts,
    ) -> HashMap<String, Vec<String>> {
        let setup = Arc::new(self.set_up(manifest, inputs, cuts.batch_size));
        let signal = Arc::new(Signal::default());
        let member = Member {
            group: setup.plan.group.clone(),
            node: String::new(),
            anchor: String::new(),
            guarantee: Guarantee::ExactlyOnce,
            max_message_bytes: 0,
        };
        let (mut consumer, mut producer) = self.log.join(&member, signal.clone()).unwrap();
        let mut written: HashMap<_, Vec<_>> = HashMap::new();
        let (ids, mut tasks) = (Vec::from_iter(setup.tasks()), Vec::new());
        loop {
            if tasks.is_empty() || cuts.restart_every.is_some() {
                tasks = restore(&setup, &self.log, &self.state, &ids, &signal, &|| false).unwrap();
                let starts =
                    tasks.iter().flat_map(Task::inputs).map(|(at, offset, _)| (at, offset));
                consumer.assign(&Vec::from_iter(starts)).unwrap();
            }
            feed(&tasks, &mut *consumer);
            let mut is_done = true;
            for task in &mut tasks {
                let mut steps = 0..cuts.restart_every.unwrap_or(usize::MAX);
                is_done &= steps.any(|_| task.step(NOW).unwrap() != Step::Worked)
                    && !task.has_changed(NOW);
                if task.has_changed(NOW) {
                    for Output { to, records } in commit(task, &setup, &mut *producer) {
                        written
                            .entry(to.topic.to_string())
                            .or_default()
                            .extend(records.iter().map(show));
                    }
                }
            }
            if is_done {
                return written;
            }
        }
    }

    /// Each run has a name, and so state and sources, of its own.
    fn set_up(&mut self, manifest: &str, inputs: &[Input], batch_size: usize) -> Setup {
        self.runs += 1;
        let own = |topic: &str| format!("{topic}{}", self.runs);
        let text = format!(
            "name = '{}'\ncomponent = 'probe'\n{}",
            own("app"),
            manifest.replace('#', &own(""))
        );
        let plan =
            Plan::new(&Manifest::parse("app.toml", &text).unwrap(), |_| self.probe.functions())
                .unwrap();
        let mut topics = HashMap::new();
        for subtopology in &plan.subtopologies {
            let read = subtopology.inputs.iter().map(|input| input.topic.as_str());
            let plain =
                read.chain(subtopology.written_topics().into_iter().map(|(topic, _)| topic));
            let changelogs = subtopology.nodes.iter().filter_map(|node| node.changelog.as_deref());
            let all = plain
                .map(|topic| (topic, Purpose::Records))
                .chain(changelogs.map(|topic| (topic, Purpose::Changelog)));
            for (topic, purpose) in all {
                self.log.create(topic, 1, purpose).unwrap();
                topics.insert(topic.to_owned(), self.log.describe(topic).unwrap().unwrap());
            }
        }
        let outputs = inputs.iter().map(|(topic, key, timestamp, value)| {
            let (key, value) = (Some(key.as_bytes()), Some(value.as_bytes()));
            let records = Batch::from_iter([Record {
                key,
                value,
                timestamp: *timestamp,
                ..Record::default()
            }]);
            Output { to: TopicPartition::new(&own(topic), 0), records }
        });
        self.log
            .writer(0)
            .unwrap()
            .commit(&Commit { outputs: outputs.collect(), ..Commit::default() })
            .unwrap();
        let sources = plan.sources().map(|(topic, _)| TopicPartition::new(topic, 0));
        let offsets =
            sources.map(|at| (at.clone(), self.log.watermarks(&at).unwrap().end)).collect();
        Setup {
            layout: Layout::new(&plan, |_| 1).unwrap(),
            plan,
            components: [("probe".to_owned(), self.probe.clone())].into(),
            topics,
            ending: Some(Ending { offsets, for_good: true }),
            batch_size,
            throttle: None,
            locate: None,
        }
    }
}

fn feed(tasks: &[Task], consumer: &mut dyn Consumer) {
    let inputs = tasks.iter().flat_map(Task::inputs);
    let inboxes: HashMap<_, _> = inputs.map(|(partition, _, inbox)| (partition, inbox)).collect();
    let polls = std::iter::repeat_with(|| consumer.poll().unwrap());
    for event in polls.take_while(|events| !events.is_empty()).flatten() {
        if let Event::Fetched(partition, fetched) = event {
            inboxes[&partition].push(fetched);
        }
    }
}

/// Returns what went to the user's topics.
fn commit(task: &mut Task, setup: &Setup, producer: &mut dyn Producer) -> Vec<Output> {
    let frozen = task.freeze(NOW);
    let (changes, shards): (Vec<_>, Vec<_>) = frozen.changes.into_iter().unzip();
    let mut commit =
        Commit { outputs: frozen.outputs, changes, offsets: frozen.offsets, fence: None };
    let ends = producer.commit(&commit).unwrap();
    for ((changes, shard), end) in commit.changes.iter().zip(shards).zip(ends) {
        let topic_id = setup.topics[&*changes.to.topic].id.clone();
        shard
            .apply(&changes.records, Checkpoint { topic_id, offset: end.unwrap(), current_at: NOW })
            .unwrap();
    }
    commit.outputs.retain(|output| !output.to.topic.starts_with(INTERNAL_PREFIX));
    commit.outputs
}

fn show(record: Record<'_>) -> String {
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"null")).into_owned();
    let is_stable =
        |name: &[u8]| [&b"weir-step"[..], b"weir-timestamp", b"weir-timer"].contains(&name);
    let headers =
        record.headers.iter().filter(|(name, _)| is_stable(name)).map(|(_, value)| text(value));
    format!(
        "{} @{} {} {:?}",
        text(record.key),
        record.timestamp,
        text(record.value),
        Vec::from_iter(headers)
    )
}
