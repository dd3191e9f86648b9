//! The simulator. It runs the real driver, committer, state updater, tasks and stores of three nodes on one
//! thread, with a virtual wall clock and a model of Kafka. A seed decides every interleaving, every fault,
//! and when each node reloads to a later version.
//!
//! Whatever happens, the committed output must be that of a run with no fault, and every disk must
//! hold a committed prefix of its changelogs.
//!
//! | File | What it does |
//! |---|---|
//! | `mod.rs` | The application, its input, and the tests |
//! | `scenario.rs` | One run from start to end, with the faults that come between turns |
//! | `cluster.rs` | Time, the choice of the next thread, and the faults that come around calls |
//! | `machine.rs` | One node's process, with its threads and its disk |
//! | `clients.rs` | The `Log`, consumer and producer through which a process calls the broker |
//! | `broker.rs` | The model of topics and transactions |
//! | `group.rs` | The model of a consumer group |

mod broker;
mod clients;
mod cluster;
mod group;
mod machine;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use weir_log::TopicPartition;
use weir_model::record::{Batch, Record};
use weir_plan::{AppVersion, DEFAULT_TENANT};

use self::cluster::{Cluster, InputRecords, Mode, TraceEvent, Versions};
use self::group::PARTITIONS;
use self::scenario::run_scenario;
use super::rig::{Rig, show_record};

const MANIFEST: &str = r#"
    idle = "1h"
    source.a = { topic = "a", key = "user" }
    source.b.topic = "b"
    source.b.key = "user"
    source.scripts = { topic = "scripts", format = "bytes" }
    step.guest = { from = "scripts", process = "probe", stores = ["s"] }
    step.counts = { from = "a", window = { tumbling = "1s" }, aggregate = { n = "count(*)" }, emit = "final" }
    step.pairs = { from = "a", join = { with = "b", type = "outer", within = "300ms" }, select = { a = "a.id", b = "b.id" } }
    step.totals = { from = "a", group-by = "id % 3", aggregate = { n = "count(*)", sum = "sum(id)" }, emit = "per-commit" }
    sink.totals = { from = "totals", topic = "totals" }
    sink.windows = { from = "counts", topic = "windows" }
    sink.joined = { from = "pairs", topic = "joined" }
    sink.reports = { from = "guest", topic = "reports" }
"#;

const SOURCES: [&str; 3] = ["a", "b", "scripts"];
const SINKS: [&str; 3] = ["windows", "joined", "reports"];

/// A sink whose updates depend on where the commits fall. Only each key's last one is compared.
const TABLE_SINK: &str = "totals";

/// How many times each record, as text, is in the sinks' topics.
type RecordCounts = BTreeMap<String, usize>;

/// What each version adds to the manifest. No change alters the output. The change to a source alters how it
/// is decoded, so the tasks that read it are restored, and not carried over. The aggregates of `a` share
/// their topics.
const CHANGES: [&str; 5] = [
    "",
    "step.seen = { from = 'scripts', aggregate = { n = 'count(*)' } }",
    "step.largest = { from = 'a', group-by = 'id % 2', aggregate = { id = 'max(id)' } }",
    "source.b.max-future = '10000d'",
    "limits.time = '2s'",
];

struct Simulator {
    versions: Versions,
    /// The output of a run with no faults.
    expected: RecordCounts,
    /// Every kind of fault that has happened.
    faults: BTreeSet<String>,
}

impl Simulator {
    fn new() -> Self {
        let mut rig = Rig::new();
        let mut app_version = AppVersion::new(DEFAULT_TENANT, 0, 0);
        let version = |number: usize| {
            let mut application =
                rig.application(&format!("{MANIFEST}{}", CHANGES[..number].join("\n")));
            application.manifest.rename("app").unwrap();
            app_version = app_version.next(&BTreeSet::new());
            application.plan.share_topics(&mut app_version, |_| true);
            application.manifest.app_version = app_version.clone();
            application.plan.app_version = application.manifest.app_version.clone();
            Arc::new(application)
        };
        let versions = Versions::from_iter((1..=CHANGES.len()).map(version));
        assert_eq!(Vec::from_iter(app_version.shared.keys()), ["counts", "largest", "totals"]);
        let cluster = Cluster::new(versions.clone(), 0, Mode::NoFaults);
        let expected = run_to_end(&cluster).unwrap();
        for sink in SINKS {
            assert!(expected.keys().filter(|row| row.starts_with(sink)).count() > 20, "{sink}");
        }
        Self { versions, expected, faults: BTreeSet::new() }
    }

    /// Runs one seed, and returns the trace of its faults. An error includes the trace too.
    fn run(&mut self, seed: u64, mode: Mode) -> Result<String> {
        let cluster = Cluster::new(self.versions.clone(), seed, mode);
        let checked = run_to_end(&cluster).and_then(|written| self.compare(&written));
        let mut trace = String::new();
        for TraceEvent { at: time, who, what } in cluster.trace.lock().drain(..) {
            trace += &format!("\n{time:>6} ms  {who}: {what}");
            self.faults.insert(what);
        }
        checked.map_err(|error| anyhow!("WEIR_SEEDS={seed} fails: {error:#}{trace}"))?;
        Ok(trace)
    }

