//! Follows the control topic, and sees that each application has a steward.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;

use weir_engine::node::{Background, Steppable};
use weir_log::Signal;

use super::reconciler::AppReconciler;
use super::{AppId, Host, Hosted};

/// The reader must be polled now and then.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct CatalogWatcher {
    host: Arc<Host>,
    janitor: Arc<Signal>,
    stewards: BTreeMap<AppId, Post>,
}

struct Post {
    hosted: Arc<Hosted>,
    /// The revision of its tenant that it was last told of.
    revision: u64,
    _thread: Background,
}

impl CatalogWatcher {
    pub fn new(host: Arc<Host>, janitor: Arc<Signal>) -> Self {
        Self { host, janitor, stewards: BTreeMap::new() }
    }

    fn appoint(&mut self, id: AppId) -> Result<()> {
        let hosted = self.host.hosted(&id)?;
        let steward = AppReconciler::new(self.host.clone(), id.clone(), hosted.clone());
        let thread = hosted.span.in_scope(|| Background::start("weir-steward", steward))?;
        self.stewards.insert(id, Post { hosted, revision: 0, _thread: thread });
        Ok(())
    }
}

impl Steppable for CatalogWatcher {
    fn signal(&self) -> Arc<Signal> {
        self.host.registry.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        let (host, has_news) = (self.host.clone(), self.host.registry.poll());
        let gone = self.stewards.extract_if(.., |_, post| post.hosted.is_gone.load(SeqCst));
        let gone = gone.filter_map(|(id, _)| host.apps.lock().remove(&id)).count();
        if has_news || gone > 0 {
            self.janitor.raise();
        }
        for tenant in host.tenants() {
            host.seat(&tenant.name);
            for name in tenant.apps.keys() {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                if !self.stewards.contains_key(&id)
                    && let Err(error) = self.appoint(id)
                {
                    tracing::warn!("cannot start {}/{name}: {error:#}", tenant.name);
                }
            }
        }
        for (id, post) in &mut self.stewards {
            let revision = host.registry.catalog().tenant(&id.tenant).revision;
            if std::mem::replace(&mut post.revision, revision) != revision {
                post.hosted.signal.raise();
            }
        }
        // One that was asked about, and deleted before it had a steward.
        host.apps.lock().retain(|id, _| self.stewards.contains_key(id) || host.app(id).is_ok());
        LONGEST_WAIT
    }
}
