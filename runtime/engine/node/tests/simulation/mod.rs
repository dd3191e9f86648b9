//! The real driver, committer, keeper, tasks and stores of three nodes, on one thread, with a
//! virtual clock and a model of Kafka. A seed decides every interleaving, every fault and
//! when each node takes up a later version.
//!
//! Whatever happens, the committed output must be that of a run with no fault, and every disk must
//! hold a committed prefix of its changelogs.

mod broker;
mod clients;
mod group;
mod machine;
mod story;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use weir_log::TopicPartition;
use weir_model::record::{Batch, Record};
use weir_plan::{AppVersion, DEFAULT_TENANT};

use self::group::PARTITIONS;
use self::story::{Input, play};
use self::world::{Mood, Versions, World};
use super::rig::{Rig, show};

const MANIFEST: &str = r#"
    idle = "1h"
    source.a = { topic = "a", key = "user" }
    source.b.topic = "b"
    source.b.key = "user"
    source.scripts = { topic = "scripts", format = "bytes" }
    step.guest = { from = "scripts", process = "probe", stores = ["s"] }
    step.counts = { from = "a", window = { tumbling = "1s" }, aggregate = { n = "count(*)" }, emit = "final" }
    step.pairs = { from = "a", join = { with = "b", type = "outer", within = "300ms" }, select = { a = "a.id", b = "b.id" } }
    sink.windows = { from = "counts", topic = "windows" }
    sink.joined = { from = "pairs", topic = "joined" }
    sink.reports = { from = "guest", topic = "reports" }
"#;

const SOURCES: [&str; 3] = ["a", "b", "scripts"];
const SINKS: [&str; 3] = ["windows", "joined", "reports"];

/// How often each record is in the sinks.
type Written = BTreeMap<String, usize>;

/// What each version adds. None changes the output. A source that decodes otherwise is opened anew.
const CHANGES: [&str; 4] = [
    "",
    "step.seen = { from = 'scripts', aggregate = { n = 'count(*)' } }",
    "source.b.max-future = '10000d'",
    "limits.time = '2s'",
];

struct Simulator {
    versions: Versions,
    expected: Written,
    /// Every kind of fault that has happened.
    faults: BTreeSet<String>,
}

impl Simulator {
    fn new() -> Self {
        let mut rig = Rig::new();
        let version = |number: usize| {
            let mut application =
                rig.application(&format!("{MANIFEST}{}", CHANGES[..number].join("\n")));
            application.manifest.rename("app").unwrap();
            application.manifest.app_version = AppVersion::new(DEFAULT_TENANT, number as u32, 0);
            application.plan.app_version = application.manifest.app_version.clone();
            Arc::new(application)
        };
        let versions = Versions::from_iter((1..=CHANGES.len()).map(version));
        let world = World::new(versions.clone(), 0, Mood::Calm);
        let expected = outcome(&world).unwrap();
        for sink in SINKS {
            assert!(expected.keys().filter(|row| row.starts_with(sink)).count() > 20, "{sink}");
        }
        Self { versions, expected, faults: BTreeSet::new() }
    }

    /// Returns the story of the run. An error has it too.
    fn run(&mut self, seed: u64, mood: Mood) -> Result<String> {
        let world = World::new(self.versions.clone(), seed, mood);
        let checked = outcome(&world).and_then(|written| self.compare(&written));
        let mut story = String::new();
        for (time, who, what) in world.story.lock().drain(..) {
            story += &format!("\n{time:>6} ms  {who}: {what}");
            self.faults.insert(what);
        }
        checked
            .map_err(|error| anyhow!("WEIR_SEEDS={seed} fails: {error:#}{story}"))
            .map(|()| story)
    }

    fn compare(&self, written: &Written) -> Result<()> {
        let rows = BTreeSet::from_iter(self.expected.keys().chain(written.keys()));
        let differences = rows.into_iter().filter_map(|row| {
            let [found, expected] = [written, &self.expected].map(|it| it.get(row).unwrap_or(&0));
            (found != expected)
                .then(|| format!("{row} was committed {found} times, and not {expected}"))
        });
        let differences = Vec::from_iter(differences.take(10)).join("\n");
        ensure!(differences.is_empty(), differences);
        Ok(())
    }
}