    fn compare(&self, written: &RecordCounts) -> Result<()> {
        let rows = BTreeSet::from_iter(self.expected.keys().chain(written.keys()));
        let differences = rows.into_iter().filter_map(|row| {
            let [found, expected] =
                [written, &self.expected].map(|counts| counts.get(row).unwrap_or(&0));
            (found != expected)
                .then(|| format!("{row} was committed {found} times, and not {expected}"))
        });
        let differences = Vec::from_iter(differences.take(10)).join("\n");
        ensure!(differences.is_empty(), differences);
        Ok(())
    }
}

/// Runs the scenario, and returns what has been committed to the sinks.
fn run_to_end(cluster: &Arc<Cluster>) -> Result<RecordCounts> {
    cluster.broker.lock().topics.extend(SOURCES.map(|topic| (topic.to_owned(), PARTITIONS)));
    catch_unwind(AssertUnwindSafe(|| run_scenario(cluster, input())))
        .map_err(|_| anyhow!("it panicked"))??;
    let mut written = RecordCounts::new();
    for sink in SINKS {
        for partition in 0..PARTITIONS {
            let at = TopicPartition::new(sink, partition);
            for (_, record) in cluster.broker.lock().committed_records(&at) {
                *written.entry(format!("{sink} {}", show_record(record))).or_default() += 1;
            }
        }
    }
    for partition in 0..PARTITIONS {
        let broker = cluster.broker.lock();
        let at = TopicPartition::new(TABLE_SINK, partition);
        let updates = broker.committed_records(&at);
        let rows =
            BTreeMap::from_iter(updates.map(|(_, record)| (record.key, show_record(record))));
        written.extend(rows.values().map(|row| (format!("{TABLE_SINK} {row}"), 1)));
    }
    Ok(written)
}

/// Returns sixty records for each source, and then one more for each partition, which closes every window.
fn input() -> InputRecords {
    let mut input = InputRecords::new();
    for id in 0..60 + PARTITIONS {
        for (number, topic) in (0..).zip(SOURCES) {
            let user = format!("u{}", (id * id + id / 3 + number) % 7);
            let timestamp = if id < 60 { 100 * i64::from(id) } else { 1_000_000 };
            let script = json!([{"add": ["s", user]}, {"timer": timestamp + 700}]);
            let value = json!({"id": id, "user": user, "guest": script}).to_string();
            let record = Record {
                key: Some(user.as_bytes()),
                value: Some(value.as_bytes()),
                timestamp,
                ..Record::default()
            };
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
        simulator.run(seed, Mode::Faults).unwrap_or_else(|error| panic!("{error}"));
    }
    if chosen_seeds().is_none() {
        for fault in [
            "reloads",
            "removes obsolete blocks",
            "its offsets expire",
            "slow to send a large commit",
            "cut off, with a commit unanswered",
        ] {
            assert!(simulator.faults.contains(fault), "{fault} never happened");
        }
        let kinds = ["killed", "frozen", "Retriable error", "Abortable error", "Fatal error"];
        for kind in kinds {
            for side in ["before", "after"] {
                for call in ["outputs", "changes", "offsets", "commit"] {
                    let fault = format!("{kind} {side} {call}");
                    assert!(simulator.faults.contains(&fault), "no node was ever {fault}");
                }
            }
        }
    }
}

/// In this seed a node is frozen during a restore, and wakes after the blocks that it was to read are compacted.
#[test]
fn a_stalled_restore_reads_on_to_a_later_snapshot() {
    let trace = Simulator::new().run(2775, Mode::Faults).unwrap_or_else(|error| panic!("{error}"));
    assert!(trace.contains("removes obsolete blocks") && trace.contains("frozen"), "{trace}");
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let mut simulator = Simulator::new();
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| simulator.run(seed, Mode::Faults).unwrap());
        assert!(!first.is_empty() && first == second, "{first}\n\n{second}");
    }
}

/// Runs seeds with a planted bug until a seed fails. The failure's message must contain one of the `symptoms`.
#[track_caller]
fn assert_found(bug: Mode, symptoms: &[&str]) {
    let mut simulator = Simulator::new();
    let error =
        (0..300).find_map(|seed| simulator.run(seed, bug).err()).expect("no seed found the bug");
    let failure = error.to_string();
    assert!(symptoms.iter().any(|symptom| failure.contains(symptom)), "{failure}");
}

#[test]
fn a_missing_fence_is_found() {
    // A stale commit may also put an offset back, to before what has been purged.
    assert_found(Mode::NoFencing, &["was committed", "a disk differs", "but the log runs from"]);
}

#[test]
fn ignoring_the_loss_of_membership_is_found() {
    assert_found(Mode::IgnoringLoss, &["from before it lost its place", "was committed"]);
}

#[test]
fn restoring_under_an_abandoned_commit_is_found() {
    assert_found(Mode::RestoringTooSoon, &["was committed", "a disk differs", "would go back"]);
}

#[test]
fn a_commit_that_can_never_fit_its_timeout_is_found() {
    assert_found(Mode::FixedTimeout, &["has stalled"]);
}
