//! Has an application finish what it has read, before a change that would otherwise lose it.
//!
//! The catalog tells every node to read no more from the sources. Each task says in its offsets that
//! it has stopped. The old version then stays so until the new one has taken its place.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use weir_engine::node::{self, State};
use weir_plan::{Input, Plan};

use super::catalog::{Change, Tenant};
use super::{AppId, Denial, Host};

const PATIENCE: Duration = Duration::from_secs(45);
const ASK_EVERY: Duration = Duration::from_millis(50);

impl Host {
    /// Makes the change that `decide` gives, once nothing reads the sources of `plan`, which is the
    /// current version's, and no record waits in `retired`.
    pub(super) fn change_when_drained<T>(
        &self,
        (id, by): (&AppId, &str),
        (plan, retired): (&Plan, &[&Input]),
        mut decide: impl FnMut(&Tenant) -> Result<(Option<Change>, T)>,
    ) -> Result<T> {
        let busy =
            || Denial::Busy("another change to the application got in first; try again".into());
        let signal = |begins| Change::Drain { app: id.name.clone(), begins };
        let drain = self.registry.change((&id.tenant, by), |tenant| {
            ensure!(tenant.app(&id.name)?.current.number() == plan.app_version.number, busy());
            Ok((Some(signal(true)), (tenant.revision + 1, plan.app_version.number)))
        })?;
        let is_ours = |tenant: &Tenant| {
            tenant.app(&id.name).is_ok_and(|app| app.is_draining() && app.drain == Some(drain))
        };
        let changed = self.wait_for_drain(id, (plan, retired), drain.0).and_then(|()| {
            self.registry.change((&id.tenant, by), |tenant| {
                ensure!(is_ours(tenant), busy());
                decide(tenant)
            })
        });
        if changed.is_err() {
            self.registry.change((&id.tenant, by), |tenant| {
                Ok((is_ours(tenant).then(|| signal(false)), ()))
            })?;
        }
        changed
    }

    fn wait_for_drain(
        &self,
        id: &AppId,
        (plan, retired): (&Plan, &[&Input]),
        drain: u64,
    ) -> Result<()> {
        let (log, hosted, began) = (&*self.node.log, self.hosted(id)?, Instant::now());
        loop {
            // An application that cannot run reads nothing, and will not say so.
            let is_down = hosted.is_hindered()
                && matches!(
                    hosted.control.app_status.lock().state,
                    State::Failed | State::Stopped | State::Created
                );
            let has_stopped = node::has_acknowledged(log, plan, drain)?
                || (is_down && log.members(&plan.group)? == 0);
            let trouble = match has_stopped
                .then(|| node::unfinished_repartition(log, plan, retired))
                .transpose()?
            {
                Some(None) => return Ok(()),
                Some(Some(Input { name, .. })) => format!(
                    "records that it has read still wait for step `{name}`, and this change would lose them"
                ),
                None => {
                    "some of its tasks have not come to rest, which this change needs".to_owned()
                }
            };
            if began.elapsed() > PATIENCE {
                bail!(Denial::Conflict(format!(
                    "{} was given {} s to finish what it has read, but {trouble}. Nothing has changed. Let it \
                     catch up, or mend what stops it, and try again; or use `weir reset`, which reads the sources again",
                    id.name,
                    PATIENCE.as_secs()
                )));
            }
            std::thread::sleep(ASK_EVERY);
        }
    }
}
