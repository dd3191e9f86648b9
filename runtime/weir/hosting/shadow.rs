//! Starts an application's shadow on this node, and ends it when nobody is watching.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};

use weir_engine::node::{self, State};
use weir_engine::shadow::{Shadow, ShadowReport};
use weir_model::quota::OverQuota;
use weir_plan::StateLayout;

use super::deploy::layout;
use super::{App, AppId, Denial, Host, HostedApp, Upload};

/// A shadow that has not been asked about for this long is dropped.
const LEASE: Duration = Duration::from_secs(30);

/// How long a shadow that is being ended may take to work off its backlog.
const MAX_CATCH_UP: Duration = Duration::from_secs(5);

/// How often to look whether that backlog is gone.
const BACKLOG_POLL: Duration = Duration::from_millis(5);

impl Host {
    /// Starts a shadow of `upload` on this node. `shadow_id` is any text by which the caller names the shadow.
    pub fn begin_shadow(&self, id: &AppId, shadow_id: Option<&str>, upload: &Upload) -> Result<()> {
        let App { current: live, is_paused, .. } = self.app(id)?;
        let hosted = self.hosted_app(id)?;
        ensure!(!is_paused, Denial::Conflict(format!("{} is paused, and reads nothing", id.name)));
        let message = "a shadow runs on the live state, and can neither reset any nor be paused";
        ensure!(upload.reset.is_empty() && !upload.is_paused, Denial::Invalid(message.into()));
        // With the live `AppVersion`, the candidate's steps have the same changelogs as the live steps.
        let (candidate, ..) =
            self.compile_upload(&*self.tenant(&id.tenant)?, id, upload, live.app_version.clone())?;
        let (plan, _) = node::plan_application(&*self.node.log, &candidate).map_err(conflict)?;
        let conflicts = layout(&live, &id.name)?
            .conflicts(&StateLayout::of(&candidate.manifest, &plan), |_| false);
        if let Some(first) = conflicts.first() {
            bail!(Denial::Conflict(format!("the candidate cannot run on the live state: {first}")));
        }
        let setup = hosted.control.app_status.lock().setup.clone();
        let setup = setup.filter(|setup| setup.plan.app_version.number == live.number());
        let setup = setup.with_context(|| {
            Denial::Conflict(format!("{} is not running; see `weir status`", id.name))
        })?;
        let shadow =
            self.node.set_up_shadow((&setup, &live.manifest), &candidate).map_err(conflict)?;
        let mut lease = hosted.shadow_lease.lock();
        let message =
            format!("{} has a shadow already; it ends when its `weir shadow` does", id.name);
        let is_attached = shadow.try_attach(&hosted.debug_hooks);
        ensure!(is_attached, Denial::Conflict(message));
        *lease = (shadow_id.map(String::from), Instant::now());
        Ok(())
    }

    /// Returns the shadow on this node, after telling it what the live tasks have committed. This renews the
    /// shadow's lease.
    pub fn shadow(&self, id: &AppId, shadow_id: Option<&str>) -> Result<Arc<Shadow>> {
        let hosted = self.hosted_app(id)?;
        let shadow = hosted.renew_shadow(id, shadow_id)?;
        if let (State::Failed, Some(reason)) = hosted.state_and_reason(&self.app(id)?) {
            shadow.stop(format_args!(
                "the live version failed: {}",
                reason.lines().next().unwrap_or_default()
            ));
        }
        let app_status = hosted.control.app_status.lock();
        if let Some(live) = app_status
            .setup
            .as_ref()
            .filter(|setup| setup.plan.app_version.number == shadow.live_version)
        {
            for task in app_status.tasks.values().flatten() {
                shadow.note_committed(live, &task.task_progress);
            }
        }
        Ok(shadow)
    }

    /// Ends the shadow on this node once it has worked off its backlog, and returns what it has found.
    pub fn end_shadow(&self, id: &AppId, shadow_id: Option<&str>) -> Result<ShadowReport> {
        let hosted = self.hosted_app(id)?;
        let began = Instant::now();
        let shadow = self.shadow(id, shadow_id)?;
        shadow.detach(&hosted.debug_hooks);
        shadow.close();
        while shadow.has_backlog() {
            if began.elapsed() > MAX_CATCH_UP {
                shadow.stop("it fell behind the live version, and had not caught up at the end");
            }
            std::thread::sleep(BACKLOG_POLL);
        }
        let report = shadow.report();
        shadow.stop("it has ended");
        Ok(report)
    }
}

fn conflict(error: Error) -> Denial {
    Denial::Conflict(format!("{error:#}"))
}

impl HostedApp {
    fn shadow(&self) -> Option<Arc<Shadow>> {
        Shadow::attached_to(&self.debug_hooks)
    }

    /// Renews the lease of the present shadow, and returns the shadow. Fails if `shadow_id` names another.
    fn renew_shadow(&self, id: &AppId, shadow_id: Option<&str>) -> Result<Arc<Shadow>> {
        let (present_id, renewed_at) = &mut *self.shadow_lease.lock();
        let absent = || Denial::Missing(format!("{} has no shadow on this node", id.name));
        let shadow = self.shadow().with_context(absent)?;
        let message = "this shadow has been dropped, and another has begun since";
        ensure!(
            shadow_id.is_none() || shadow_id == present_id.as_deref(),
            Denial::Conflict(message.into())
        );
        *renewed_at = Instant::now();
        Ok(shadow)
    }

    /// Stops the shadow if its lease has run out, the live version has changed, or its state has taken the
    /// tenant over its quota. `version` is the application's present version, or `None` once it is deleted.
    pub(super) fn check_shadow(&self, version: Option<u32>) {
        let Some(shadow) = self.shadow() else { return };
        let quota = self.app_context.account.quotas().state_bytes;
        let used = self.app_context.account.usage().state_bytes;
        if version.is_none() || self.shadow_lease.lock().1.elapsed() > LEASE {
            shadow.stop("nobody is watching it");
            shadow.detach(&self.debug_hooks);
        } else if version != Some(shadow.live_version) {
            shadow.stop("another version was deployed");
        } else if shadow.state_bytes().is_ok_and(|bytes| used + bytes > quota) {
            shadow.stop(OverQuota::State(quota));
        }
    }
}
