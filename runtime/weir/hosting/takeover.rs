//! Decides what a first deploy continues from: nothing, or the state that `weir run` has left under its name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use weir_engine::node::{self, StoredPlan};
use weir_plan::{AppVersion, DEFAULT_TENANT, Incompatible, Manifest, Plan, StateLayout};

use super::{Host, Tenant, Version};

/// What ran before a new version: the application's current version, or the last `weir run`.
pub struct Predecessor {
    pub manifest: Manifest,
    pub plan: Plan,
    /// The partition count of each topic that the predecessor read.
    pub partitions: BTreeMap<String, u32>,
}

impl Host {
    /// For an application that is not in the catalog, returns the [`AppVersion`] that its first version
    /// follows. If `weir run` has run under the same name, also returns what it ran.
    pub(super) fn find_predecessor(
        &self,
        tenant: &Tenant,
        name: &str,
        version: &Version,
        reset: &BTreeSet<String>,
    ) -> Result<(AppVersion, Option<Predecessor>)> {
        let log = &*self.node.log;
        let first = tenant.deleted.get(name).copied().unwrap_or(0);
        let mut app_version = AppVersion::new(&tenant.name, first.saturating_sub(1), first);
        // `weir run` always runs as the default tenant. State under an uncleared name is a deleted
        // application's.
        let may_have_run = tenant.name == DEFAULT_TENANT && !tenant.uncleared.contains(name);
        if may_have_run && let Some(stored) = StoredPlan::read(log, &app_version.group(name))? {
            let (manifest, plan) = stored.plan(name)?;
            let number = app_version.number.max(stored.app_version.number);
            let app_version =
                AppVersion { number, first, is_standalone: false, ..stored.app_version };
            return Ok((
                app_version,
                Some(Predecessor { manifest, plan, partitions: stored.partitions }),
            ));
        }
        let (manifest, plan) =
            Version { app_version: app_version.clone(), ..version.clone() }.plan(name)?;
        if may_have_run && node::has_state(log, &plan)? {
            let layout = StateLayout::of(&manifest, &plan);
            let kept = layout.steps().into_iter().filter(|step| !reset.contains(*step));
            let flags = String::from_iter(kept.map(|step| format!(" --reset {step}")));
            ensure!(
                flags.is_empty(),
                Incompatible(format!(
                    "`weir run` has left state under this name, and no plan to check this version against. \
                     Start `weir run` once more with the manifest that it ran, or give up that state with{flags}"
                ))
            );
        }
        app_version.scattered = node::find_scattered_sources(log, &plan)?;
        Ok((app_version, None))
    }
}
