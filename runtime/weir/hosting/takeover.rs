//! Decides what a first deploy goes on from: nothing, or the state that `weir run` has left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use weir_engine::node::{self, StoredPlan};
use weir_plan::{AppVersion, DEFAULT_TENANT, Incompatible, Layout, Manifest, Plan};

use super::catalog::Tenant;
use super::{Host, Version};

/// What ran before a version.
pub struct Predecessor {
    pub manifest: Manifest,
    pub plan: Plan,
    /// The partition count of each topic that it read.
    pub partitions: BTreeMap<String, u32>,
}

impl Host {
    /// Returns the edition that a first version follows, and what ran as that, if anything did.
    pub(super) fn predecessor(
        &self,
        tenant: &Tenant,
        name: &str,
        (version, reset): (&Version, &BTreeSet<String>),
    ) -> Result<(AppVersion, Option<Predecessor>)> {
        let (log, first) = (&*self.node.log, tenant.deleted.get(name).copied().unwrap_or(0));
        let mut app_version = AppVersion::new(&tenant.name, first.saturating_sub(1), first);
        let may_have_run = tenant.name == DEFAULT_TENANT && !tenant.uncleared.contains(name);
        if may_have_run && let Some(stored) = StoredPlan::read(log, &app_version.group(name))? {
            let (manifest, plan) = stored.plan(name)?;
            let version = app_version.number.max(stored.app_version.number);
            let app_version =
                AppVersion { number: version, first, is_standalone: false, ..stored.app_version };
            return Ok((
                app_version,
                Some(Predecessor { manifest, plan, partitions: stored.partitions }),
            ));
        }
        let (manifest, plan) =
            Version { app_version: app_version.clone(), ..version.clone() }.plan(name)?;
        if may_have_run && node::has_state(log, &plan)? {
            let layout = Layout::of(&manifest, &plan);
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
        app_version.scattered = node::find_scattered(log, &plan)?;
        Ok((app_version, None))
    }
}
