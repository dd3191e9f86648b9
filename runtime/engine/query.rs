//! The stores that users can query, and how one partition of each is read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_model::types::Format;
use weir_plan::{Aggregate, OperatorKind, OperatorSpec, Plan};
use weir_state::{Shard, Store};

use crate::operators::{Functions, Launcher, Listing, OperatorState, Query, Selection};
use crate::task::{Setup, WatermarkRule, guest, operator_watermarks};

#[derive(Clone, Debug)]
pub struct Queryable {
    /// A table's or a step's, or `STEP.STORE` for a processor's store.
    pub name: String,
    /// None for a guest's bytes.
    pub format: Option<Format>,
    pub is_windowed: bool,
    pub place: StorePlace,
    /// Its number in the subtopology.
    operator: usize,
    contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorePlace {
    Tasks { subtopology: usize, changelog: String },
    Global(usize),
}

#[derive(Clone, Debug)]
enum Contents {
    Table { ttl: Option<Millis> },
    Aggregate(Aggregate),
    Store { name: String, ttl: Option<Duration> },
}

impl Queryable {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let globals = plan.globals.iter().enumerate().map(|(index, input)| Self {
            name: input.name.clone(),
            format: input.source().map(|source| source.format),
            is_windowed: false,
            place: StorePlace::Global(index),
            operator: 0,
            contents: Contents::Table { ttl: None },
        });
        let of_tasks = plan.subtopologies.iter().enumerate().flat_map(|(subtopology, own)| {
            let operators = own.operators.iter().enumerate();
            operators.flat_map(move |(index, operator)| Self::of_node(subtopology, index, operator))
        });
        globals.chain(of_tasks).collect()
    }

    fn of_node(subtopology: usize, index: usize, operator: &OperatorSpec) -> Vec<Self> {
        let Some(changelog) = &operator.changelog else { return Vec::new() };
        let new = |name, format, is_windowed, contents| {
            let place = StorePlace::Tasks { subtopology, changelog: changelog.clone() };
            Self { name, format, is_windowed, place, operator: index, contents }
        };
        match (&operator.kind, &operator.guest) {
            (OperatorKind::Table(table), _) if operator.is_result => {
                let contents = Contents::Table { ttl: table.retention.ttl };
                vec![new(operator.name.clone(), Some(table.format), table.windowed, contents)]
            }
            (OperatorKind::Aggregate(aggregate), _) if operator.is_result => {
                let (is_windowed, contents) =
                    (aggregate.windows.is_some(), Contents::Aggregate(aggregate.clone()));
                vec![new(operator.name.clone(), Some(Format::Json), is_windowed, contents)]
            }
            (OperatorKind::Process(process), Some(guest)) => {
                let stores = guest.config.stores.iter().zip(&process.ttls).map(|(name, &ttl)| {
                    let contents = Contents::Store { name: name.clone(), ttl };
                    new(format!("{}.{name}", operator.name), None, false, contents)
                });
                stores.collect()
            }
            _ => Vec::new(),
        }
    }

    /// Gives at most `limit` rows, and fewer but at least one past a few megabytes. `clocks` are
    /// those of the subtopology's inputs, as committed with what `shard` holds.
    pub fn read(
        &self,
        setup: &Setup,
        partition: u32,
        shard: &Shard,
        watermarks: &[Millis],
        selection: &Selection,
    ) -> Result<Listing> {
        let StorePlace::Tasks { subtopology, changelog } = &self.place else {
            return Query { shard, watermark: NOT_BEGUN, selection }.table(None, false);
        };
        let subtopology = &setup.plan.subtopologies[*subtopology];
        ensure!(watermarks.len() == subtopology.inputs.len(), "a query needs each input's clock");
        let rules = Vec::from_iter(
            subtopology.operators.iter().map(|operator| WatermarkRule::new(subtopology, operator)),
        );
        let query = Query {
            shard,
            watermark: operator_watermarks(rules.iter(), watermarks)[self.operator],
            selection,
        };
        match &self.contents {
            Contents::Table { ttl } => query.table(*ttl, self.is_windowed),
            Contents::Store { name, ttl } => query.store(name, *ttl),
            Contents::Aggregate(aggregate) => {
                let operator = &subtopology.operators[self.operator];
                let launcher =
                    Launcher::new(operator, guest(setup, operator, partition, &Arc::default()));
                let changelog = (changelog.clone(), setup.topics[changelog].clone());
                let state = OperatorState::shared(Store::new(shard.clone(), 0), changelog);
                query.aggregate(aggregate, &mut state.lock(), Functions::new(launcher))
            }
        }
    }
}
