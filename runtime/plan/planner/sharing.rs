//! Has aggregates that read the same sources share one repartition topic and one changelog topic.
//!
//! A commit takes longer with each partition that it writes, so fifty queries should not have a hundred internal
//! topics. Each step still filters and keys its own records, and each record is marked with its step. So the steps'
//! results and failures are what they would be with topics of their own.
//!
//! Only steps with the same watermark can share, since the topic carries one. They are those that the same sources
//! reach with no repartition and no watermark hold on the way.
//!
//! [`Plan::share_topics`] decides which steps share, and notes that in the [`AppVersion`]. The planner first gives
//! each step its own topics, and [`merge_repartitions`] then rewrites the graph to match the `AppVersion`.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{GraphVertex, OperatorDraft, Owner, Port};
use crate::topology::app_version::{AppVersion, Sharing};
use crate::topology::inputs::{Input, InputKind};
use crate::topology::on_error::OnError;
use crate::topology::operators::{OperatorKind, Repartition, RepartitionSource};
use crate::topology::{Plan, TableRef};

/// An aggregate that is the only reader of a repartition.
struct Candidate {
    step: String,
    /// The vertex of the repartition's sender. That of its input is the next.
    sender: usize,
    aggregate: usize,
}

impl Plan {
    /// Has each step that `starts_empty` share its topics, if some other step could. `app_version` is that of the
    /// plan, which must be made again afterwards.
    pub fn share_topics(&self, app_version: &mut AppVersion, starts_empty: impl Fn(&str) -> bool) {
        let since = app_version.number;
        for steps in self.sharable_steps.iter().filter(|steps| steps.len() > 1) {
            let existing = steps.iter().find_map(|step| app_version.shared.get(step));
            let mut topics = existing.map(|sharing| sharing.topics.clone());
            for step in steps.iter().filter(|step| starts_empty(step)) {
                let topics = topics.get_or_insert_with(|| format!("{step}.{since}")).clone();
                app_version.shared.entry(step.clone()).or_insert(Sharing { topics, since });
            }
        }
    }
}

/// Merges the repartitions of the steps that share topics. Returns the groups of steps that could.
pub fn merge_repartitions(
    vertices: &mut Vec<GraphVertex>,
    app_version: &AppVersion,
    group: &str,
) -> Vec<Vec<String>> {
    let groups = find_candidates(vertices);
    // An edit may have parted steps that shared. The most of them keep the topics, and the compatibility check
    // refuses the change to the others.
    let mut by_topics = BTreeMap::<&str, Vec<_>>::new();
    for candidates in &groups {
        let mut own = BTreeMap::<_, Vec<_>>::new();
        for candidate in candidates {
            if let Some(sharing) = app_version.shared.get(&candidate.step) {
                own.entry(&*sharing.topics).or_default().push((candidate, sharing));
            }
        }
        for (topics, members) in own {
            let kept = by_topics.entry(topics).or_default();
            if members.len() > kept.len() {
                *kept = members;
            }
        }
    }
    let mut replaced = BTreeSet::new();
    for (topics, members) in &by_topics {
        add_shared(vertices, &format!("{group}.{topics}"), members, app_version.number);
        replaced.extend(members.iter().flat_map(|(it, _)| [it.sender, it.sender + 1]));
    }
    if !replaced.is_empty() {
        sort(vertices, &replaced);
    }
    groups.into_iter().map(|group| group.into_iter().map(|it| it.step).collect()).collect()
}

/// The candidates, in groups that have the same sources and as many partitions.
fn find_candidates(vertices: &[GraphVertex]) -> Vec<Vec<Candidate>> {
    // For each vertex, the sources that its watermark follows, unless something else bears on it too.
    let mut sources = Vec::<Option<BTreeSet<usize>>>::new();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, vertex) in vertices.iter().enumerate() {
        let draft = match vertex {
            GraphVertex::Operator(draft) => draft,
            GraphVertex::Input(input) => {
                sources.push(input.source().map(|_| [index].into()));
                continue;
            }
        };
        let upstream = draft.watermark_from.iter().map(|port| sources[port.vertex].clone());
        let upstream = Option::<Vec<_>>::from_iter(upstream);
        let upstream = upstream.filter(|_| draft.watermark_hold.is_none());
        sources.push(upstream.map(|sets| sets.into_iter().flatten().collect()));

        if let (OperatorKind::Aggregate(aggregate), &[Port { vertex, .. }]) =
            (&draft.kind, &draft.from[..])
            && let GraphVertex::Input(input) = &vertices[vertex]
            && input.receiver().is_some()
            && let GraphVertex::Operator(sender) = &vertices[vertex - 1]
            && let Some(sources) = &sources[vertex - 1]
            && input.name == draft.owner.name
            && sender.from.len() == 1
            && !aggregate.retracts
        {
            let candidate =
                Candidate { step: input.name.clone(), sender: vertex - 1, aggregate: index };
            groups.entry((sources.clone(), input.partitions)).or_default().push(candidate);
        }
    }
    groups.into_values().collect()
}

