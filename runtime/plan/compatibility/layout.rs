//! Whether one version of an application can read the state that another has left.
//!
//! Each changelog has facts that decide what its entries mean. A later version may add to them, but
//! must keep every one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};

use crate::manifest::Manifest;
use crate::manifest::document::Document;
use crate::planner::origins::{Feeders, Tracer, tokens};
use crate::topology::operators::{
    Aggregate, Emit, Lookup, OperatorKind, Process, StreamJoin, Table,
};
use crate::topology::{OperatorSpec, Plan, Subtopology, TableRef};

const JOIN: &str = "its join has changed";

/// By changelog.
pub struct Layout(BTreeMap<String, Kept>);

#[derive(Default)]
struct Kept {
    step: String,
    /// Each comes after what is said if it does not last.
    facts: Vec<(String, String)>,
    /// Where its keys come from.
    keys: BTreeSet<String>,
    state_version: u32,
    /// The changelogs of the rows that it copies or sums up, with their steps.
    mirrors: BTreeMap<String, String>,
    /// What is done to those rows on the way.
    transforms: BTreeSet<String>,
    /// Results rest on it having all of those rows. A copy that only spares a sink needless
    /// tombstones may start empty, or be out of date.
    needs_all_rows: bool,
    /// It keeps only the watermarks of those who send through its repartition.
    is_stateless: bool,
}

/// Why a step's state cannot be kept.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    pub step: String,
    pub clash: Clash,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Clash {
    Orphaned,
    OrphanedRepartition,
    Misread(String),
    Migrated {
        to: u32,
        wanted: u32,
    },
    /// It rests on the rows of this step, which starts afresh or no longer feeds it.
    OutOfStep(String),
    /// This step would need its rows, and has not heard of those that there are.
    Unheard(String),
}

impl Layout {
    pub fn of(manifest: &Manifest, plan: &Plan) -> Self {
        let (mut all, mut tracer) = (BTreeMap::new(), Tracer::new(&manifest.document));
        for subtopology in &plan.subtopologies {
            for (index, operator) in subtopology.operators.iter().enumerate() {
                let Some(changelog) = &operator.changelog else { continue };
                let mut kept =
                    Kept { step: operator.name.clone(), state_version: 1, ..Kept::default() };
                kept.note_placement(subtopology, index);
                kept.is_stateless = !kept.note_kind(&manifest.document, operator);
                if !kept.is_stateless {
                    kept.keys = tracer.keys_of_state(operator);
                }
                if let OperatorKind::StreamJoin(_) = operator.kind {
                    tracer.right_side(&operator.name).for_each(|side| kept.note(JOIN, side));
                }
                if let OperatorKind::Aggregate(Aggregate { retracts: true, .. })
                | OperatorKind::Table(_) = operator.kind
                {
                    let Feeders { keepers, transforms } = Feeders::of(plan, subtopology, operator);
                    (kept.mirrors, kept.transforms) = (keepers, transforms);
                    let is_looked_in =
                        |reader: &OperatorSpec| reader.tables.contains(&TableRef::Operator(index));
                    kept.needs_all_rows = match &operator.kind {
                        OperatorKind::Table(Table {
                            repeats_tombstones: false, changes, ..
                        }) => !changes.is_empty() || subtopology.operators.iter().any(is_looked_in),
                        _ => true,
                    };
                }
                all.insert(changelog.clone(), kept);
            }
        }
        let mut needed = Vec::from_iter(
            all.values().filter(|it| it.needs_all_rows).flat_map(|it| it.mirrors.keys().cloned()),
        );
        while let Some(topic) = needed.pop() {
            if let Some(kept) = all.get_mut(&topic).filter(|kept| !kept.needs_all_rows) {
                kept.needs_all_rows = true;
                needed.extend(kept.mirrors.keys().cloned());
            }
        }
        Self(all)
    }

    /// The steps that have state.
    pub fn steps(&self) -> BTreeSet<&str> {
        self.0.values().map(|kept| &*kept.step).collect()
    }

    /// Whether some step's state is to be migrated on the way to `next`.
    pub fn migrates_to(&self, next: &Self) -> bool {
        let mut both = self.0.iter().filter_map(|(topic, old)| Some((old, next.0.get(topic)?)));
        both.any(|(old, new)| old.state_version != new.state_version)
    }

