//! Whether one version of an application can read the state that another has left.
//!
//! Each changelog has facts that decide what its entries mean. A later version may add to them, but
//! must keep every one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::{self, Debug};

use super::manifest::{Document, Manifest};
use super::operations::{Aggregate, Emit, NodeKind};
use super::plan::{Node, Plan, Subtopology};
use super::values::Strings;

/// By changelog.
pub struct Layout(BTreeMap<String, Kept>);

struct Kept {
    step: String,
    /// Each comes after what is said if it does not last.
    facts: Vec<(String, String)>,
    /// Where its keys come from.
    keys: BTreeSet<String>,
    state_version: u32,
    /// The changelogs of the rows that it is sent retractions of, with their steps.
    mirrors: BTreeMap<String, String>,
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
    Misread(String),
    Migrated {
        to: u32,
        wanted: u32,
    },
    /// This other step starts afresh, and one of the two sums up the other's rows.
    OutOfStep(String),
}

impl Layout {
    pub fn of(manifest: &Manifest, plan: &Plan) -> Self {
        let (mut all, mut keys) = (BTreeMap::new(), Keys(&manifest.document, HashMap::new()));
        for subtopology in &plan.subtopologies {
            for (index, node) in subtopology.nodes.iter().enumerate() {
                let Some(changelog) = &node.changelog else { continue };
                let mut kept = Kept {
                    step: node.name.clone(),
                    facts: Vec::new(),
                    keys: BTreeSet::new(),
                    state_version: 1,
                    mirrors: BTreeMap::new(),
                };
                kept.note_placement(subtopology, index);
                if kept.note_kind(&manifest.document, node) {
                    kept.keys = keys.of_state(node);
                }
                if matches!(node.kind, NodeKind::Aggregate(Aggregate { retracts: true, .. })) {
                    kept.mirrors = row_keepers(plan, subtopology, node);
                }
                all.insert(changelog.clone(), kept);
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
            if let Some(clash) =
                next.0.get(topic).map_or(Some(Clash::Orphaned), |new| old.clash(new))
            {
                found.entry(&old.step).or_insert(clash);
            }
        }
        for (topic, new) in &next.0 {
            for (rows, step) in &new.mirrors {
                let (stale, fresh) = match (self.0.contains_key(topic), self.0.contains_key(rows)) {
                    (true, false) if is_reset(step) => (&new.step, step),
                    (false, true) => (step, &new.step),
                    _ => continue,
                };
                found.entry(stale).or_insert_with(|| Clash::OutOfStep(fresh.clone()));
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
        let is_repartitioned = !subtopology.nodes[index].clock.repartitions.is_empty();
        if !matches!(subtopology.nodes[index].kind, NodeKind::Table(_)) {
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
    fn note_kind(&mut self, document: &Document, node: &Node) -> bool {
        const JOIN: &str = "its join has changed";
        match &node.kind {
            NodeKind::Process(process) => {
                let Some(guest) = &node.guest else { return false };
                for store in &guest.config.stores[..process.ttls.len()] {
                    self.note(format!("its store `{store}` is gone"), ());
                }
                if guest.config.has_timers {
                    self.note("it has timers, but no longer a handler for them", ());
                }
                self.state_version = guest.config.state_version;
                if process.ttls.is_empty() && !guest.config.has_timers {
                    return false;
                }
            }
            NodeKind::Table(table) => {
                self.note("the format of its rows has changed", (table.format, table.windowed));
                self.note("its `ttl` or `history` has changed", table.retention);
                if let Some(source) = document.table.iter().find(|it| it.0.get_ref().0 == node.name)
                {
                    self.note("its topic has changed", &source.1.topic.get_ref().0);
                    self.note(
                        "its `time` has changed",
                        source.1.time.as_ref().map(|it| it.get_ref()),
                    );
                }
            }
            NodeKind::Aggregate(aggregate) => self.note_aggregate(aggregate),
            NodeKind::RateLimit(_) => {}
            NodeKind::Lookup(lookup) if lookup.has_state() => {
                self.note(JOIN, (lookup.join.formats, lookup.grace, lookup.retracts));
            }
            NodeKind::StreamJoin(join) => {
                self.note(JOIN, (join.join.kind, join.join.formats, join.reach, join.grace));
            }
            NodeKind::Respond => {
                let join = document.step_named(&node.name).and_then(|step| step.join.as_ref());
                let on = join.and_then(|join| join.get_ref().on.as_ref());
                self.note(JOIN, on.map(|on| compact(on.get_ref())));
            }
            _ => return false,
        }
        self.note("it is another kind of step", std::mem::discriminant(&node.kind));
        self.facts.rotate_right(1);
        true
    }

    fn note_aggregate(&mut self, aggregate: &Aggregate) {
        let Aggregate { aggregation, windows, grace, ttl, emit, retracts, .. } = aggregate;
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
        let (loss, _) = self.facts.iter().find(|fact| !next.facts.contains(fact))?;
        Some(Clash::Misread(loss.clone()))
    }
}

/// The nearest nodes before one that keep the rows which they later retract.
fn row_keepers(plan: &Plan, subtopology: &Subtopology, node: &Node) -> BTreeMap<String, String> {
    let (mut found, mut seen, mut queue) =
        (BTreeMap::new(), HashSet::new(), vec![(subtopology, node)]);
    while let Some((subtopology, node)) = queue.pop() {
        for &stream in &node.from {
            let writer = match subtopology.writer(stream) {
                Some(writer) => Some((subtopology, &subtopology.nodes[writer])),
                None => plan.sender(&subtopology.inputs[stream].topic),
            };
            let Some(writer) = writer.filter(|(_, node)| seen.insert(std::ptr::from_ref(*node)))
            else {
                continue;
            };
            match writer.1 {
                Node {
                    kind: NodeKind::Table(_) | NodeKind::Aggregate(_),
                    changelog: Some(topic),
                    name,
                    ..
                } => {
                    found.insert(topic.clone(), name.clone());
                }
                _ => queue.push(writer),
            }
        }
    }
    found
}

/// Traces keys back through the manifest to what made them. It remembers each name's.
struct Keys<'a>(&'a Document, HashMap<String, BTreeSet<String>>);

impl Keys<'_> {
    fn of_state(&mut self, node: &Node) -> BTreeSet<String> {
        match (self.0.step_named(&node.name), &node.kind) {
            (Some(step), NodeKind::Process(_) | NodeKind::Lookup(_) | NodeKind::StreamJoin(_)) => {
                self.of_all(&step.from)
            }
            (Some(step), NodeKind::Aggregate(_)) => match &step.group_by {
                Some(key) => spelling(key),
                None => self.of_all(&step.from),
            },
            _ => self.of_output(&node.name),
        }
    }

    fn of_all(&mut self, names: &Strings) -> BTreeSet<String> {
        names.iter().flat_map(|name| self.of_output(name.get_ref())).collect()
    }

    fn of_output(&mut self, name: &str) -> BTreeSet<String> {
        let name = name.split_once('.').map_or(name, |(step, _)| step);
        if let Some(known) = self.1.get(name) {
            return known.clone();
        }
        let keys = match self.0.step_named(name) {
            Some(step) => match step.key.as_ref().or(step.group_by.as_ref()) {
                Some(key) => spelling(key),
                None if step.rekeys => ["a processor".to_owned()].into(),
                None => self.of_all(&step.from),
            },
            None => {
                let input = self.0.inputs().find(|(own, _)| own.get_ref().0 == name);
                let key = input.and_then(|(_, source)| source.key.as_ref());
                key.map_or_else(|| ["the record".to_owned()].into(), spelling)
            }
        };
        self.1.insert(name.to_owned(), keys.clone());
        keys
    }
}

fn spelling(key: &Strings) -> BTreeSet<String> {
    [Vec::from_iter(key.iter().map(|part| compact(part.get_ref()))).join(",")].into()
}

fn compact(expression: &str) -> String {
    expression.split_whitespace().collect()
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = &self.step;
        match &self.clash {
            Clash::Orphaned => {
                write!(f, "step `{step}` has state that this version would leave behind")
            }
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
                "step `{step}` must start afresh when `{other}` does, since one aggregates the \
                 other's rows"
            ),
        }
    }
}
