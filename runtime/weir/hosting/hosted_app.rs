//! One application's state on this node. Its reconciler and its run write the state, and the API reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::Span;

use weir_engine::capsule::Capsules;
use weir_engine::node::{RunControl, State};
use weir_engine::task::DebugHooks;
use weir_log::Signal;
use weir_model::quota::{Account, AppContext};
use weir_model::record::time;

use super::logs::LogBuffer;
use super::{App, AppId};

/// What this node keeps for one application, across all its versions and runs.
pub struct HostedApp {
    /// Stops and pauses the application's run, and holds the run's status.
    pub control: Arc<RunControl>,
    pub logs: Arc<LogBuffer>,
    pub(super) app_context: Arc<AppContext>,
    pub(super) debug_hooks: Arc<DebugHooks>,
    /// The id of the application's latest shadow, and when a client last asked about that shadow.
    pub(super) shadow_lease: Mutex<(Option<String>, Instant)>,
    /// What is logged within this span goes to `logs`.
    pub(super) span: Span,
    pub(super) reconciler_signal: Arc<Signal>,
    blocker: Mutex<Option<Blocker>>,
    /// Tells the reconciler to retry a failed version without waiting for the back-off to end.
    pub(super) skips_backoff: AtomicBool,
    /// Set once the application is deleted and nothing of it is left on this node.
    pub(super) is_removed: AtomicBool,
}

/// Why a version does not run on this node: it has failed, or the tenant's settings do not allow it.
#[derive(Clone)]
struct Blocker {
    version: u32,
    /// The state that users are shown meanwhile.
    state: State,
    reason: String,
}

impl HostedApp {
    pub(super) fn new(id: &AppId, account: Arc<Account>, capsules: Capsules) -> Self {
        let (logs, span) = LogBuffer::open(id);
        Self {
            control: Arc::default(),
            logs,
            app_context: AppContext::new(account).into(),
            debug_hooks: DebugHooks::with_capsules(capsules),
            shadow_lease: (None, Instant::now()).into(),
            span,
            reconciler_signal: Arc::default(),
            blocker: Mutex::default(),
            skips_backoff: AtomicBool::new(false),
            is_removed: AtomicBool::new(false),
        }
    }

    /// Has the reconciler retry a failed version at once.
    pub(super) fn retry_now(&self) {
        self.skips_backoff.store(true, SeqCst);
        self.reconciler_signal.raise();
    }

    /// Records why a version does not run, and logs the reason unless it is the same as before.
    pub(super) fn set_blocked(&self, version: u32, state: State, reason: String) {
        let old = self.blocker.lock().replace(Blocker { version, state, reason: reason.clone() });
        if old.is_none_or(|old| old.reason != reason) {
            tracing::error!("{reason}");
        }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocker.lock().is_some()
    }

    pub(super) fn clear_blocked(&self) {
        *self.blocker.lock() = None;
    }

    /// The application's state on this node and the reason for that state, as users are shown them.
    pub fn state_and_reason(&self, app: &App) -> (State, Option<String>) {
        let blocker = self.blocker.lock().clone().filter(|it| it.version == app.current.number());
        let (state, reason) = {
            let app_status = self.control.app_status.lock();
            (app_status.state, app_status.reason.clone())
        };
        let over_quota = self.app_context.account.check_state().err().map(|over| over.to_string());
        let draining = app.is_draining().then(|| "it finishes what it has read, for a change that waits on that; `weir resume` calls that off".to_owned());
        let slowed =
            self.app_context.slowed_by(time::now()).map(|over| format!("it is slowed: {over}"));
        match (blocker, state) {
            (Some(Blocker { state, reason, .. }), _) => (state, Some(reason)),
            // The run has ended, and the reconciler has yet to restart it, roll it back or report it.
            (None, State::Failed | State::Stopped) => (State::Created, None),
            (None, _) => (state, reason.or(draining).or(over_quota).or(slowed)),
        }
    }
}
