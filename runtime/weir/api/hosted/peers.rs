//! Puts a question to the other nodes that run part of an application.

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::task::Inherited;
use weir_log::TopicPartition;

use super::gate::Call;
use crate::api::{Client, Refusal};

impl Call {
    /// Whether another node is asking, which wants only this one's part.
    pub fn is_of_peer(&self) -> bool {
        self.grant.app.is_some()
    }

    /// They are those that last committed for its tasks, so it need not be running here.
    pub fn ask_peers<T: Send>(
        &self,
        ask: impl Fn(&Client) -> Result<T, Refusal> + Sync,
    ) -> Result<Vec<Result<T, Refusal>>, Refusal> {
        if self.is_of_peer() {
            return Ok(Vec::new());
        }
        self.ask_nodes(&self.peers()?, ask)
    }

    /// The answers are in the order of the addresses.
    pub fn ask_nodes<T: Send>(
        &self,
        addresses: &BTreeSet<String>,
        ask: impl Fn(&Client) -> Result<T, Refusal> + Sync,
    ) -> Result<Vec<Result<T, Refusal>>, Refusal> {
        let nodes = BTreeMap::from_iter(addresses.iter().map(|address| (&**address, ())));
        Ok(self.gate.served(&self.app())?.ask_each(&nodes, |node, ()| ask(node)))
    }

    /// The addresses of the other nodes that last committed for the application's tasks.
    pub fn peers(&self) -> Result<BTreeSet<String>, Refusal> {
        let (id, host) = (self.app(), &self.gate.host);
        let running = host.hosted(&id)?.control.app_status.lock().setup.clone();
        let plan = match &running {
            Some(setup) => &setup.plan,
            None => &host.app(&id)?.current.plan(&id.name)?.1,
        };
        let partitions = plan.inputs().flat_map(|it| {
            (0..it.partitions).map(|partition| TopicPartition::new(&it.topic, partition))
        });
        let (partitions, mut nodes) = (Vec::from_iter(partitions), Vec::new());
        for (at, committed) in
            partitions.iter().zip(host.node.log.last_committed(&plan.group, &partitions)?)
        {
            nodes.extend(
                Inherited::new(&plan.app_version, at, committed.as_ref())?
                    .stamp
                    .and_then(|it| it.node),
            );
        }
        Ok(nodes.into_iter().filter(|node| Some(node) != host.address()).collect())
    }
}
