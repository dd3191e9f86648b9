//! Checks that a candidate can be given the live tasks' input, and pairs the two versions' subtopologies.

use anyhow::{Result, ensure};

use weir_plan::{Input, Plan};

use crate::restore::have_same_inputs;
use crate::task::Setup;

/// For each subtopology of the live version, the index of the candidate's that has the same inputs.
pub fn find(live: &Setup, candidate: &Setup) -> Result<Vec<usize>> {
    // The candidate is given the live version's decoded records and watermarks. So the two must agree in their
    // decoding guests, and in what idle inputs do to watermarks.
    let decoding_guest = |setup: &Setup, input: &Input| {
        let guest = input.source()?.guest.as_ref()?;
        Some((setup.components[&guest.component].digest.clone(), guest.config.json.clone()))
    };
    let idleness =
        |input: &Input| input.source().map(|source| (source.idle_timeout, input.idle_lag));
    let is_alike = |old: &Input, new: &Input| {
        old.has_same_read_settings(new)
            && idleness(old) == idleness(new)
            && decoding_guest(live, old) == decoding_guest(candidate, new)
    };
    for (old, _) in live.plan.read_topics() {
        let mut new_inputs = candidate.plan.read_topics();
        let namesake = new_inputs.find(|(new, _)| new.name == old.name && new.topic == old.topic);
        ensure!(
            namesake.is_none_or(|(new, _)| is_alike(old, new)),
            "the candidate cannot be given the live tasks' input, since {} `{}` decodes, keys or times it \
             otherwise, or differs in `idle` or `advance-when-idle`",
            old.noun(),
            old.name
        );
    }

    let counterpart = |old| {
        candidate.plan.subtopologies.iter().position(|new| have_same_inputs(old, new, is_alike))
    };
    let counterparts = Vec::from_iter(live.plan.subtopologies.iter().filter_map(counterpart));
    let is_all_paired = |plan: &Plan| plan.subtopologies.len() == counterparts.len();
    let mut globals = live.plan.global_tables.iter().zip(&candidate.plan.global_tables);
    ensure!(
        is_all_paired(&live.plan)
            && is_all_paired(&candidate.plan)
            && live.plan.global_tables.len() == candidate.plan.global_tables.len()
            && globals.all(|(old, new)| old.name == new.name && is_alike(old, new)),
        "the candidate cannot be given the live tasks' input, since its sources, tables or repartitions are \
         not those of the live version; compare the two with `weir check`"
    );
    Ok(counterparts)
}