fn outcome(world: &Arc<World>) -> Result<Written> {
    world.broker.lock().topics.extend(SOURCES.map(|topic| (topic.to_owned(), PARTITIONS)));
    catch_unwind(AssertUnwindSafe(|| play(world, input())))
        .map_err(|_| anyhow!("it panicked"))??;
    let mut written = Written::new();
    for at in SINKS.iter().flat_map(|sink| (0..PARTITIONS).map(|at| TopicPartition::new(sink, at)))
    {
        for (_, record) in world.broker.lock().history(&at) {
            *written.entry(format!("{} {}", at.topic, show(record))).or_default() += 1;
        }
    }
    Ok(written)
}

/// Sixty records for each source, and then one for each partition that closes every window.
fn input() -> Input {
    let mut input = Input::new();
    for id in 0..60 + PARTITIONS {
        for (number, topic) in (0..).zip(SOURCES) {
            let user = format!("u{}", (id * id + id / 3 + number) % 7);
            let timestamp = if id < 60 { 100 * i64::from(id) } else { 1_000_000 };
            let script = json!([{"add": ["s", user]}, {"timer": timestamp + 700}]);
            let value = json!({"id": id, "user": user, "guest": script}).to_string();
            let (key, value) = (Some(user.as_bytes()), Some(value.as_bytes()));
            let record = Record { key, value, timestamp, ..Record::default() };
            input.push_back((
                TopicPartition::new(topic, id % PARTITIONS),
                Batch::from_iter([record]),
            ));
        }
    }
    input
}

/// `WEIR_SEEDS` is one seed, or a range such as `0..5000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("WEIR_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("WEIR_SEEDS is not a seed or a range");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn no_fault_changes_what_is_committed() {
    let mut simulator = Simulator::new();
    for seed in chosen_seeds().unwrap_or(0..300) {
        simulator.run(seed, Mood::Stormy).unwrap_or_else(|error| panic!("{error}"));
    }
    if chosen_seeds().is_none() {
        for fault in [
            "reloads",
            "its offsets expire",
            "slow to send a large commit",
            "cut off, with a commit unanswered",
        ] {
            assert!(simulator.faults.contains(fault), "{fault} never happened");
        }
        let mishaps = ["killed", "frozen", "Retriable error", "Abortable error", "Fatal error"];
        for (mishap, side) in mishaps.iter().flat_map(|it| [(it, "before"), (it, "after")]) {
            for call in ["outputs", "changes", "offsets", "commit"] {
                let fault = format!("{mishap} {side} {call}");
                assert!(simulator.faults.contains(&fault), "no node was ever {fault}");
            }
        }
    }
}

#[test]
fn a_seed_tells_one_story() {
    let mut simulator = Simulator::new();
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| simulator.run(seed, Mood::Stormy).unwrap());
        assert!(!first.is_empty() && first == second, "{first}\n\n{second}");
    }
}

/// Runs seeds with a planted bug until one fails, which must be in one of these ways.
#[track_caller]
fn assert_found(bug: Mood, symptoms: &[&str]) {
    let mut simulator = Simulator::new();
    let error =
        (0..300).find_map(|seed| simulator.run(seed, bug).err()).expect("no seed found the bug");
    let failure = error.to_string();
    assert!(symptoms.iter().any(|symptom| failure.contains(symptom)), "{failure}");
}

#[test]
fn a_missing_fence_is_found() {
    // A stale commit may also put an offset back, to before what has been purged.
    assert_found(Mood::Lawless, &["was committed", "a disk differs", "but the log runs from"]);
}

#[test]
fn ignoring_the_loss_of_membership_is_found() {
    assert_found(Mood::IgnoringLoss, &["from before it lost its place", "was committed"]);
}

#[test]
fn restoring_under_an_abandoned_commit_is_found() {
    assert_found(Mood::RestoringTooSoon, &["was committed", "a disk differs"]);
}

#[test]
fn a_commit_that_can_never_fit_its_timeout_is_found() {
    assert_found(Mood::FixedTimeout, &["has stalled"]);
}
