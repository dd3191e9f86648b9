//! Starts an application's shadow on this node, and ends it when nobody is watching.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};

use weir_engine::node::{self, State};
use weir_engine::shadow::{Shadow, ShadowReport};
use weir_model::quota::OverQuota;
use weir_plan::Layout;

use super::deploy::layout;
use super::{App, AppId, Denial, Host, Hosted, Upload};

/// A shadow that has not been asked about for so long is dropped.
const LEASE: Duration = Duration::from_secs(30);

/// How long one that is ended may take over what it has yet to compare.
const LONGEST_DRAIN: Duration = Duration::from_secs(5);

impl Host {
    pub fn begin_shadow(&self, id: &AppId, own: Option<&str>, upload: &Upload) -> Result<()> {
        let (App { current: live, is_paused, .. }, hosted) = (self.app(id)?, self.hosted(id)?);
        ensure!(!is_paused, Denial::Conflict(format!("{} is paused, and reads nothing", id.name)));
        let message = "a shadow runs on the live state, and can neither reset any nor be paused";
        ensure!(upload.reset.is_empty() && !upload.is_paused, Denial::Invalid(message.into()));
        // Its edition gives its steps the live ones' changelogs.
        let (candidate, ..) =
            self.prepare(&*self.tenant(&id.tenant)?, id, upload, live.app_version.clone())?;
        let (plan, _) = node::plan(&*self.node.log, &candidate).map_err(conflict)?;
        let conflicts =
            layout(&live, &id.name)?.conflicts(&Layout::of(&candidate.manifest, &plan), |_| false);
        if let Some(first) = conflicts.first() {
            bail!(Denial::Conflict(format!("the candidate cannot run on the live state: {first}")));
        }
        let setup = hosted.control.app_status.lock().setup.clone();
        let setup = setup.filter(|it| it.plan.app_version.number == live.number());
        let setup = setup.with_context(|| {
            Denial::Conflict(format!("{} is not running; see `weir status`", id.name))
        })?;
        let shadow = self.node.shadow((&setup, &live.manifest), &candidate).map_err(conflict)?;
        let mut lease = hosted.shadow_lease.lock();
        let mut place = hosted.debug_hooks.shadow.lock();
        let message =
            format!("{} has a shadow already; it ends when its `weir shadow` does", id.name);
        ensure!(place.as_ref().is_none_or(|old| !old.is_open()), Denial::Conflict(message));
        (*place, *lease) = (Some(shadow), (own.map(String::from), Instant::now()));
        Ok(())
    }

    /// The shadow on this node, once it has heard how the live tasks stand. This renews its lease.
    pub fn shadow(&self, id: &AppId, own: Option<&str>) -> Result<Arc<Shadow>> {
        let hosted = self.hosted(id)?;
        let shadow = hosted.renew_shadow(id, own)?;
        if let (State::Failed, Some(reason)) = hosted.task_progress(&self.app(id)?) {
            shadow.stop(format_args!(
                "the live version failed: {}",
                reason.lines().next().unwrap_or_default()
            ));
        }
        let app_status = hosted.control.app_status.lock();
        if let Some(live) =
            app_status.setup.as_ref().filter(|it| it.plan.app_version.number == shadow.live_version)
        {
            for task in app_status.tasks.values().flatten() {
                shadow.note_committed(live, &task.task_progress);
            }
        }
        Ok(shadow)
    }

    pub fn end_shadow(&self, id: &AppId, own: Option<&str>) -> Result<ShadowReport> {
        let (hosted, began) = (self.hosted(id)?, Instant::now());
        let shadow = self.shadow(id, own)?;
        hosted.drop_shadow(&shadow);
        shadow.close();
        while shadow.has_backlog() {
            if began.elapsed() > LONGEST_DRAIN {
                shadow.stop("it fell behind the live version, and had not caught up at the end");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let report = shadow.report();
        shadow.stop("it has ended");
        Ok(report)
    }
}

fn conflict(error: Error) -> Denial {
    Denial::Conflict(format!("{error:#}"))
}

impl Hosted {
    fn shadow(&self) -> Option<Arc<Shadow>> {
        self.debug_hooks.shadow.lock().clone()
    }

    /// The present shadow, unless the caller's `own` is another. Without one, any will do.
    fn renew_shadow(&self, id: &AppId, own: Option<&str>) -> Result<Arc<Shadow>> {
        let (present, heard_at) = &mut *self.shadow_lease.lock();
        let absent = || Denial::Missing(format!("{} has no shadow on this node", id.name));
        let shadow = self.shadow().with_context(absent)?;
        let message = "this shadow has been dropped, and another has begun since";
        ensure!(own.is_none() || own == present.as_deref(), Denial::Conflict(message.into()));
        *heard_at = Instant::now();
        Ok(shadow)
    }

    fn drop_shadow(&self, shadow: &Arc<Shadow>) {
        self.debug_hooks.shadow.lock().take_if(|it| Arc::ptr_eq(it, shadow));
    }

    /// `version` is the application's, if it still has one.
    pub(super) fn tend_shadow(&self, version: Option<u32>) {
        let Some(shadow) = self.shadow() else { return };
        let (most, used) = (
            self.app_context.account.quotas().state_bytes,
            self.app_context.account.metered().state_bytes,
        );
        if version.is_none() || self.shadow_lease.lock().1.elapsed() > LEASE {
            shadow.stop("nobody is watching it");
            self.drop_shadow(&shadow);
        } else if version != Some(shadow.live_version) {
            shadow.stop("another version was deployed");
        } else if shadow.state_bytes().is_ok_and(|bytes| used + bytes > most) {
            shadow.stop(OverQuota::State(most));
        }
    }
}
