//! Finds whether one version of an application can read the state that another version has left.
//!
//! Each changelog has *facts*: the settings that decide what its entries mean. A later version may add facts,
//! but must keep every one. Layouts are never stored. One release computes both from their manifests, so a
//! fact can be a value's `Debug` text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};

use super::lineage::{LineageTracer, UpstreamStores, normalize_spacing};
use crate::manifest::Manifest;
use crate::manifest::document::Document;
use crate::topology::operators::{
    Aggregate, Emit, Lookup, OperatorKind, Process, StreamJoin, Table,
};
use crate::topology::{OperatorSpec, Plan, Subtopology, TableRef};

const JOIN_CHANGED: &str = "its join has changed";

/// What the state of one version of an application means.
pub struct StateLayout {
    /// The layout of each changelog, by topic.
    changelogs: BTreeMap<String, ChangelogLayout>,
}

#[derive(Default)]
struct ChangelogLayout {
    step: String,
    facts: Vec<Fact>,
    /// The lineage of the state's keys.
    keys: BTreeSet<String>,
    /// The version of a processor's state, which its guest declares.
    state_version: u32,
    /// The changelogs of the tables and aggregates whose rows this state copies or aggregates, each with
    /// its step.
    upstream_stores: BTreeMap<String, String>,
    /// The identities of the transforms that those rows pass through on the way.
    transforms: BTreeSet<String>,
    /// Whether results depend on this state having seen all of those rows. A copy that only spares a sink
    /// needless tombstones may start empty, or be out of date.
    needs_all_rows: bool,
    /// Whether the changelog holds nothing but the watermarks of a repartition's senders.
    is_stateless: bool,
}

/// A setting that decides what a changelog's entries mean.
#[derive(PartialEq, Eq)]
struct Fact {
    /// What the user is told if the next version lacks this fact.
    message: String,
    value: String,
}

/// A step whose state the next version cannot keep.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    pub step: String,
    pub reason: ConflictReason,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ConflictReason {
    /// The next version does not have the changelog.
    Orphaned,
    /// The next version does not have the changelog, which held only a repartition's watermarks.
    OrphanedRepartition,
    /// The next version would read the state wrongly, for this reason.
    Misread(String),
    /// The state has been migrated `to` a later state version than the one that the code has.
    Migrated { to: u32, wanted: u32 },
    /// The state rests on the rows of this other step, which is reset or no longer feeds it.
    StaleRows(String),
    /// This other step needs all of the state's rows, and would never be sent those that exist already.
    MissedRows(String),
}

impl StateLayout {
    pub fn of(manifest: &Manifest, plan: &Plan) -> Self {
        let mut changelogs = BTreeMap::new();
        let mut tracer = LineageTracer::new(&manifest.document);
        for subtopology in &plan.subtopologies {
            for (index, operator) in subtopology.operators.iter().enumerate() {
                // A router's state belongs to no one step.
                let is_router = matches!(operator.kind, OperatorKind::Route);
                let Some(changelog) = operator.changelog.as_ref().filter(|_| !is_router) else {
                    continue;
                };
                let mut layout = ChangelogLayout {
                    step: operator.name.clone(),
                    state_version: 1,
                    ..ChangelogLayout::default()
                };
                layout.add_partitioning_facts(subtopology, index);
                let has_state = layout.add_operator_facts(&manifest.document, operator);
                layout.is_stateless = !has_state;
                if has_state {
                    layout.keys = tracer.keys_of_state(operator);
                }
                if let OperatorKind::StreamJoin(_) = operator.kind {
                    for origin in tracer.right_side(&operator.name) {
                        layout.add_fact(JOIN_CHANGED, origin);
                    }
                }
                if let OperatorKind::Aggregate(Aggregate { retracts: true, .. })
                | OperatorKind::Table(_) = operator.kind
                {
                    let upstream = UpstreamStores::of(plan, subtopology, operator);
                    layout.upstream_stores = upstream.changelogs;
                    layout.transforms = upstream.transforms;
                    layout.needs_all_rows = !only_filters_tombstones(subtopology, index);
                }
                changelogs.insert(changelog.clone(), layout);
            }
        }
        // State that needs all its rows needs the stores before it to have all of theirs.
        let complete = changelogs.values().filter(|layout| layout.needs_all_rows);
        let mut needed =
            Vec::from_iter(complete.flat_map(|layout| layout.upstream_stores.keys().cloned()));
        while let Some(topic) = needed.pop() {
            if let Some(layout) = changelogs.get_mut(&topic).filter(|layout| !layout.needs_all_rows)
            {
                layout.needs_all_rows = true;
                needed.extend(layout.upstream_stores.keys().cloned());
            }
        }
        Self { changelogs }
    }

