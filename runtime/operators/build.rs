//! Makes the operator that a node of the plan calls for.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::aggregate::Aggregator;
use super::builtin::{Stateful, Stateless, WithState, WithoutState};
use super::encode::Encoder;
use super::explode::Exploder;
use super::functions::{Functions, Launcher};
use super::join::{Looker, Resolver, Responder, StreamJoiner, Subscriber, TableJoiner};
use super::operator::Operator;
use super::process::ProcessOperator;
use super::rate_limit::RateLimiter;
use super::state::SharedState;
use super::table::{Rows, TableWriter};
use super::transform::Transformer;
use crate::codec::TopicCodec;
use crate::sandbox::{Binding, Component};
use crate::topology::{Node, NodeKind};

/// What a task has for one of its nodes.
pub struct Fittings {
    pub state: Option<SharedState>,
    /// The tables that it reads or, for a table, itself.
    pub tables: Vec<Rows>,
    pub guest: Option<(Arc<Component>, Binding)>,
    /// That of the sink whose name it has.
    pub codec: Option<Arc<TopicCodec>>,
}

/// None for a node that only passes records on, or writes them to a topic.
pub fn build(node: &Node, fittings: Fittings) -> Result<Option<Box<dyn Operator>>> {
    let Fittings { state, tables, guest, codec } = fittings;
    let launcher = Launcher::new(node, guest);
    let table = tables.first().cloned().context("the plan gives a node no table");
    let guests = Functions::new(launcher.clone());
    Ok(Some(match node.kind.clone() {
        NodeKind::Merge | NodeKind::Sink(_) | NodeKind::Repartition { .. } => return Ok(None),
        NodeKind::Process(process) => {
            let launcher = launcher.context("the plan gives a processor no component")?;
            Box::new(ProcessOperator::new(process, launcher, state, tables)?)
        }
        NodeKind::Transform(transform) => stateless(Transformer::new(transform), guests),
        NodeKind::Explode(settings) => {
            stateless(Exploder { settings, scratch: Default::default() }, guests)
        }
        NodeKind::Encode { format, .. } => {
            let codec = codec.context("a sink's codec has not been opened")?;
            stateless(Encoder { codec, format, buffers: Default::default() }, guests)
        }
        NodeKind::Table(settings) => stateful(TableWriter::new(settings, table?), guests, state)?,
        NodeKind::Aggregate(aggregate) => stateful(Aggregator::new(aggregate), guests, state)?,
        NodeKind::RateLimit(limit) => {
            stateful(RateLimiter { limit, buffer: Vec::new() }, guests, state)?
        }
        NodeKind::Lookup(lookup) if lookup.has_state() => {
            stateful(Looker::new(lookup, table?), guests, state)?
        }
        NodeKind::Lookup(lookup) => stateless(Looker::new(lookup, table?), guests),
        NodeKind::StreamJoin(join) => stateful(StreamJoiner::new(join), guests, state)?,
        NodeKind::TableJoin { join, windowed } => {
            stateless(TableJoiner::new(join, tables, windowed), guests)
        }
        NodeKind::Subscribe(foreign) => stateless(Subscriber::new(foreign), guests),
        NodeKind::Respond => stateful(Responder { right: table? }, guests, state)?,
        NodeKind::Resolve(foreign) => stateless(Resolver::new(foreign, table?), guests),
    }))
}

fn stateless(logic: impl Stateless + 'static, guests: Functions) -> Box<dyn Operator> {
    Box::new(WithoutState { logic, guests })
}

fn stateful(
    logic: impl Stateful + 'static,
    guests: Functions,
    state: Option<SharedState>,
) -> Result<Box<dyn Operator>> {
    let state = state.context("the plan gives a node with state no changelog")?;
    Ok(Box::new(WithState { logic, guests, state }))
}
