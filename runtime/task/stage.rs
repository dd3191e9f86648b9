//! One node of one task, at work.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::clocks::ClockRule;
use super::setup::{Setup, TaskId};
use crate::operators::repartition::Sender;
use crate::operators::{
    Fittings, Flow, NodeState, Operator, Rows, SharedState, Tally, Timeline, build,
};
use crate::record::Batch;
use crate::record::time::Millis;
use crate::sandbox::{Binding, Component, Journal, World};
use crate::state::{Shard, Store};
use crate::topology::{Guest, Node, NodeKind, TableRef};

pub struct Stage {
    pub rule: ClockRule,
    pub timeline: Timeline,
    /// The units of the last batch in which it had timers due.
    pub held: Vec<u32>,
    /// Its earliest event-time timer, when it was last asked.
    pub first_timer: Option<Millis>,
    /// The same, of processing time.
    pub first_alarm: Option<Millis>,
    /// What it reads, if that is more than one stream.
    pub merged: Flow,
    pub state: Option<(SharedState, Shard)>,
    /// If it is a table.
    rows: Option<Rows>,
    /// What its guests have logged and measured, and what it has remarked, in this batch.
    pub journal: Arc<Mutex<Journal>>,
    pub tally: Tally,
    /// The late records of this batch, each with its unit, unless it has a topic of its own for them.
    pub late: Vec<(u32, Batch)>,
    /// If it has guests.
    pub world: Option<Arc<World>>,
    pub work: Work,
}

pub enum Work {
    Merge,
    Operator(Box<dyn Operator>),
    /// Writes to its topic's buffer.
    Sink,
    Repartition(Sender),
}

impl Stage {
    /// For the node after those of `earlier`.
    pub fn new(setup: &Setup, id: TaskId, earlier: &[Self], shard: Option<Shard>) -> Result<Self> {
        let node = &setup.subtopology(id).nodes[earlier.len()];
        let state = shard.zip(node.changelog.as_ref()).map(|(shard, topic)| {
            let store = Store::new(shard.clone(), setup.cache_bytes());
            (NodeState::shared(store, (topic.clone(), setup.topics[topic].clone())), shard)
        });
        Self::around(setup, id, earlier, state)
    }

    /// The same, with state that is open already.
    pub fn around(
        setup: &Setup,
        id: TaskId,
        earlier: &[Self],
        state: Option<(SharedState, Shard)>,
    ) -> Result<Self> {
        let subtopology = setup.subtopology(id);
        let (index, node) = (earlier.len(), &subtopology.nodes[earlier.len()]);
        let shared = state.as_ref().map(|(state, _)| state.clone());
        let rows = match (&node.kind, shared.clone()) {
            (NodeKind::Table(table), Some(state)) => {
                let has_readers = subtopology
                    .nodes
                    .iter()
                    .any(|node| node.tables.contains(&TableRef::Node(index)));
                Some(Rows::new(state, table.retention, has_readers))
            }
            _ => None,
        };
        let read = node.tables.iter().filter_map(|table| match *table {
            TableRef::Node(node) => earlier[node].rows.clone(),
            TableRef::Global(global) => Some(setup.globals[global].rows()),
        });
        let journal = Arc::<Mutex<Journal>>::default();
        let guest = guest(setup, node, id.partition, &journal);
        let world = guest.as_ref().map(|(_, binding)| binding.world.clone());
        let fittings = Fittings {
            state: shared,
            tables: rows.iter().cloned().chain(read).collect(),
            guest,
            codec: setup.codecs.encoders.get(&node.name).cloned(),
        };
        let work = match (build(node, fittings)?, &node.kind) {
            (Some(operator), _) => Work::Operator(operator),
            (None, NodeKind::Sink(_)) => Work::Sink,
            (None, NodeKind::Repartition { topic, sources }) => {
                Work::Repartition(Sender::new(topic, &setup.topics[topic], sources, id.partition))
            }
            (None, _) => Work::Merge,
        };
        Ok(Self {
            rule: ClockRule::new(subtopology, node),
            timeline: Timeline::default(),
            held: Vec::new(),
            first_timer: None,
            first_alarm: None,
            merged: Flow::new(subtopology.merges()),
            state,
            rows,
            journal,
            tally: Tally::default(),
            late: Vec::new(),
            world,
            work,
        })
    }

    pub fn operator(&mut self) -> Option<&mut dyn Operator> {
        if let Work::Operator(operator) = &mut self.work { Some(&mut **operator) } else { None }
    }

    pub fn is_migrating(&self) -> bool {
        matches!(&self.work, Work::Operator(operator) if operator.is_migrating())
    }

    pub fn sender(&self) -> Option<&Sender> {
        if let Work::Repartition(sender) = &self.work { Some(sender) } else { None }
    }

    pub fn end_batch(&mut self, kept: bool) {
        if let Some((state, _)) = &self.state {
            state.lock().end_batch(kept);
        }
        if let Some(operator) = self.operator() {
            operator.end_batch(kept);
        }
        self.tally = Tally::default();
        self.late.clear();
        self.merged.clear();
    }
}

/// A node's component, and what its instances are bound to.
pub fn guest(
    setup: &Setup,
    node: &Node,
    partition: u32,
    journal: &Arc<Mutex<Journal>>,
) -> Option<(Arc<Component>, Binding)> {
    node.guest.as_ref().map(|guest| bind(setup, (&node.name, guest), partition, journal))
}

/// The same for whatever has this name and guest.
pub fn bind(
    setup: &Setup,
    (name, guest): (&str, &Guest),
    partition: u32,
    journal: &Arc<Mutex<Journal>>,
) -> (Arc<Component>, Binding) {
    let binding = Binding {
        config: guest.config.clone(),
        partition,
        limits: guest.limits,
        journal: journal.clone(),
        host: None,
        throttle: setup.throttle.clone(),
        usage: setup.usage[name].clone(),
        world: Arc::default(),
    };
    (setup.components[&guest.component].clone(), binding)
}

/// What a node reads, given the streams before its own and its stage's `merged`.
pub fn input<'a>(node: &Node, merged: &'a Flow, flows: &'a [Flow]) -> &'a Flow {
    if let [only] = node.from[..] { &flows[only] } else { merged }
}