    /// The steps that have state.
    pub fn steps(&self) -> BTreeSet<&str> {
        self.changelogs.values().map(|layout| &*layout.step).collect()
    }

    /// Whether some step's state is to be migrated on the way to `next`.
    pub fn migrates_to(&self, next: &Self) -> bool {
        let mut both = self
            .changelogs
            .iter()
            .filter_map(|(topic, old)| Some((old, next.changelogs.get(topic)?)));
        both.any(|(old, new)| old.state_version != new.state_version)
    }

    /// The steps whose state `next` cannot keep, each once. `is_reset` tells which steps `next` resets.
    pub fn conflicts(&self, next: &Self, is_reset: impl Fn(&str) -> bool) -> Vec<Conflict> {
        let mut found = BTreeMap::new();
        for (topic, old) in self.changelogs.iter().filter(|(_, old)| !is_reset(&old.step)) {
            // A step's copy of its own rows is only there for readers, and can go when they do.
            let is_copy =
                old.needs_all_rows && old.upstream_stores.values().any(|step| *step == old.step);
            let reason = match next.changelogs.get(topic) {
                Some(new) => old.conflict_with(new),
                None if is_copy => None,
                None if old.is_stateless => Some(ConflictReason::OrphanedRepartition),
                None => Some(ConflictReason::Orphaned),
            };
            if let Some(reason) = reason {
                found.entry(&old.step).or_insert(reason);
            }
        }

        // State that needs all its rows must neither lose an upstream store, nor gain one that has rows
        // already.
        let dependents = || next.changelogs.iter().filter(|(_, new)| new.needs_all_rows);
        let has_existed = |topic: &String| self.changelogs.contains_key(topic);
        for (topic, new) in dependents() {
            let old = self.changelogs.get(topic).filter(|old| old.needs_all_rows);
            for (upstream_topic, upstream_step) in old.iter().flat_map(|old| &old.upstream_stores) {
                if !new.upstream_stores.contains_key(upstream_topic) {
                    found.insert(&new.step, ConflictReason::StaleRows(upstream_step.clone()));
                }
            }
            for (upstream_topic, upstream_step) in &new.upstream_stores {
                let is_gained =
                    old.is_none_or(|old| !old.upstream_stores.contains_key(upstream_topic));
                if is_gained && has_existed(upstream_topic) {
                    found
                        .entry(upstream_step)
                        .or_insert(ConflictReason::MissedRows(new.step.clone()));
                }
            }
        }

        // Steps that share rows must be reset together, so one refusal names all of them.
        let mut count_before = 0;
        while found.len() != count_before {
            count_before = found.len();
            for (topic, new) in dependents() {
                for (upstream_topic, upstream_step) in &new.upstream_stores {
                    if found.contains_key(&new.step) && has_existed(upstream_topic) {
                        let reason = ConflictReason::MissedRows(new.step.clone());
                        found.entry(upstream_step).or_insert(reason);
                    } else if found.contains_key(upstream_step) && has_existed(topic) {
                        let reason = ConflictReason::StaleRows(upstream_step.clone());
                        found.entry(&new.step).or_insert(reason);
                    }
                }
            }
        }
        found.into_iter().map(|(step, reason)| Conflict { step: step.clone(), reason }).collect()
    }
}

