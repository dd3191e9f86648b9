//! Answers "why is there no output?" in words.
//!
//! Counts are kept in memory, so they start from zero with each node and each version. A sentence that rests
//! on counts says since when they were taken, and a count of zero is never taken to mean that all is well.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use weir_engine::node::State;
use weir_engine::operators::Selection;
use weir_engine::query::{QueryableStore, StoreLocation};
use weir_engine::task::{Counts, Setup};
use weir_log::Log;
use weir_model::record::time::Millis;
use weir_plan::{INPUT_METER_PREFIX, OperatorSpec, Plan, StartPosition, Vertex};

use crate::api::{NodeStatus, Status};

/// The most reasons for a lack of output that are drawn from one node's counts.
const MAX_REASONS: usize = 50;

/// How much of a failure's message is repeated.
const MAX_FAILURE_CHARS: usize = 400;

/// Every sentence that gives a count contains this text.
const COUNT_MARK: &str = "record(s)";

/// Describes what one node has counted of failures, and of records that had no effect.
pub fn of_counts(counts: &Counts, plan: &Plan) -> Vec<String> {
    let failed = (counts.failed > 0).then(|| {
        let has_timers = |operator: &OperatorSpec| {
            operator.watermark_hold.is_some()
                || operator.guest.as_ref().is_some_and(|it| it.config.has_timers)
        };
        let timers = if plan.operators().any(has_timers) { " or timer(s)" } else { "" };
        let latest = counts.last_failure.as_deref().and_then(|it| it.lines().next()).map(|line| {
            let mut start = String::from_iter(line.chars().take(MAX_FAILURE_CHARS));
            if start.len() < line.len() {
                start.push('…');
            }
            format!(" The latest: {}.", start.trim_end_matches('.'))
        });
        format!(
            "{} record(s){timers} have failed, and were skipped or dead-lettered.{}",
            counts.failed,
            latest.unwrap_or_default()
        )
    });
    let warnings = counts.warnings.messages(false).map(|(_, warning)| sentence(&warning));
    failed.into_iter().chain(warnings).take(MAX_REASONS).collect()
}

/// A time as RFC 3339 text. Returns `None` for a time before 1970, or beyond the calendar's range.
pub fn format_time(time: Millis) -> Option<String> {
    jiff::Timestamp::from_millisecond(time).ok().filter(|_| time >= 0).map(|it| it.to_string())
}

/// Capitalizes a text, and ends it with one full stop.
fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .chain(['.'])
        .collect()
}

/// What is known of an application from all its nodes.
pub struct Facts<'a> {
    pub status: &'a Status,
    /// The plan of the application's current version.
    pub plan: &'a Plan,
    pub log: &'a dyn Log,
    /// The application's sources, steps and sinks.
    pub graph: &'a [Vertex],
    /// The current version's record counts, by the id of a vertex.
    pub version_records: &'a BTreeMap<String, u64>,
    /// All the application's nodes, whether they answered or not.
    pub nodes: &'a [NodeStatus],
    /// The application's dead-letter topics.
    pub dead_letters: &'a [String],
    /// The reasons that each node has given about its own tasks.
    pub node_reasons: &'a [String],
}

