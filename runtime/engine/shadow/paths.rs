//! Follows the paths that records take through a plan, across its repartitions.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use weir_plan::{Emit, JoinKind, OperatorKind, OperatorSpec, Plan, Subtopology};

use crate::task::Setup;

/// An operator, with the subtopology that it is in.
type LocatedOperator<'a> = (&'a Subtopology, &'a OperatorSpec);

/// The most repartitions that one record can pass.
pub fn repartition_depth(plan: &Plan) -> usize {
    let mut known = HashMap::new();
    all_operators(plan).map(|operator| depth(plan, operator, &mut known)).max().unwrap_or(0)
}

/// The changelogs of the operators that can delay results on their way through a step or a sink in which
/// two versions differ. Each version comes with the TOML of its manifest.
pub fn delaying_changelogs(
    live: &Setup,
    live_toml: &str,
    candidate: &Setup,
    candidate_toml: &str,
) -> Result<BTreeSet<String>> {
    let live_manifest: toml::Table = live_toml.parse()?;
    let candidate_manifest: toml::Table = candidate_toml.parse()?;
    let is_edited = |name: &str| {
        definition(live, &live_manifest, name) != definition(candidate, &candidate_manifest, name)
    };
    let mut changelogs = BTreeSet::new();
    for plan in [&live.plan, &candidate.plan] {
        let mut to_visit =
            Vec::from_iter(all_operators(plan).filter(|(_, operator)| is_edited(&operator.name)));
        let mut seen = HashSet::new();
        while let Some((subtopology, operator)) = to_visit.pop() {
            if !seen.insert(std::ptr::from_ref(operator)) {
                continue;
            }
            if delays_results(operator)
                && let Some(changelog) = &operator.changelog
            {
                changelogs.insert(changelog.clone());
            }
            to_visit.extend(predecessors(plan, (subtopology, operator)));
        }
    }
    Ok(changelogs)
}

fn all_operators(plan: &Plan) -> impl Iterator<Item = LocatedOperator<'_>> {
    plan.subtopologies.iter().flat_map(|subtopology| {
        subtopology.operators.iter().map(move |operator| (subtopology, operator))
    })
}

/// The operators that write what an operator reads, directly or through a repartition.
fn predecessors<'a>(
    plan: &'a Plan,
    (subtopology, operator): LocatedOperator<'a>,
) -> impl Iterator<Item = LocatedOperator<'a>> {
    operator.from.iter().filter_map(move |&stream| match subtopology.writer(stream) {
        Some(writer) => Some((subtopology, &subtopology.operators[writer])),
        None => plan.sender(&subtopology.inputs[stream].topic),
    })
}

/// The most repartitions on any path to an operator, including the operator itself. `known` caches answers.
fn depth(
    plan: &Plan,
    (subtopology, operator): LocatedOperator<'_>,
    known: &mut HashMap<*const OperatorSpec, usize>,
) -> usize {
    if let Some(&found) = known.get(&std::ptr::from_ref(operator)) {
        return found;
    }
    let upstream = predecessors(plan, (subtopology, operator));
    let mut found = upstream.map(|before| depth(plan, before, known)).max().unwrap_or(0);
    if matches!(operator.kind, OperatorKind::Repartition(_)) {
        found += 1;
    }
    known.insert(std::ptr::from_ref(operator), found);
    found
}

/// The settings of the step and the sink that have a name, and the digests of the guests that they call.
fn definition(setup: &Setup, manifest: &toml::Table, name: &str) -> Vec<String> {
    let settings = ["step", "sink"].into_iter().filter_map(|kind| manifest.get(kind)?.get(name));
    let guests = setup.plan.guests().filter(|(step, _, calls)| *step == name && !calls.is_empty());
    let digests = guests.map(|(_, guest, _)| setup.components[&guest.component].digest.clone());
    settings.map(toml::Value::to_string).chain(digests).collect()
}

/// Whether an operator can emit a result later than the record that causes it, when a timer fires.
fn delays_results(operator: &OperatorSpec) -> bool {
    match &operator.kind {
        OperatorKind::Aggregate(aggregate) => {
            !matches!(aggregate.emit, Emit::Changes | Emit::PerCommit)
        }
        OperatorKind::StreamJoin(join) => join.join.kind != JoinKind::Inner,
        OperatorKind::Process(_) | OperatorKind::RateLimit(_) | OperatorKind::Lookup(_) => true,
        _ => false,
    }
}