/// Whether the operator with this index is a table that is stored only to drop needless tombstones.
fn only_filters_tombstones(subtopology: &Subtopology, index: usize) -> bool {
    let OperatorKind::Table(table) = &subtopology.operators[index].kind else { return false };
    let looks_up_rows = |reader: &OperatorSpec| reader.tables.contains(&TableRef::Operator(index));
    !table.forwards_all_tombstones
        && table.change_outputs.is_empty()
        && !subtopology.operators.iter().any(looks_up_rows)
}

impl ChangelogLayout {
    fn add_fact(&mut self, message: impl Into<String>, value: impl Debug) {
        self.facts.push(Fact { message: message.into(), value: format!("{value:?}") });
    }

    /// Adds the facts that decide which task has a key, for the operator with this index.
    fn add_partitioning_facts(&mut self, subtopology: &Subtopology, index: usize) {
        self.add_fact("its number of partitions has changed", subtopology.task_count);
        let is_repartitioned =
            !subtopology.operators[index].watermark_sources.repartitions.is_empty();
        if !matches!(subtopology.operators[index].kind, OperatorKind::Table(_)) {
            self.add_fact("a repartition before it has come or gone", is_repartitioned);
        }
        let shared_changelog = &subtopology.operators[index].shared_changelog;
        self.add_fact(
            "it shares its topics with other steps, and no longer reads the same sources as they do",
            shared_changelog,
        );
        let is_reader = |reader: usize| {
            let is_shared = shared_changelog.is_some();
            reader == index
                || (is_shared
                    && subtopology.operators[reader].shared_changelog == *shared_changelog)
        };
        for input in &subtopology.inputs {
            if let Some(receiver) =
                input.receiver().filter(|receiver| is_reader(receiver.reading_operator))
            {
                let message = format!("its repartition {} has changed or gone", input.topic);
                self.add_fact(message, (input.partitions, receiver.sender_count));
            }
        }
    }

    /// Adds the facts of the operator's own settings. Returns whether the operator keeps any state by key.
    fn add_operator_facts(&mut self, document: &Document, operator: &OperatorSpec) -> bool {
        let join = document.step_named(&operator.name).and_then(|step| step.join.as_ref());
        let on = join
            .and_then(|join| join.get_ref().on.as_ref())
            .map(|on| normalize_spacing(on.get_ref()));
        // No pattern here has a wildcard, so whoever adds a setting must decide whether state rests on it.
        match &operator.kind {
            OperatorKind::Process(Process {
                may_get_rows: _,
                ttls,
                function: _,
                seeded_stores: _,
                key_needed_by: _,
            }) => {
                debug_assert!(
                    operator.guest.is_some(),
                    "the processor {} has no guest",
                    operator.name
                );
                let Some(guest) = &operator.guest else { return false };
                for store in &guest.config.stores[..ttls.len()] {
                    self.add_fact(format!("its store `{store}` is gone"), ());
                }
                if guest.config.has_timers {
                    self.add_fact("it has timers, but no longer a handler for them", ());
                }
                self.state_version = guest.config.state_version;
                if ttls.is_empty() && !guest.config.has_timers {
                    return false;
                }
            }
            OperatorKind::Table(Table {
                format,
                windowed,
                retention,
                forwards_all_tombstones: _,
                change_outputs: _,
            }) => {
                self.add_fact("the format of its rows has changed", (format, windowed));
                self.add_fact("its `ttl` or `history` has changed", retention);
                if let Some((_, source)) =
                    document.table.iter().find(|(name, _)| name.get_ref().0 == operator.name)
                {
                    self.add_fact("its topic has changed", &source.topic.get_ref().0);
                    let time = source
                        .event_time()
                        .map(|(time, unit)| (normalize_spacing(time.get_ref()), unit));
                    self.add_fact("its `time` has changed", time);
                }
            }
            OperatorKind::Aggregate(aggregate) => self.add_aggregate_facts(aggregate),
            // The interval may change, since the records that are held back have their timers already.
            OperatorKind::RateLimit(_) => {}
            // Its table's own facts say when its state is outdated.
            OperatorKind::KeyChanges => {}
            OperatorKind::Lookup(
                lookup @ Lookup {
                    join,
                    grace,
                    retracts,
                    windowed,
                    restores_key: _,
                    outputs_table: _,
                },
            ) => {
                if !lookup.has_state() {
                    return false;
                }
                self.add_fact(JOIN_CHANGED, (on, join.formats, grace, retracts, windowed));
            }
            OperatorKind::StreamJoin(StreamJoin { join, time_bounds: reach, grace, retracts }) => {
                self.add_fact(JOIN_CHANGED, (on, join.kind, join.formats, reach, grace, retracts));
            }
            OperatorKind::Respond => self.add_fact(JOIN_CHANGED, on),
            OperatorKind::Merge
            | OperatorKind::Transform(_)
            | OperatorKind::Explode(_)
            | OperatorKind::Encode { coding: _, format: _ }
            | OperatorKind::TableJoin { join: _, windowed: _ }
            | OperatorKind::Subscribe(_)
            | OperatorKind::Resolve(_)
            | OperatorKind::Sink(_)
            | OperatorKind::Combine(_)
            | OperatorKind::Route
            | OperatorKind::Repartition(_) => return false,
        }
        self.add_fact("it is another kind of step", std::mem::discriminant(&operator.kind));
        // The kind goes first, since a change of kind explains the loss of any other fact.
        self.facts.rotate_right(1);
        true
    }

