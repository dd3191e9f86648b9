//! Puts a question to the other nodes that run part of an application.

use std::collections::BTreeMap;

use super::gate::Call;
use crate::api::{Client, Refusal};
use crate::log::TopicPartition;
use crate::task::Inherited;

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
        let (id, host) = (self.app(), &self.gate.host);
        if self.is_of_peer() {
            return Ok(Vec::new());
        }
        let running = host.hosted(&id)?.control.board.lock().setup.clone();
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
                Inherited::new(&plan.edition, at, committed.as_ref())?.stamp.and_then(|it| it.node),
            );
        }
        let others =
            nodes.iter().filter(|&node| Some(node) != host.address()).map(|node| (&**node, ()));
        Ok(self.gate.served(&id)?.ask_each(&BTreeMap::from_iter(others), |node, ()| ask(node)))
    }
}