    /// What stands in the way of `next`, once for each step, given those that it resets.
    pub fn conflicts(&self, next: &Self, is_reset: impl Fn(&str) -> bool) -> Vec<Conflict> {
        let mut found = BTreeMap::new();
        for (topic, old) in self.0.iter().filter(|(_, old)| !is_reset(&old.step)) {
            // A step's copy of its own rows is only there for readers.
            let is_copy = old.needs_all_rows && old.mirrors.values().any(|step| *step == old.step);
            let orphaned = (!is_copy).then_some(if old.is_stateless {
                Clash::OrphanedRepartition
            } else {
                Clash::Orphaned
            });
            if let Some(clash) = next.0.get(topic).map_or(orphaned, |new| old.clash(new)) {
                found.entry(&old.step).or_insert(clash);
            }
        }
        let mirroring = || next.0.iter().filter(|(_, new)| new.needs_all_rows);
        for (topic, new) in mirroring() {
            let old = self.0.get(topic).filter(|old| old.needs_all_rows);
            let lost = old
                .iter()
                .flat_map(|old| &old.mirrors)
                .filter(|(rows, _)| !new.mirrors.contains_key(*rows));
            for (_, step) in lost {
                found.insert(&new.step, Clash::OutOfStep(step.clone()));
            }
            let gained = new
                .mirrors
                .iter()
                .filter(|(rows, _)| old.is_none_or(|old| !old.mirrors.contains_key(*rows)));
            for (_, step) in gained.filter(|(rows, _)| self.0.contains_key(*rows)) {
                found.entry(step).or_insert(Clash::Unheard(new.step.clone()));
            }
        }
        // Steps that share rows start afresh together, so one refusal names all of them.
        let mut count = 0;
        while std::mem::replace(&mut count, found.len()) != count {
            for (topic, new) in mirroring() {
                for (rows, step) in &new.mirrors {
                    if found.contains_key(&new.step) && self.0.contains_key(rows) {
                        found.entry(step).or_insert(Clash::Unheard(new.step.clone()));
                    } else if found.contains_key(step) && self.0.contains_key(topic) {
                        found.entry(&new.step).or_insert(Clash::OutOfStep(step.clone()));
                    }
                }
            }
        }
        found.into_iter().map(|(step, clash)| Conflict { step: step.clone(), clash }).collect()
    }
}

impl Kept {
    fn note(&mut self, loss: impl Into<String>, value: impl Debug) {
        self.facts.push((loss.into(), format!("{value:?}")));
    }

    fn note_placement(&mut self, subtopology: &Subtopology, index: usize) {
        self.note("its number of partitions has changed", subtopology.tasks);
        let is_repartitioned = !subtopology.operators[index].watermark.repartitions.is_empty();
        if !matches!(subtopology.operators[index].kind, OperatorKind::Table(_)) {
            self.note("a repartition before it has come or gone", is_repartitioned);
        }
        for input in &subtopology.inputs {
            if let Some(receiver) = input.receiver().filter(|receiver| receiver.reader == index) {
                let loss = format!("its repartition {} has changed or gone", input.topic);
                self.note(loss, (input.partitions, receiver.senders));
            }
        }
    }