impl Facts<'_> {
    /// All the reasons, the most pressing first. `setup` is that of the run on this node, if there is a run.
    pub fn reasons(&self, setup: Option<&Setup>) -> Vec<String> {
        let mut reasons = IndexSet::<String>::from_iter(self.of_state());
        // A node whose tasks have all moved holds nothing up.
        let (idle, awaited): (Vec<_>, Vec<_>) = self.absent_nodes().partition(|node| {
            self.status.tasks.iter().all(|task| task.state.is_some() && task.node != node.address)
        });
        reasons.extend(awaited.into_iter().map(of_absent_node));
        reasons.extend(self.of_sources());
        if let Some(setup) = setup {
            reasons.extend(of_global_tables(setup));
        }
        reasons.extend(self.of_steps());
        reasons.extend(self.node_reasons.iter().cloned());
        let has_counts = reasons.iter().any(|reason| reason.contains(COUNT_MARK));
        match self.status.lag {
            Some(0) if reasons.is_empty() => reasons.extend(self.of_caught_up(setup)),
            Some(0) => {}
            Some(lag) => {
                reasons.insert(format!("It has about {lag} record(s) still to read."));
            }
            None if self.status.tasks.is_empty() => {}
            None => {
                reasons.insert("It is not known how much it has still to read.".into());
            }
        }
        reasons.extend(idle.into_iter().map(of_absent_node));
        if has_counts {
            reasons.insert(format!("Records are counted {}.", self.counting_period()));
        }
        reasons.into_iter().collect()
    }

    fn absent_nodes(&self) -> impl Iterator<Item = &NodeStatus> {
        self.nodes.iter().filter(|node| node.error.is_some())
    }

    /// The records that have left a vertex, or reached a sink, under the current version.
    fn count(&self, id: &str) -> u64 {
        self.version_records.get(id).copied().unwrap_or(0)
    }

    /// Says which version the counts cover, and since when on each node.
    fn counting_period(&self) -> String {
        let nodes = self.nodes.iter().filter_map(|node| {
            let since = format_time(node.counted_since? / 1000 * 1000)?;
            Some(format!("on node {} since {since}", node.address.as_deref()?))
        });
        format!(
            "for version {}, {}",
            self.plan.app_version.number,
            Vec::from_iter(nodes).join(" and ")
        )
    }

    fn of_state(&self) -> impl Iterator<Item = String> {
        let state = match self.status.state {
            State::Running => None,
            State::Paused => Some("It is paused, and reads nothing."),
            State::Failed => Some("It has failed."),
            State::Restoring => Some("It is reading its state back from the log."),
            State::Rebalancing => Some("It is waiting for its group to assign tasks."),
            State::Stopping | State::Stopped => Some("It is stopping."),
            _ => Some("It is not running yet."),
        };
        // A reason that is only a peer's failure to answer is left to `of_absent_node`, which says more.
        let is_own_reason =
            |reason: &&String| self.absent_nodes().all(|it| it.error.as_ref() != Some(reason));
        let reason = self.status.reason.as_ref().filter(is_own_reason);
        state.map(String::from).into_iter().chain(reason.map(|reason| sentence(reason)))
    }

    /// Names the sources that are empty, or whose `start` has skipped all their records.
    fn of_sources(&self) -> impl Iterator<Item = String> {
        self.plan.inputs().filter_map(|input| {
            let topic = &input.topic;
            let source = input.source()?;
            let read = self.status.tasks.iter().flat_map(|task| &task.inputs);
            let ends = read.filter(|it| it.topic == *topic).map(|it| it.end);
            if ends.collect::<Option<Vec<_>>>()?.into_iter().max()? == 0 {
                return Some(format!("Topic `{topic}` has had no record."));
            }
            let passed_over = match &source.start {
                _ if self.count(&format!("source:{topic}")) > 0 => return None,
                _ if self.plan.app_version.rewinds.contains_key(topic) => return None,
                StartPosition::Earliest => return None,
                StartPosition::Latest => format!(
                    "`start = \"latest\"`, which passes over what topic `{topic}` held before it was first read"
                ),
                StartPosition::Time(time) => format!(
                    "a `start` that passes over the records of topic `{topic}` before {}",
                    format_time(time.0)?
                ),
                StartPosition::Group(group) => format!(
                    "a `start` that passes over what group `{group}` had read of topic `{topic}`"
                ),
            };
            Some(sentence(&format!("{} `{}` has {passed_over}", input.noun(), input.name)))
        })
    }

    /// Names the steps that have been given records and have emitted none.
    fn of_steps(&self) -> impl Iterator<Item = String> {
        // A step may take records in on one node and emit them on another, so every node's counts are needed.
        let has_all_counts = self.absent_nodes().next().is_none();
        self.graph.iter().filter_map(move |step| {
            let given = self.count(&format!("{INPUT_METER_PREFIX}{}", step.id));
            let is_stuck = given > 0 && self.count(&step.id) == 0;
            (has_all_counts && is_stuck && self.plan.has_readers(&step.id)).then(|| {
                format!(
                    "Step `{}` has been given {given} record(s), and has passed none on.",
                    step.name
                )
            })
        })
    }

    /// The reasons for an application that has no lag, and that nothing is known to hold up.
    fn of_caught_up(&self, setup: Option<&Setup>) -> Vec<String> {
        let of_kind = |kind| self.graph.iter().filter(move |vertex| vertex.kind == kind);
        let has_any = |kind| of_kind(kind).any(|vertex| self.count(&vertex.id) > 0);
        let totals = || self.nodes.iter().filter_map(|node| node.counts.as_ref());
        let was_healthy = totals().any(|it| it.written > 0) && totals().all(|it| it.failed == 0);
        if of_kind("sink").next().is_none() {
            return vec!["It has read all its input. It has no sink to write to.".into()];
        } else if has_any("sink") || (was_healthy && !has_any("source")) {
            return vec![
                "Nothing is held up. It has read all its input, and is waiting for more.".into(),
            ];
        }
        let mut reasons = vec![format!(
            "It has read all its input. No output is counted {}. Records that were read before then may have been written, filtered out, late or failed.",
            self.counting_period()
        )];
        let is_empty = |topic: &str| {
            let partitions = setup.filter(|it| it.topics.contains_key(topic))?.partitions(topic);
            Some(
                self.log
                    .end_offsets(BTreeSet::from_iter(partitions))
                    .ok()?
                    .values()
                    .all(|&end| end == 0),
            )
        };
        let sinks = self.plan.operators().filter_map(OperatorSpec::sink);
        for sink in sinks.filter(|sink| sink.feeds.iter().any(|feed| !feed.is_late)) {
            if is_empty(&sink.topic) == Some(true) {
                reasons.push(format!("Nothing has ever been written to topic `{}`.", sink.topic));
            }
        }
        for topic in self.dead_letters.iter().filter(|it| is_empty(it) == Some(false)) {
            reasons.push(format!(
                "Records that failed have been sent to topic `{topic}`. Each has its cause in the header `weir-error`."
            ));
        }
        reasons
    }
}

fn of_absent_node(node: &NodeStatus) -> String {
    let address = node.address.as_deref();
    let error = node.error.as_deref().unwrap_or_default();
    let error = match address.filter(|address| !error.contains(address)) {
        Some(address) => sentence(&format!("node {address}: {error}")),
        None => sentence(error),
    };
    let tasks = match &node.stranded_tasks[..] {
        [] => String::new(),
        tasks => format!(" No other node has taken over its task(s) {} yet.", tasks.join(", ")),
    };
    format!("{error}{tasks} What it has counted is left out.")
}

fn of_global_tables(setup: &Setup) -> impl Iterator<Item = String> {
    QueryableStore::all(&setup.plan).into_iter().filter_map(|store| {
        let StoreLocation::Global(index) = store.place else { return None };
        let table = &setup.globals[index];
        let first = Selection { limit: 1, ..Selection::default() };
        let (rows, _) = store.read(setup, 0, &table.shard.snapshot().ok()?, &[], &first).ok()?;
        rows.is_empty().then(|| {
            format!(
                "Global table `{}` is empty, so no lookup finds a row in it. It is filled from topic `{}`.",
                store.name, table.input.topic
            )
        })
    })
}