/// Appends a sender, an input and a router for `members`, and has their aggregates read from that router.
fn add_shared(
    vertices: &mut Vec<GraphVertex>,
    name: &str,
    members: &[(&Candidate, &Sharing)],
    version: u32,
) {
    let (topic, changelog) =
        (format!("{name}.shared-repartition"), format!("{name}.shared-changelog"));
    let router = vertices.len() + 2;
    let mut from = Vec::new();
    let mut sources = Vec::new();
    let mut watermark_matters = false;
    for (output, (member, sharing)) in members.iter().enumerate() {
        if let GraphVertex::Operator(sender) = &vertices[member.sender]
            && let OperatorKind::Repartition(own) = &sender.kind
        {
            from.push(sender.from[0]);
            watermark_matters |= sender.watermark_matters;
            let name = sharing.source_name(&member.step);
            sources.push(RepartitionSource { name, ..own.sources[0].clone() });
        }
        if let GraphVertex::Operator(aggregate) = &mut vertices[member.aggregate] {
            aggregate.from = vec![Port { vertex: router, output }];
            aggregate.watermark_from = aggregate.from.clone();
            aggregate.shared_changelog = Some(changelog.clone());
        }
    }
    let [GraphVertex::Operator(first), GraphVertex::Input(input), ..] =
        &vertices[members[0].0.sender..]
    else {
        unreachable!("a candidate has a sender and an input")
    };
    let owner = Owner { guest: None, on_error: OnError::Stop, ..first.owner.clone() };
    let mut input = Input { topic: topic.clone(), on_error: OnError::Stop, ..input.clone() };
    if let InputKind::Repartition(receiver) = &mut input.kind {
        receiver.sources = sources.clone();
        receiver.shared_in_version = Some(version);
    }
    let sender = OperatorKind::Repartition(Repartition { topic, sources, sends_watermarks: true });
    let sender = OperatorDraft {
        output_count: 0,
        watermark_matters,
        ..OperatorDraft::new(owner.clone(), sender, from)
    };
    let from = vec![Port { vertex: router - 1, output: 0 }];
    let router = OperatorDraft {
        output_count: members.len(),
        changelog: Some(changelog.clone()),
        shared_changelog: Some(changelog),
        ..OperatorDraft::new(owner, OperatorKind::Route, from)
    };
    vertices.extend([
        GraphVertex::Operator(sender),
        GraphVertex::Input(input),
        GraphVertex::Operator(router),
    ]);
}

/// Removes the `replaced` vertices, and puts the graph in topological order again. A vertex moves only if one that
/// was before it now needs it.
fn sort(vertices: &mut Vec<GraphVertex>, replaced: &BTreeSet<usize>) {
    let mut order = Vec::new();
    let mut new_indexes = vec![None; vertices.len()];
    let mut to_place =
        Vec::from_iter((0..vertices.len()).rev().filter(|it| !replaced.contains(it)));
    while let Some(&index) = to_place.last() {
        let needed = match &mut vertices[index] {
            GraphVertex::Operator(draft) => references(draft).map(|vertex| *vertex).collect(),
            GraphVertex::Input(input) => Vec::from_iter(input.receiver().map(|_| index - 1)),
        };
        if let Some(unplaced) = needed.into_iter().find(|&vertex| new_indexes[vertex].is_none()) {
            to_place.push(unplaced);
            continue;
        }
        to_place.pop();
        if new_indexes[index].is_none() {
            new_indexes[index] = Some(order.len());
            order.push(index);
        }
    }
    let mut old = Vec::from_iter(vertices.drain(..).map(Some));
    vertices.extend(order.into_iter().filter_map(|index| old[index].take()));
    for vertex in vertices {
        if let GraphVertex::Operator(draft) = vertex {
            references(draft).for_each(|vertex| *vertex = new_indexes[*vertex].unwrap_or_default());
        }
    }
}

/// The indexes of the vertices that an operator reads.
fn references(draft: &mut OperatorDraft) -> impl Iterator<Item = &mut usize> {
    let ports =
        [&mut draft.from, &mut draft.seeds, &mut draft.watermark_from].into_iter().flatten();
    let tables = draft.tables.iter_mut().filter_map(|table| match table {
        TableRef::Operator(vertex) => Some(vertex),
        TableRef::Global(_) => None,
    });
    ports.map(|port| &mut port.vertex).chain(tables)
}
