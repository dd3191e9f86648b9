//! The stores that users can query, and how one partition of each is read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::types::Format;
use weir_plan::{Aggregate, OperatorKind, OperatorSpec, Plan};
use weir_state::{Shard, Snapshot};

use crate::operators::{GuestInstances, GuestLauncher, Listing, Query, Selection};
use crate::task::{Setup, subtopology_watermarks};

/// A table, an aggregate or a processor's store that users can query.
#[derive(Clone, Debug)]
pub struct QueryableStore {
    /// The name of the table or the step, or `STEP.STORE` for a processor's store.
    pub name: String,
    /// The format of the values. `None` for a guest's bytes.
    pub format: Option<Format>,
    pub is_windowed: bool,
    pub place: StoreLocation,
    /// The index of the store's operator in its subtopology. A global table has no operator, and has 0.
    operator: usize,
    contents: Contents,
}

/// Where a store's rows are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreLocation {
    /// Each task of the subtopology has one partition, in its shard of this changelog.
    Tasks { subtopology: usize, changelog: String },
    /// Every node has all the rows, in the plan's global table with this index.
    Global(usize),
}

/// What is needed to turn a store's entries into rows.
#[derive(Clone, Debug)]
enum Contents {
    Table { ttl: Option<Millis> },
    Aggregate(Aggregate),
    ProcessorStore { name: String, ttl: Option<Duration> },
}

impl QueryableStore {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let globals = plan.global_tables.iter().enumerate().map(|(index, input)| Self {
            name: input.name.clone(),
            format: input.source().map(|source| source.format),
            is_windowed: false,
            place: StoreLocation::Global(index),
            operator: 0,
            contents: Contents::Table { ttl: None },
        });
        let of_tasks = plan.subtopologies.iter().enumerate().flat_map(|(subtopology, spec)| {
            let operators = spec.operators.iter().enumerate();
            operators
                .flat_map(move |(index, operator)| Self::of_operator(subtopology, index, operator))
        });
        globals.chain(of_tasks).collect()
    }

    fn of_operator(subtopology: usize, index: usize, operator: &OperatorSpec) -> Vec<Self> {
        let Some(changelog) = &operator.changelog else { return Vec::new() };
        let new = |name, format, is_windowed, contents| {
            let place = StoreLocation::Tasks { subtopology, changelog: changelog.clone() };
            Self { name, format, is_windowed, place, operator: index, contents }
        };
        match (&operator.kind, &operator.guest) {
            (OperatorKind::Table(table), _) if operator.is_queryable => {
                let contents = Contents::Table { ttl: table.retention.ttl };
                vec![new(operator.name.clone(), Some(table.format), table.windowed, contents)]
            }
            (OperatorKind::Aggregate(aggregate), _) if operator.is_queryable => {
                let is_windowed = aggregate.windows.is_some();
                let contents = Contents::Aggregate(aggregate.clone());
                vec![new(operator.name.clone(), Some(Format::Json), is_windowed, contents)]
            }
            (OperatorKind::Process(process), Some(guest)) => {
                let stores = guest.config.stores.iter().zip(&process.ttls).map(|(name, &ttl)| {
                    let contents = Contents::ProcessorStore { name: name.clone(), ttl };
                    new(format!("{}.{name}", operator.name), None, false, contents)
                });
                stores.collect()
            }
            _ => Vec::new(),
        }
    }

    /// Reads one partition of the store. Returns at most the selection's limit of rows, and stops sooner, after
    /// at least one row, at a few megabytes. `watermarks` has the watermark of each of the subtopology's
    /// inputs, as committed with what `shard` holds.
    pub fn read(
        &self,
        setup: &Setup,
        partition: u32,
        shard: &Snapshot,
        watermarks: &[Millis],
        selection: &Selection,
    ) -> Result<Listing> {
        let StoreLocation::Tasks { subtopology, changelog } = &self.place else {
            return Query { shard, watermark: NOT_BEGUN, selection }.table(
                self.format,
                None,
                false,
            );
        };
        let subtopology = &setup.plan.subtopologies[*subtopology];
        ensure!(
            watermarks.len() == subtopology.inputs.len(),
            "a query needs each input's watermark"
        );
        let watermark = subtopology_watermarks(subtopology, watermarks)[self.operator];
        let query = Query { shard, watermark, selection };
        match &self.contents {
            Contents::Table { ttl } => query.table(self.format, *ttl, self.is_windowed),
            Contents::ProcessorStore { name, ttl } => query.store(name, *ttl),
            Contents::Aggregate(aggregate) => {
                let operator = &subtopology.operators[self.operator];
                let launcher = GuestLauncher::new(
                    operator,
                    setup.bind_guest_of(operator, partition, &Arc::default()),
                );
                let state = setup.open_state(Shard::of_snapshot(shard), changelog);
                query.aggregate(aggregate, &mut state.lock(), GuestInstances::new(launcher))
            }
        }
    }
}