    /// Returns whether the node keeps anything by key.
    fn note_kind(&mut self, document: &Document, operator: &OperatorSpec) -> bool {
        let join = document.step_named(&operator.name).and_then(|step| step.join.as_ref());
        let on = join.and_then(|join| join.get_ref().on.as_ref()).map(|on| tokens(on.get_ref()));
        // No pattern here has a wildcard, so whoever adds a setting must decide whether state rests on it.
        match &operator.kind {
            OperatorKind::Process(Process { ttls, function: _, seeded: _, keyed_by: _ }) => {
                let Some(guest) = &operator.guest else { return false };
                for store in &guest.config.stores[..ttls.len()] {
                    self.note(format!("its store `{store}` is gone"), ());
                }
                if guest.config.has_timers {
                    self.note("it has timers, but no longer a handler for them", ());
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
                repeats_tombstones: _,
                changes: _,
            }) => {
                self.note("the format of its rows has changed", (format, windowed));
                self.note("its `ttl` or `history` has changed", retention);
                if let Some((_, source)) =
                    document.table.iter().find(|it| it.0.get_ref().0 == operator.name)
                {
                    self.note("its topic has changed", &source.topic.get_ref().0);
                    let time =
                        source.event_time().map(|(time, unit)| (tokens(time.get_ref()), unit));
                    self.note("its `time` has changed", time);
                }
            }
            OperatorKind::Aggregate(aggregate) => self.note_aggregate(aggregate),
            // What it holds back is released by timers that are already set.
            OperatorKind::RateLimit(_) => {}
            OperatorKind::Lookup(
                lookup @ Lookup { join, grace, retracts, windowed, restores_key: _, of_table: _ },
            ) => {
                if !lookup.has_state() {
                    return false;
                }
                self.note(JOIN, (on, join.formats, grace, retracts, windowed));
            }
            OperatorKind::StreamJoin(StreamJoin { join, reach, grace, retracts }) => {
                self.note(JOIN, (on, join.kind, join.formats, reach, grace, retracts));
            }
            OperatorKind::Respond => self.note(JOIN, on),
            OperatorKind::Merge
            | OperatorKind::Transform(_)
            | OperatorKind::Explode(_)
            | OperatorKind::Encode { coding: _, format: _ }
            | OperatorKind::TableJoin { join: _, windowed: _ }
            | OperatorKind::Subscribe(_)
            | OperatorKind::Resolve(_)
            | OperatorKind::Sink(_)
            | OperatorKind::Repartition { topic: _, sources: _ } => return false,
        }
        self.note("it is another kind of step", std::mem::discriminant(&operator.kind));
        self.facts.rotate_right(1);
        true
    }

    fn note_aggregate(&mut self, aggregate: &Aggregate) {
        let Aggregate {
            aggregation,
            windows,
            grace,
            ttl,
            emit,
            retracts,
            restores_key: _,
            of_table: _,
            may_skip: _,
        } = aggregate;
        self.note("its window has changed", (windows, grace));
        self.note("its `ttl` has changed", ttl);
        self.note(
            "its `emit` has changed",
            if *emit == Emit::PerCommit { Emit::Changes } else { *emit },
        );
        for call in aggregation.calls() {
            self.note("one of its aggregates has changed or gone", &call.id);
        }
        // One that is added later would have values retracted that it never had.
        self.note(
            "its aggregates, or its input's retractions, have changed",
            retracts.then_some(aggregation.calls().len()),
        );
    }

    fn clash(&self, next: &Self) -> Option<Clash> {
        if next.state_version < self.state_version {
            return Some(Clash::Migrated { to: self.state_version, wanted: next.state_version });
        }
        if !(self.keys.is_subset(&next.keys) || next.keys.is_subset(&self.keys)) {
            return Some(Clash::Misread("its key has changed".into()));
        }
        if let Some((loss, _)) = self.facts.iter().find(|fact| !next.facts.contains(fact)) {
            return Some(Clash::Misread(loss.clone()));
        }
        (next.needs_all_rows && !self.mirrors.is_empty() && self.transforms != next.transforms)
            .then(|| Clash::Misread("what is done to the rows that it is sent has changed".into()))
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = &self.step;
        match &self.clash {
            Clash::Orphaned => {
                write!(f, "step `{step}` has state that this version would leave behind")
            }
            Clash::OrphanedRepartition => write!(
                f,
                "step `{step}` reads through a repartition that this version would leave behind"
            ),
            Clash::Misread(why) => {
                write!(f, "step `{step}` has state that this version would misread: {why}")
            }
            Clash::Migrated { to, wanted } => write!(
                f,
                "the state of step `{step}` is migrated to state version {to}, and code of state \
                 version {wanted} cannot read it"
            ),
            Clash::OutOfStep(other) => write!(
                f,
                "step `{step}` must start afresh, since it would keep rows of `{other}` that are gone"
            ),
            Clash::Unheard(other) if other == step => write!(
                f,
                "step `{step}` must start afresh, since a new reader would miss the rows that it has"
            ),
            Clash::Unheard(other) => write!(
                f,
                "step `{step}` must start afresh, since `{other}` would miss the rows that it has"
            ),
        }
    }
}
