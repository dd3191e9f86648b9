//! What all the request handlers of `weir serve` share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::audit_log::AuditLog;
use super::producer_pool::ProducerPool;
use crate::api::{ApiError, AppApi, Credentials};
use crate::hosting::{AppId, Host};

pub struct ApiState {
    pub host: Arc<Host>,
    /// The administrator's token, and the authorities that sign other nodes' certificates.
    pub administrator: Credentials,
    pub audit_log: AuditLog,
    pub producers: ProducerPool,
    /// The semaphore of each limit, by the limit and the tenant.
    semaphores: Mutex<HashMap<(ConcurrencyLimit, String), Arc<Semaphore>>>,
}

/// A bound on how many requests of one kind are worked on at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConcurrencyLimit {
    /// One tenant's requests.
    Requests,
    /// The requests of peers about one tenant's applications. They are counted apart, since a node that is
    /// answering a request waits for its peers.
    PeerRequests,
    /// One tenant's deploys.
    Deploys,
    /// The deploys of all tenants together.
    AllDeploys,
}

impl ConcurrencyLimit {
    fn permits(self) -> usize {
        match self {
            Self::Requests | Self::PeerRequests => 16,
            Self::Deploys => 1,
            Self::AllDeploys => 4,
        }
    }
}

impl ApiState {
    pub fn new(host: Arc<Host>, administrator: Credentials, audit_log: AuditLog) -> Self {
        Self {
            host,
            administrator,
            audit_log,
            producers: ProducerPool::default(),
            semaphores: Mutex::default(),
        }
    }

    pub fn semaphore(&self, limit: ConcurrencyLimit, tenant: &str) -> Arc<Semaphore> {
        self.semaphores
            .lock()
            .entry((limit, tenant.to_owned()))
            .or_insert_with(|| Semaphore::new(limit.permits()).into())
            .clone()
    }

    /// The handle that answers for an application's status and state. It asks peers with a peer token.
    pub fn app_api(&self, id: &AppId) -> Result<AppApi, ApiError> {
        let token = Some(self.host.peer_token(id)?);
        let control = self.host.hosted_app(id)?.control.clone();
        let credentials = Credentials { token, ..self.administrator.clone() };
        Ok(AppApi::new(&id.name, control, self.host.node.log.clone(), credentials))
    }
}
