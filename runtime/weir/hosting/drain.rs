//! Drains an application: has it finish the records that it has read, before a change that would lose them.
//!
//! A record in the control topic tells every node to stop reading the application's sources. Each task
//! acknowledges the drain in the metadata of its committed offsets, and goes on with its repartition topics.
//! Once those are empty, the change is made. The old version stays drained until the new one replaces it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use weir_engine::node::{self, State};
use weir_plan::{Input, Plan};

use super::catalog::{Change, DrainRequest};
use super::{AppId, Denial, Host, Tenant};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Host {
    /// Makes the change that `decide` gives, once no task reads the sources and no record waits in the
    /// `retired` repartition topics. `plan` is the current version's. On failure, the drain is called off.
    pub(super) fn change_when_drained<T>(
        &self,
        id: &AppId,
        by: &str,
        plan: &Plan,
        retired: &[&Input],
        mut decide: impl FnMut(&Tenant) -> Result<(Option<Change>, T)>,
    ) -> Result<T> {
        let busy =
            || Denial::Busy("another change to the application got in first; try again".into());
        let drain_change = |begins| Change::Drain { app: id.name.clone(), begins };
        let version = plan.app_version.number;
        let drain = self.control_topic.change_returning(&id.tenant, by, |tenant| {
            ensure!(tenant.app(&id.name)?.current.number() == version, busy());
            Ok((Some(drain_change(true)), DrainRequest { id: tenant.revision + 1, version }))
        })?;
        let is_still_draining = |tenant: &Tenant| {
            tenant.app(&id.name).is_ok_and(|app| app.is_draining() && app.drain == Some(drain))
        };
        let changed = self.wait_for_drain(id, plan, retired, drain.id).and_then(|()| {
            self.control_topic.change_returning(&id.tenant, by, |tenant| {
                ensure!(is_still_draining(tenant), busy());
                decide(tenant)
            })
        });
        if changed.is_err() {
            self.control_topic.change(&id.tenant, by, |tenant| {
                Ok(is_still_draining(tenant).then(|| drain_change(false)))
            })?;
        }
        changed
    }

    fn wait_for_drain(
        &self,
        id: &AppId,
        plan: &Plan,
        retired: &[&Input],
        drain_id: u64,
    ) -> Result<()> {
        let log = &*self.node.log;
        let hosted = self.hosted_app(id)?;
        let started_at = Instant::now();
        loop {
            // An application that cannot run reads nothing, but will never acknowledge the drain.
            let is_down = hosted.is_blocked()
                && matches!(
                    hosted.control.app_status.lock().state,
                    State::Failed | State::Stopped | State::Created
                );
            let has_stopped_reading = node::has_acknowledged_drain(log, plan, drain_id)?
                || (is_down && log.member_count(&plan.group)? == 0);
            let obstacle = if has_stopped_reading {
                let Some(Input { name, .. }) = node::unfinished_repartition(log, plan, retired)?
                else {
                    return Ok(());
                };
                format!(
                    "records that it has read still wait for step `{name}`, and this change would lose them"
                )
            } else {
                "some of its tasks have not come to rest, which this change needs".to_owned()
            };
            if started_at.elapsed() > DRAIN_TIMEOUT {
                bail!(Denial::Conflict(format!(
                    "{} was given {} s to finish what it has read, but {obstacle}. Nothing has changed. Let it \
                     catch up, or mend what stops it, and try again; or use `weir reset`, which reads the sources again",
                    id.name,
                    DRAIN_TIMEOUT.as_secs()
                )));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
