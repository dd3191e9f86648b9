//! Follows the paths that records take through a plan, across its repartitions.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use weir_plan::{Emit, JoinKind, OperatorKind, OperatorSpec, Plan, Subtopology};

use crate::task::Setup;

/// The most repartitions that one record can pass.
pub fn repartition_depth(plan: &Plan) -> usize {
    let mut known = HashMap::new();
    all_operators(plan).map(|operator| depth(plan, operator, &mut known)).max().unwrap_or(0)
}

/// The changelogs of the operators that can delay results on their way through a step or a sink in
/// which two versions differ. Each version comes with the TOML of its manifest.
pub fn delays_before_edits(versions: [(&Setup, &str); 2]) -> Result<BTreeSet<String>> {
    let [(live, live_toml), (candidate, candidate_toml)] = versions;
    let manifests: [toml::Table; 2] = [live_toml.parse()?, candidate_toml.parse()?];
    let is_edited = |name: &str| {
        definition(live, &manifests[0], name) != definition(candidate, &manifests[1], name)
    };
    let mut changelogs = BTreeSet::new();
    for plan in [&live.plan, &candidate.plan] {
        let mut queue =
            Vec::from_iter(all_operators(plan).filter(|(_, operator)| is_edited(&operator.name)));
        let mut seen = HashSet::new();
        while let Some((subtopology, operator)) = queue.pop() {
            if seen.insert(std::ptr::from_ref(operator)) {
                changelogs.extend(operator.changelog.clone().filter(|_| delays_results(operator)));
                queue.extend(feeders(plan, (subtopology, operator)));
            }
        }
    }
    Ok(changelogs)
}

type Located<'a> = (&'a Subtopology, &'a OperatorSpec);

fn all_operators(plan: &Plan) -> impl Iterator<Item = Located<'_>> {
    plan.subtopologies
        .iter()
        .flat_map(|own| own.operators.iter().map(move |operator| (own, operator)))
}

/// The nodes that write what a node reads, directly or through a repartition.
fn feeders<'a>(plan: &'a Plan, (own, operator): Located<'a>) -> impl Iterator<Item = Located<'a>> {
    operator.from.iter().filter_map(move |&stream| match own.writer(stream) {
        Some(writer) => Some((own, &own.operators[writer])),
        None => plan.sender(&own.inputs[stream].topic),
    })
}

fn depth(
    plan: &Plan,
    (own, operator): Located<'_>,
    known: &mut HashMap<*const OperatorSpec, usize>,
) -> usize {
    if let Some(&found) = known.get(&std::ptr::from_ref(operator)) {
        return found;
    }
    let before = feeders(plan, (own, operator)).map(|feeder| depth(plan, feeder, known)).max();
    let found = before.unwrap_or(0)
        + usize::from(matches!(operator.kind, OperatorKind::Repartition { .. }));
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
