//! One operator of one task, with its state and the buffers that it uses during a batch.

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use weir_model::record::Batch;
use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_plan::{OperatorKind, OperatorSpec, TableRef};
use weir_sandbox::{GuestEnv, Journal};
use weir_state::Shard;

use super::watermarks::WatermarkRule;
use crate::operators::repartition::RepartitionSender;
use crate::operators::{
    Fatal, Flow, Operator, OperatorDeps, SharedState, TableRows, Timeline, Upgrade, WarningCounts,
    build,
};
use crate::task::id::TaskId;
use crate::task::setup::Setup;

/// All that a pipeline keeps for one operator of its subtopology.
pub struct Stage {
    pub watermark_rule: WatermarkRule,
    /// The operator's watermark when it was last checked. Only builds with debug assertions update it.
    pub checked_watermark: Millis,
    /// The operator's watermark at each unit of the present batch.
    pub timeline: Timeline,
    /// The units of the last batch in which the operator had timers due.
    pub units_with_due_timers: Vec<u32>,
    /// The time of the operator's earliest event-time timer, when it was last asked.
    pub next_event_timer: Option<Millis>,
    /// The time of the operator's earliest processing-time timer, when it was last asked.
    pub next_processing_timer: Option<Millis>,
    /// The operator's input in the present batch, if it reads more than one stream.
    pub merged_input: Flow,
    /// Set if the operator has a changelog.
    pub state: Option<StageState>,
    /// Set while the state is being moved to the present changelog format.
    upgrade: Option<Upgrade>,
    /// Set if the operator is a table. Later operators look rows up here.
    table_rows: Option<TableRows>,
    /// What the operator's guests have logged and measured in the present batch.
    pub journal: Arc<Mutex<Journal>>,
    /// The operator's warnings in the present batch.
    pub warnings: WarningCounts,
    /// The late records of the present batch, each with its unit, unless the step has its own topic for them.
    pub late_records: Vec<(u32, Batch)>,
    /// Set if the operator has guests.
    pub env: Option<Arc<GuestEnv>>,
    pub kind: StageKind,
}

#[derive(Clone)]
pub struct StageState {
    /// The operator's view of its state, which includes the writes that are not committed.
    pub shared: SharedState,
    /// The committed state, on disk.
    pub shard: Shard,
}

pub enum StageKind {
    /// Passes on the records of the streams that it reads, in order.
    Merge,
    Operator(Box<dyn Operator>),
    /// Its records are checked as the batch runs, and go to the topic's buffer when the batch is kept.
    Sink,
    /// Like a sink, but the records go to a repartition topic, together with the watermark.
    Repartition(RepartitionSender),
}

impl Stage {
    /// Builds the stage of the operator that follows those in `earlier`, with a new store over `shard`.
    pub fn new(setup: &Setup, id: TaskId, earlier: &[Self], shard: Option<Shard>) -> Result<Self> {
        let spec = &setup.subtopology(id).operators[earlier.len()];
        let state = shard.zip(spec.changelog.as_ref()).map(|(shard, topic)| {
            shard.set_budget(&setup.cache_budget);
            StageState { shared: setup.open_state(shard.clone(), topic), shard }
        });
        Self::with_state(setup, id, earlier, state)
    }

