//! Makes the running operator for each [`OperatorSpec`] of a plan.

use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::codec::TopicCodec;
use weir_plan::{OperatorKind, OperatorSpec};
use weir_sandbox::{Component, InstanceBinding};

use super::aggregate::{Aggregator, Combiner};
use super::base::guest_functions::{GuestInstances, GuestLauncher};
use super::base::operator::Operator;
use super::base::per_record::{Stateful, StatefulAdapter, Stateless, StatelessAdapter};
use super::join::{LookupJoin, Resolver, Responder, StreamJoiner, Subscriber, TableJoiner};
use super::process::ProcessOperator;
use super::rate_limit::RateLimiter;
use super::repartition::Router;
use super::state::SharedState;
use super::stateless::encode::Encoder;
use super::stateless::explode::Exploder;
use super::stateless::transform::Transformer;
use super::table::key_changes::KeyChanges;
use super::table::{TableRows, TableWriter};

/// What a task provides to one of its operators.
pub struct OperatorDeps {
    pub state: Option<SharedState>,
    /// The tables that the operator reads. A table's own operator gets its own rows first.
    pub tables: Vec<TableRows>,
    pub guest: Option<(Arc<Component>, InstanceBinding)>,
    /// The codec of the sink that has the operator's name.
    pub codec: Option<Arc<TopicCodec>>,
}

/// Returns `None` for an operator that only passes records on, or writes them to a topic.
pub fn build(operator: &OperatorSpec, deps: OperatorDeps) -> Result<Option<Box<dyn Operator>>> {
    let OperatorDeps { state, tables, guest, codec } = deps;
    let launcher = GuestLauncher::new(operator, guest);
    let table = tables.first().cloned().context("the plan gives a node no table");
    let guests = GuestInstances::new(launcher.clone());
    Ok(Some(match operator.kind.clone() {
        OperatorKind::Merge | OperatorKind::Sink(_) | OperatorKind::Repartition(_) => {
            return Ok(None);
        }
        OperatorKind::Process(process) => {
            let launcher = launcher.context("the plan gives a processor no component")?;
            Box::new(ProcessOperator::new(process, launcher, state, tables)?)
        }
        OperatorKind::Transform(transform) => stateless(Transformer::new(transform), guests),
        OperatorKind::Explode(settings) => {
            stateless(Exploder { settings, scratch: Default::default() }, guests)
        }
        OperatorKind::Encode { format, .. } => {
            let codec = codec.context("a sink's codec has not been opened")?;
            stateless(Encoder { codec, format, buffers: Default::default() }, guests)
        }
        OperatorKind::Table(settings) => {
            stateful(TableWriter::new(settings, table?), guests, state)?
        }
        OperatorKind::Aggregate(aggregate) => stateful(Aggregator::new(aggregate), guests, state)?,
        OperatorKind::Combine(aggregate) => Box::new(Combiner::new(aggregate)),
        OperatorKind::Route => stateless(Router, guests),
        OperatorKind::KeyChanges => stateful(KeyChanges::default(), guests, state)?,
        OperatorKind::RateLimit(limit) => {
            stateful(RateLimiter { limit, buffer: Vec::new() }, guests, state)?
        }
        OperatorKind::Lookup(lookup) if lookup.has_state() => {
            stateful(LookupJoin::new(lookup, table?), guests, state)?
        }
        OperatorKind::Lookup(lookup) => stateless(LookupJoin::new(lookup, table?), guests),
        OperatorKind::StreamJoin(join) => stateful(StreamJoiner::new(join), guests, state)?,
        OperatorKind::TableJoin { join, windowed } => {
            stateless(TableJoiner::new(join, tables, windowed), guests)
        }
        OperatorKind::Subscribe(foreign) => stateless(Subscriber::new(foreign), guests),
        OperatorKind::Respond => stateful(Responder { right: table? }, guests, state)?,
        OperatorKind::Resolve(foreign) => stateless(Resolver::new(foreign, table?), guests),
    }))
}

fn stateless(logic: impl Stateless + 'static, guests: GuestInstances) -> Box<dyn Operator> {
    Box::new(StatelessAdapter { logic, guests })
}

fn stateful(
    logic: impl Stateful + 'static,
    guests: GuestInstances,
    state: Option<SharedState>,
) -> Result<Box<dyn Operator>> {
    let state = state.context("the plan gives a node with state no changelog")?;
    let is_migrating = logic.needs_migration(&mut state.lock())?;
    Ok(Box::new(StatefulAdapter { logic, guests, state, is_migrating }))
}
