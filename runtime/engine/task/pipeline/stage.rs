//! One node of one task, at work.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use weir_model::record::Batch;
use weir_model::record::time::Millis;
use weir_plan::{Guest, OperatorKind, OperatorSpec, TableRef};
use weir_sandbox::{Binding, Component, GuestEnv, Journal};
use weir_state::{Shard, Store};

use super::watermarks::WatermarkRule;
use crate::operators::repartition::Sender;
use crate::operators::{
    Flow, Operator, OperatorDeps, OperatorState, Rows, SharedState, Tally, Timeline, build,
};
use crate::task::setup::{Setup, TaskId};

pub struct Stage {
    pub rule: WatermarkRule,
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
    pub env: Option<Arc<GuestEnv>>,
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
        let operator = &setup.subtopology(id).operators[earlier.len()];
        let state = shard.zip(operator.changelog.as_ref()).map(|(shard, topic)| {
            let store = Store::new(shard.clone(), setup.cache_bytes());
            (OperatorState::shared(store, (topic.clone(), setup.topics[topic].clone())), shard)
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
        let (index, operator) = (earlier.len(), &subtopology.operators[earlier.len()]);
        let shared = state.as_ref().map(|(state, _)| state.clone());
        let rows = match (&operator.kind, shared.clone()) {
            (OperatorKind::Table(table), Some(state)) => {
                let has_readers = subtopology
                    .operators
                    .iter()
                    .any(|operator| operator.tables.contains(&TableRef::Operator(index)));
                Some(Rows::new(state, table.retention, has_readers))
            }
            _ => None,
        };
        let read = operator.tables.iter().filter_map(|table| match *table {
            TableRef::Operator(operator) => earlier[operator].rows.clone(),
            TableRef::Global(global) => Some(setup.globals[global].rows()),
        });
        let journal = Arc::<Mutex<Journal>>::default();
        let guest = guest(setup, operator, id.partition, &journal);
        let env = guest.as_ref().map(|(_, binding)| binding.env.clone());
        let deps = OperatorDeps {
            state: shared,
            tables: rows.iter().cloned().chain(read).collect(),
            guest,
            codec: setup.codecs.encoders.get(&operator.name).cloned(),
        };
        let work = match (build(operator, deps)?, &operator.kind) {
            (Some(operator), _) => Work::Operator(operator),
            (None, OperatorKind::Sink(_)) => Work::Sink,
            (None, OperatorKind::Repartition { topic, sources }) => {
                Work::Repartition(Sender::new(topic, &setup.topics[topic], sources, id.partition))
            }
            (None, _) => Work::Merge,
        };
        Ok(Self {
            rule: WatermarkRule::new(subtopology, operator),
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
            env,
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
    operator: &OperatorSpec,
    partition: u32,
    journal: &Arc<Mutex<Journal>>,
) -> Option<(Arc<Component>, Binding)> {
    operator.guest.as_ref().map(|guest| bind(setup, (&operator.name, guest), partition, journal))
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
        env: Arc::default(),
    };
    (setup.components[&guest.component].clone(), binding)
}

/// What a node reads, given the streams before its own and its stage's `merged`.
pub fn input<'a>(operator: &OperatorSpec, merged: &'a Flow, flows: &'a [Flow]) -> &'a Flow {
    if let [only] = operator.from[..] { &flows[only] } else { merged }
}
