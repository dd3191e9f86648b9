//! Passes a request on to an application's peers, which are the other nodes that run some of its tasks.

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::task::ResumePoint;
use weir_log::TopicPartition;

use super::request::ApiRequest;
use crate::api::{ApiError, Client};

impl ApiRequest {
    /// Whether the request comes from a peer, which wants only this node's part of the answer.
    pub fn is_from_peer(&self) -> bool {
        self.grant.app.is_some()
    }

    /// Calls `ask` for each peer, unless the request itself comes from a peer. Peers are found in the committed
    /// offsets, so the application need not be running on this node.
    pub fn ask_peers<T: Send>(
        &self,
        ask: impl Fn(&Client) -> Result<T, ApiError> + Sync,
    ) -> Result<Vec<Result<T, ApiError>>, ApiError> {
        if self.is_from_peer() {
            return Ok(Vec::new());
        }
        self.ask_nodes(&self.peers()?, ask)
    }

    /// Calls `ask` for each of these nodes. The answers are in the order of the addresses.
    pub fn ask_nodes<T: Send>(
        &self,
        addresses: &BTreeSet<String>,
        ask: impl Fn(&Client) -> Result<T, ApiError> + Sync,
    ) -> Result<Vec<Result<T, ApiError>>, ApiError> {
        let nodes = BTreeMap::from_iter(addresses.iter().map(|address| (&**address, ())));
        Ok(self.state.app_api(&self.app())?.ask_each(&nodes, |node, ()| ask(node)))
    }

    /// The addresses of the other nodes that last committed for the application's tasks.
    pub fn peers(&self) -> Result<BTreeSet<String>, ApiError> {
        let id = self.app();
        let host = &self.state.host;
        let running = host.hosted_app(&id)?.control.app_status.lock().setup.clone();
        let plan = match &running {
            Some(setup) => &setup.plan,
            None => &host.app(&id)?.current.plan(&id.name)?.1,
        };
        let partitions = plan.inputs().flat_map(|it| {
            (0..it.partitions).map(|partition| TopicPartition::new(&it.topic, partition))
        });
        let partitions = Vec::from_iter(partitions);
        let mut nodes = Vec::new();
        for (at, committed) in
            partitions.iter().zip(host.node.log.last_committed(&plan.group, &partitions)?)
        {
            let stamp = ResumePoint::new(&plan.app_version, at, committed.as_ref())?.stamp;
            if let Some(node) = stamp.and_then(|stamp| stamp.node) {
                nodes.push(node);
            }
        }
        Ok(nodes.into_iter().filter(|node| Some(node) != host.address()).collect())
    }
}