    fn add_aggregate_facts(&mut self, aggregate: &Aggregate) {
        let Aggregate {
            aggregation,
            windows,
            grace,
            ttl,
            emit,
            retracts,
            restores_key: _,
            reads_table: _,
            may_skip: _,
        } = aggregate;
        self.add_fact("its window has changed", (windows, grace));
        self.add_fact("its `ttl` has changed", ttl);
        self.add_fact(
            "its `emit` has changed",
            if *emit == Emit::PerCommit { Emit::Changes } else { *emit },
        );
        for call in aggregation.calls() {
            self.add_fact("one of its aggregates has changed or gone", &call.id);
        }
        // Under retractions no aggregate may be added, since it would have values retracted that it never
        // had.
        self.add_fact(
            "its aggregates, or its input's retractions, have changed",
            retracts.then_some(aggregation.calls().len()),
        );
    }

    /// Why `next` cannot read this changelog, if it cannot.
    fn conflict_with(&self, next: &Self) -> Option<ConflictReason> {
        if next.state_version < self.state_version {
            return Some(ConflictReason::Migrated {
                to: self.state_version,
                wanted: next.state_version,
            });
        }
        if !(self.keys.is_subset(&next.keys) || next.keys.is_subset(&self.keys)) {
            return Some(ConflictReason::Misread("its key has changed".into()));
        }
        if let Some(lost) = self.facts.iter().find(|fact| !next.facts.contains(fact)) {
            return Some(ConflictReason::Misread(lost.message.clone()));
        }
        if next.needs_all_rows
            && !self.upstream_stores.is_empty()
            && self.transforms != next.transforms
        {
            let why = "what is done to the rows that it is sent has changed";
            return Some(ConflictReason::Misread(why.into()));
        }
        None
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = &self.step;
        match &self.reason {
            ConflictReason::Orphaned => {
                write!(f, "step `{step}` has state that this version would leave behind")
            }
            ConflictReason::OrphanedRepartition => write!(
                f,
                "step `{step}` reads through a repartition that this version would leave behind"
            ),
            ConflictReason::Misread(why) => {
                write!(f, "step `{step}` has state that this version would misread: {why}")
            }
            ConflictReason::Migrated { to, wanted } => write!(
                f,
                "the state of step `{step}` is migrated to state version {to}, and code of state \
                 version {wanted} cannot read it"
            ),
            ConflictReason::StaleRows(other) => write!(
                f,
                "step `{step}` must start afresh, since it would keep rows of `{other}` that are gone"
            ),
            ConflictReason::MissedRows(other) if other == step => write!(
                f,
                "step `{step}` must start afresh, since a new reader would miss the rows that it has"
            ),
            ConflictReason::MissedRows(other) => write!(
                f,
                "step `{step}` must start afresh, since `{other}` would miss the rows that it has"
            ),
        }
    }
}