    /// Builds the stage of the operator that follows those in `earlier`, on state that is open already.
    pub fn with_state(
        setup: &Setup,
        id: TaskId,
        earlier: &[Self],
        state: Option<StageState>,
    ) -> Result<Self> {
        let subtopology = setup.subtopology(id);
        let index = earlier.len();
        let spec = &subtopology.operators[index];
        let shared = state.as_ref().map(|state| state.shared.clone());
        let upgrade =
            shared.as_ref().map_or(Ok(None), |state| Upgrade::begin(&mut state.lock()))?;
        let table_rows = match (&spec.kind, shared.clone()) {
            (OperatorKind::Table(table), Some(state)) => {
                let has_readers = subtopology
                    .operators
                    .iter()
                    .any(|other| other.tables.contains(&TableRef::Operator(index)));
                Some(TableRows::new(state, table.retention, has_readers))
            }
            _ => None,
        };
        let lookup_tables = spec.tables.iter().filter_map(|table| match *table {
            TableRef::Operator(operator) => earlier[operator].table_rows.clone(),
            TableRef::Global(global) => Some(setup.globals[global].rows()),
        });
        let journal = Arc::<Mutex<Journal>>::default();
        let guest = setup.bind_guest_of(spec, id.partition, &journal);
        let env = guest.as_ref().map(|(_, binding)| binding.env.clone());
        let deps = OperatorDeps {
            state: shared,
            tables: table_rows.iter().cloned().chain(lookup_tables).collect(),
            guest,
            codec: setup.codecs.encoders.get(&spec.name).cloned(),
        };
        let kind = match (build(spec, deps)?, &spec.kind) {
            (Some(operator), _) => StageKind::Operator(operator),
            (None, OperatorKind::Sink(_)) => StageKind::Sink,
            (None, OperatorKind::Repartition(settings)) => StageKind::Repartition(
                RepartitionSender::new(settings, &setup.topics[&settings.topic], id.partition),
            ),
            (None, _) => StageKind::Merge,
        };
        Ok(Self {
            watermark_rule: WatermarkRule::new(subtopology, spec),
            checked_watermark: NOT_BEGUN,
            timeline: Timeline::default(),
            units_with_due_timers: Vec::new(),
            next_event_timer: None,
            next_processing_timer: None,
            merged_input: Flow::new(subtopology.has_merge()),
            state,
            upgrade,
            table_rows,
            journal,
            warnings: WarningCounts::default(),
            late_records: Vec::new(),
            env,
            kind,
        })
    }

    pub fn operator(&mut self) -> Option<&mut dyn Operator> {
        if let StageKind::Operator(operator) = &mut self.kind {
            Some(&mut **operator)
        } else {
            None
        }
    }

    pub fn is_migrating(&self) -> bool {
        self.upgrade.is_some()
            || matches!(&self.kind, StageKind::Operator(operator) if operator.is_migrating())
    }

    /// Migrates some state. This begins a batch, which the caller must end.
    pub fn migrate(&mut self) -> Result<()> {
        let (Some(upgrade), Some(state)) = (&mut self.upgrade, &self.state) else {
            return self.operator().context("no operator has state to migrate")?.migrate();
        };
        let has_more = upgrade.advance(&mut state.shared.lock());
        if !has_more.context(Fatal("cannot upgrade a step's state".into()))? {
            self.upgrade = None;
        }
        Ok(())
    }

    /// Puts the state's open commit in flight, and returns its changelog records.
    pub fn take_changes(&mut self) -> Batch {
        if let Some(operator) = self.operator() {
            operator.save_state();
        }
        self.state
            .as_ref()
            .map_or_else(Batch::default, |state| state.shared.lock().store.take_changes())
    }

    pub fn sender(&self) -> Option<&RepartitionSender> {
        if let StageKind::Repartition(sender) = &self.kind { Some(sender) } else { None }
    }

    /// Keeps or undoes the batch's writes, and empties the batch's buffers.
    pub fn end_batch(&mut self, is_kept: bool) {
        if let Some(state) = &self.state {
            state.shared.lock().end_batch(is_kept);
        }
        if let Some(operator) = self.operator() {
            operator.end_batch(is_kept);
        }
        self.warnings = WarningCounts::default();
        self.late_records.clear();
        self.merged_input.clear();
    }
}

/// The flow that an operator reads: that of its one stream, or else its stage's `merged_input`. `flows` must
/// have at least the streams before the operator's own.
pub fn input_flow<'a>(spec: &OperatorSpec, merged_input: &'a Flow, flows: &'a [Flow]) -> &'a Flow {
    if let [only] = spec.from[..] { &flows[only] } else { merged_input }
}
