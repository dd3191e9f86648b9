//! How an application stands on this node, for its steward to post and anyone to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::Span;

use weir_engine::capsule::Capsules;
use weir_engine::node::{Control, State};
use weir_engine::task::DebugHooks;
use weir_log::Signal;
use weir_model::quota::{Account, AppContext};
use weir_model::record::time;

use super::logs::Ring;
use super::{App, AppId};

pub struct Hosted {
    pub control: Arc<Control>,
    pub ring: Arc<Ring>,
    pub(super) app_context: Arc<AppContext>,
    pub(super) debug_hooks: Arc<DebugHooks>,
    /// The id of its latest shadow, and when that was last asked about.
    pub(super) shadow_lease: Mutex<(Option<String>, Instant)>,
    pub(super) span: Span,
    /// The steward's.
    pub(super) signal: Arc<Signal>,
    hindrance: Mutex<Option<Hindrance>>,
    /// The next try is not to wait.
    pub(super) is_hurried: AtomicBool,
    /// The application is deleted, and nothing of it is left on this node.
    pub(super) is_gone: AtomicBool,
}

/// Why a version does not run.
#[derive(Clone)]
struct Hindrance {
    version: u32,
    state: State,
    reason: String,
}

impl Hosted {
    pub(super) fn new(id: &AppId, account: Arc<Account>, capsules: Capsules) -> Self {
        let (ring, span) = Ring::open(id);
        let (control, signal, hindrance, is_hurried, is_gone) = Default::default();
        Self {
            control,
            ring,
            app_context: AppContext::new(account).into(),
            debug_hooks: DebugHooks::keeping(capsules),
            shadow_lease: (None, Instant::now()).into(),
            span,
            signal,
            hindrance,
            is_hurried,
            is_gone,
        }
    }

    pub(super) fn hurry(&self) {
        self.is_hurried.store(true, SeqCst);
        self.signal.raise();
    }

    /// Logs the reason too, unless that is no news.
    pub(super) fn hinder(&self, version: u32, state: State, reason: String) {
        let old =
            self.hindrance.lock().replace(Hindrance { version, state, reason: reason.clone() });
        if old.is_none_or(|old| old.reason != reason) {
            tracing::error!("{reason}");
        }
    }

    pub(super) fn is_hindered(&self) -> bool {
        self.hindrance.lock().is_some()
    }

    pub(super) fn recover(&self) {
        *self.hindrance.lock() = None;
    }

    /// Its state and the reason for that, as its owner is to see them.
    pub fn task_progress(&self, app: &App) -> (State, Option<String>) {
        let hindrance =
            self.hindrance.lock().clone().filter(|it| it.version == app.current.number());
        let (state, reason) = {
            let app_status = self.control.app_status.lock();
            (app_status.state, app_status.reason.clone())
        };
        let over = self.app_context.account.check_state().err().map(|over| over.to_string());
        let draining = app.is_draining().then(|| "it finishes what it has read, for a change that waits on that; `weir resume` calls that off".to_owned());
        let slowed =
            self.app_context.slowed_by(time::now()).map(|over| format!("it is slowed: {over}"));
        match (hindrance, state) {
            (Some(Hindrance { state, reason, .. }), _) => (state, Some(reason)),
            // The steward has yet to say what comes of that.
            (None, State::Failed | State::Stopped) => (State::Created, None),
            (None, _) => (state, reason.or(draining).or(over).or(slowed)),
        }
    }
}
