//! The stores that users can query, and how one partition of each is read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::clocks::{ClockRule, node_clocks};
use super::setup::Setup;
use super::stage::guest;
use crate::format::Format;
use crate::operators::{Functions, Launcher, Listing, NodeState, Query, Selection};
use crate::record::time::{Millis, NOT_BEGUN};
use crate::state::{Shard, Store};
use crate::topology::{Aggregate, Node, NodeKind, Plan};

#[derive(Clone, Debug)]
pub struct Queryable {
    /// A table's or a step's, or `STEP.STORE` for a processor's store.
    pub name: String,
    /// None for a guest's bytes.
    pub format: Option<Format>,
    pub is_windowed: bool,
    pub place: StorePlace,
    /// Its number in the subtopology.
    node: usize,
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
            node: 0,
            contents: Contents::Table { ttl: None },
        });
        let of_tasks = plan.subtopologies.iter().enumerate().flat_map(|(subtopology, own)| {
            let nodes = own.nodes.iter().enumerate();
            nodes.flat_map(move |(index, node)| Self::of_node(subtopology, index, node))
        });
        globals.chain(of_tasks).collect()
    }

    fn of_node(subtopology: usize, index: usize, node: &Node) -> Vec<Self> {
        let Some(changelog) = &node.changelog else { return Vec::new() };
        let new = |name, format, is_windowed, contents| {
            let place = StorePlace::Tasks { subtopology, changelog: changelog.clone() };
            Self { name, format, is_windowed, place, node: index, contents }
        };
        match (&node.kind, &node.guest) {
            (NodeKind::Table(table), _) if node.is_result => {
                let contents = Contents::Table { ttl: table.retention.ttl };
                vec![new(node.name.clone(), Some(table.format), table.windowed, contents)]
            }
            (NodeKind::Aggregate(aggregate), _) if node.is_result => {
                let (is_windowed, contents) =
                    (aggregate.windows.is_some(), Contents::Aggregate(aggregate.clone()));
                vec![new(node.name.clone(), Some(Format::Json), is_windowed, contents)]
            }
            (NodeKind::Process(process), Some(guest)) => {
                let stores = guest.config.stores.iter().zip(&process.ttls).map(|(name, &ttl)| {
                    let contents = Contents::Store { name: name.clone(), ttl };
                    new(format!("{}.{name}", node.name), None, false, contents)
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
        clocks: &[Millis],
        selection: &Selection,
    ) -> Result<Listing> {
        let StorePlace::Tasks { subtopology, changelog } = &self.place else {
            return Query { shard, clock: NOT_BEGUN, selection }.table(None, false);
        };
        let subtopology = &setup.plan.subtopologies[*subtopology];
        ensure!(clocks.len() == subtopology.inputs.len(), "a query needs each input's clock");
        let rules =
            Vec::from_iter(subtopology.nodes.iter().map(|node| ClockRule::new(subtopology, node)));
        let query = Query { shard, clock: node_clocks(rules.iter(), clocks)[self.node], selection };
        match &self.contents {
            Contents::Table { ttl } => query.table(*ttl, self.is_windowed),
            Contents::Store { name, ttl } => query.store(name, *ttl),
            Contents::Aggregate(aggregate) => {
                let node = &subtopology.nodes[self.node];
                let launcher = Launcher::new(node, guest(setup, node, partition, &Arc::default()));
                let changelog = (changelog.clone(), setup.topics[changelog].clone());
                let state = NodeState::shared(Store::new(shard.clone(), 0), changelog);
                query.aggregate(aggregate, &mut state.lock(), Functions::new(launcher))
            }
        }
    }
}
