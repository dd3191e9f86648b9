//! Checks that one version of an application can follow another. `weir deploy`, `weir run` and the library
//! all use this check.
//!
//! - `layout`: what each changelog's entries mean, and the conflicts between two versions.
//! - `lineage`: where an operator's keys and rows come from.

pub(crate) mod layout;
mod lineage;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use self::layout::{ConflictReason, StateLayout};
use crate::diagnostics::Invalid;
use crate::topology::Plan;
use crate::topology::app_version::{AppVersion, Rewind};
use crate::topology::inputs::{Input, InputRole, StartPosition};

/// The error for a version that cannot replace the one before it as things stand. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Incompatible(pub String);

/// Refuses a version that would orphan or misread the state of any step that is not in `reset`.
pub fn check_compatibility(
    old: Option<&StateLayout>,
    new: &StateLayout,
    reset: &BTreeSet<String>,
) -> Result<()> {
    let known: BTreeSet<_> = old.into_iter().chain([new]).flat_map(StateLayout::steps).collect();
    if let Some(step) = reset.iter().find(|step| !known.contains(step.as_str())) {
        let known = Vec::from_iter(known).join("`, `");
        let message = format!(
            "there is no step {step:?} with state to reset; those with state are `{known}`"
        );
        return Err(Invalid(message).into());
    }
    let Some(old) = old else { return Ok(()) };
    let conflicts = old.conflicts(new, |step| reset.contains(step));
    let reasons = Vec::from_iter(conflicts.iter().map(ToString::to_string)).join("\n");
    let flags =
        String::from_iter(conflicts.iter().map(|conflict| format!(" --reset {}", conflict.step)));
    let is_migrated =
        conflicts.iter().any(|conflict| matches!(conflict.reason, ConflictReason::Migrated { .. }));
    let alternative =
        if is_migrated { "Use code of that state version, or" } else { "Undo that change, or" };
    ensure!(
        conflicts.is_empty(),
        Incompatible(format!("{reasons}\n{alternative} give up that state with{flags}"))
    );
    Ok(())
}

/// The repartitions of `old` with records that `new` would never process, which must be processed first. They are
/// those that `new` does not read, and the shared ones that lose a step.
pub fn retired_repartitions<'a>(old: &'a Plan, new: &Plan) -> Vec<&'a Input> {
    let is_taken_over = |old: &Input, new: &Input| {
        old.topic == new.topic && shared_by(old).all(|step| shared_by(new).any(|it| it == step))
    };
    old.repartitions()
        .filter(|old| !new.repartitions().any(|new| is_taken_over(old, new)))
        .collect()
}

/// The names that mark each step's records in a shared repartition. A reset gives a step a new name.
fn shared_by(input: &Input) -> impl Iterator<Item = &str> {
    let shared = input.receiver().filter(|receiver| receiver.shared_in_version.is_some());
    shared.into_iter().flat_map(|receiver| &receiver.sources).map(|source| &*source.name)
}

/// Rewinds the topic of each table and seed to its start, if `is_fresh` says that the table or the seeded
/// step begins with empty state.
pub fn rewind_fresh_tables(
    app_version: &mut AppVersion,
    plan: &Plan,
    is_fresh: impl Fn(&str) -> bool,
) {
    for input in plan.inputs().filter(|input| is_fresh(&input.name)) {
        if let Some(source) = input.source()
            && (source.is_table || input.role == InputRole::Preloaded)
            && source.start == StartPosition::Earliest
        {
            let rewind =
                Rewind { version: app_version.number, offsets: Vec::new(), is_skip: false };
            app_version.rewinds.insert(input.topic.clone(), rewind);
        }
    }
}
