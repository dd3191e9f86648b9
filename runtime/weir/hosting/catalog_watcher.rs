//! The thread that polls the control topic. It starts a reconciler for each application in the catalog,
//! and wakes the reconciler whenever the application's tenant changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;

use weir_engine::node::{BackgroundThread, Steppable};
use weir_log::Signal;

use super::reconciler::AppReconciler;
use super::{AppId, Host, HostedApp};

/// The consumer of the control topic must be polled now and then, even if no record arrives.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

pub struct CatalogWatcher {
    host: Arc<Host>,
    janitor_signal: Arc<Signal>,
    reconcilers: BTreeMap<AppId, ReconcilerHandle>,
}

/// A running reconciler. Dropping the handle stops the reconciler's thread.
struct ReconcilerHandle {
    hosted: Arc<HostedApp>,
    /// The tenant's revision when the reconciler was last woken.
    revision: u64,
    _thread: BackgroundThread,
}

impl CatalogWatcher {
    pub fn new(host: Arc<Host>, janitor_signal: Arc<Signal>) -> Self {
        Self { host, janitor_signal, reconcilers: BTreeMap::new() }
    }

    /// Drops the reconcilers that have cleaned up after a deleted application. Returns whether this node
    /// has forgotten any application as a result.
    fn drop_finished_reconcilers(&mut self) -> bool {
        let mut has_removed = false;
        let finished =
            self.reconcilers.extract_if(.., |_, handle| handle.hosted.is_removed.load(SeqCst));
        for (id, _handle) in finished {
            has_removed |= self.host.apps.lock().remove(&id).is_some();
        }
        has_removed
    }

    fn start_reconciler(&mut self, id: AppId) -> Result<()> {
        let hosted = self.host.hosted_app(&id)?;
        let reconciler = AppReconciler::new(self.host.clone(), id.clone(), hosted.clone());
        let thread =
            hosted.span.in_scope(|| BackgroundThread::start("weir-reconciler", reconciler))?;
        self.reconcilers.insert(id, ReconcilerHandle { hosted, revision: 0, _thread: thread });
        Ok(())
    }

    fn wake_reconcilers_of_changed_tenants(&mut self) {
        for (id, handle) in &mut self.reconcilers {
            let revision = self.host.control_topic.catalog().tenant(&id.tenant).revision;
            debug_assert!(
                revision >= handle.revision,
                "the revision of {id}'s tenant went back from {} to {revision}",
                handle.revision
            );
            if revision != handle.revision {
                handle.revision = revision;
                handle.hosted.reconciler_signal.raise();
            }
        }
    }
}

impl Steppable for CatalogWatcher {
    fn signal(&self) -> Arc<Signal> {
        self.host.control_topic.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        let host = self.host.clone();
        let has_changed = host.control_topic.poll();
        let has_removed = self.drop_finished_reconcilers();
        if has_changed || has_removed {
            self.janitor_signal.raise();
        }
        for tenant in host.tenants() {
            // This call applies the tenant's latest quotas to its running applications.
            host.tenant_state(&tenant.name);
            for name in tenant.apps.keys() {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                if !self.reconcilers.contains_key(&id)
                    && let Err(error) = self.start_reconciler(id)
                {
                    tracing::warn!("cannot start {}/{name}: {error:#}", tenant.name);
                }
            }
        }
        self.wake_reconcilers_of_changed_tenants();
        // A request may have added an entry for an application that was deleted before it had a reconciler.
        host.apps.lock().retain(|id, _| self.reconcilers.contains_key(id) || host.app(id).is_ok());
        MAX_POLL_INTERVAL
    }
}
