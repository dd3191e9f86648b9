//! The one check that a version can follow another, for `weir deploy`, `weir run` and the library.

pub(crate) mod layout;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use self::layout::{Clash, Layout};
use crate::invalid::Invalid;
use crate::topology::app_version::{AppVersion, Rewind};
use crate::topology::{Input, Plan, Role, Source, Start};

/// A version cannot take the place of the one before it as things stand. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Incompatible(pub String);

/// Refuses a version that would orphan or misread the state of any step that is not in `reset`.
pub fn check_compatibility(
    old: Option<&Layout>,
    new: &Layout,
    reset: &BTreeSet<String>,
) -> Result<()> {
    let known: BTreeSet<_> = old.into_iter().chain([new]).flat_map(Layout::steps).collect();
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
        conflicts.iter().any(|conflict| matches!(conflict.clash, Clash::Migrated { .. }));
    let other =
        if is_migrated { "Use code of that state version, or" } else { "Undo that change, or" };
    ensure!(
        conflicts.is_empty(),
        Incompatible(format!("{reasons}\n{other} give up that state with{flags}"))
    );
    Ok(())
}

/// The repartitions that `new` would never read. What waits in them must be processed first.
pub fn retired_repartitions<'a>(old: &'a Plan, new: &Plan) -> Vec<&'a Input> {
    old.repartitions().filter(|old| new.repartitions().all(|new| new.topic != old.topic)).collect()
}

/// Has the tables and seeds of steps that start afresh read from their start.
pub fn refill_tables(app_version: &mut AppVersion, plan: &Plan, is_fresh: impl Fn(&str) -> bool) {
    for input in plan.inputs().filter(|input| is_fresh(&input.name)) {
        let fills = |source: &Source| source.is_table || input.role == Role::Preloaded;
        if input.source().is_some_and(|source| fills(source) && source.start == Start::Earliest) {
            let rewind =
                Rewind { version: app_version.number, offsets: Vec::new(), is_skip: false };
            app_version.rewinds.insert(input.topic.clone(), rewind);
        }
    }
}
