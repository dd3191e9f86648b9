//! The aggregate functions and their accumulators.
//!
//! An accumulator stays small, whatever it has been given: what grows with the records lies in a [`Bag`].
//! Each accumulator is stored under a hash of its call. So an edit that adds or changes a column starts
//! that column afresh, and never misreads another column's accumulator.
//!
//! A retraction can come with no addition before it, after a reset or under at-least-once. A count or a
//! total may therefore be negative, while the multisets ignore such a retraction.
//!
//! - `total.rs`: `sum` and `avg`.
//! - `ranked.rs`: `min`, `max`, `earliest`, `latest` and `top_k`.
//! - `bag.rs`: the stored multiset behind `collect`, `collect_set`, distinct counts and retractable ranks.
//! - `sketch.rs`: percentiles.
//! - `guest.rs`: aggregators that a guest implements.

mod bag;
mod guest;
mod ranked;
mod sketch;
mod total;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use smallvec::SmallVec;

use weir_model::expr::{AggregateArgument, AggregateFunction, Aggregation, Value};
use weir_model::record::time::Millis;
use weir_model::record::{MAX_RECORD_BYTES, wire};
use weir_sandbox::Operation;

use self::guest::{GuestAccumulator, GuestBatch};
use self::ranked::{Ranked, Ranking};
use self::sketch::Sketch;
use self::total::Total;
use crate::operators::base::blame::{BlameRecord, Fatal};
use crate::operators::base::guest_functions::GuestInstances;
use crate::operators::state::OperatorState;

pub use self::bag::Bag;

/// The size that is assumed for a value that is neither text nor JSON.
const SCALAR_BYTES: usize = 16;

/// A pane's accumulators, one for each call of an aggregate function.
pub type Accumulators = SmallVec<[Accumulator; 3]>;

/// The result of each call of an aggregate function.
pub type CallResults = SmallVec<[Value<'static>; 3]>;

pub enum Accumulator {
    Count(i64),
    Total(Total),
    Ranked(Ranked),
    Values(Bag),
    Sketch(Sketch),
    /// The value of a `group-by` expression, as JSON.
    Group(String),
    Guest(GuestAccumulator),
}

/// What one record adds to a pane, or takes back.
#[derive(Clone, Copy)]
pub struct AggregateInput<'a> {
    /// The argument of each call, or `None` if the call ignores this record.
    pub arguments: &'a [Option<AggregateArgument<'a>>],
    pub timestamp: Millis,
    pub retracts: bool,
}

/// The aggregate functions that one step calls. Like Flink's `AggregateFunction`, it creates accumulators,
/// adds to them, merges them and gives their results.
pub struct AggregateFunctions {
    aggregation: Arc<Aggregation>,
    /// Whether the step's input may have retractions.
    retracts: bool,
    /// For each call, the hash that its accumulator is stored under.
    accumulator_ids: Vec<u32>,
    /// One for each call. Only those of guests' calls are used.
    guest_batches: Vec<GuestBatch>,
    has_guests: bool,
    /// A reusable buffer, like `json`.
    rank: Vec<u8>,
    json: Vec<u8>,
}

impl AggregateInput<'_> {
    /// About how many bytes a pane can grow by this input.
    pub fn size(&self) -> usize {
        let values = self
            .arguments
            .iter()
            .flatten()
            .flat_map(|argument| argument.payload.iter().chain([&argument.value]));
        let size = |value: &Value<'_>| match value {
            Value::Text(text) | Value::Json(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => SCALAR_BYTES,
        };
        values.map(size).sum()
    }
}

impl AggregateFunctions {
    pub fn new(settings: &weir_plan::Aggregate) -> Self {
        let calls = settings.aggregation.calls();
        Self {
            aggregation: settings.aggregation.clone(),
            retracts: settings.retracts,
            accumulator_ids: calls.iter().map(|call| settings.accumulator_id(call)).collect(),
            guest_batches: calls.iter().map(|_| GuestBatch::default()).collect(),
            has_guests: calls
                .iter()
                .any(|call| matches!(call.aggregate, AggregateFunction::Guest(_))),
            rank: Vec::new(),
            json: Vec::new(),
        }
    }

    pub fn has_guests(&self) -> bool {
        self.has_guests
    }

    /// Whether a pane may own store entries other than its own.
    pub fn may_have_bags(&self) -> bool {
        use AggregateFunction::*;

        self.aggregation.calls().iter().any(|call| match call.aggregate {
            Count | Sum | Avg | Percentile(_) | Group | Guest(_) => false,
            Min | Max | Earliest { .. } | Latest { .. } | TopK(_) => self.retracts,
            CountDistinct | Collect | CollectSet => true,
        })
    }

    fn aggregate(&self, call: usize) -> AggregateFunction {
        self.aggregation.calls()[call].aggregate
    }

    /// Whether rows that were pruned for the accumulators with these ids have the columns for a call. They always
    /// have those of the `group-by`.
    pub fn is_among(&self, call: usize, ids: &[u8]) -> bool {
        self.aggregate(call) == AggregateFunction::Group
            || ids.as_chunks().0.contains(&self.accumulator_ids[call].to_be_bytes())
    }

    pub fn create_accumulators(&mut self) -> Accumulators {
        (0..self.accumulator_ids.len()).map(|call| self.empty(call)).collect()
    }

    fn empty(&mut self, call: usize) -> Accumulator {
        use AggregateFunction::*;

        match self.aggregate(call) {
            Count => Accumulator::Count(0),
            Sum | Avg => Accumulator::Total(Total::default()),
            Min | Max | Earliest { .. } | Latest { .. } | TopK(_) => {
                Accumulator::Ranked(Ranked::default())
            }
            CountDistinct | Collect | CollectSet => Accumulator::Values(Bag::default()),
            Percentile(_) => Accumulator::Sketch(Sketch::default()),
            Group => Accumulator::Group("null".into()),
            Guest(_) => Accumulator::Guest(self.guest_batches[call].load(&[])),
        }
    }

    /// Decodes a pane's accumulators. A call that has none stored gets an empty one.
    pub fn read(
        &mut self,
        bytes: &mut wire::Reader<'_>,
        accumulators: &mut Accumulators,
    ) -> Result<()> {
        let mut stored = SmallVec::<[(u32, &[u8]); 4]>::new();
        while !bytes.is_empty() {
            stored.push((bytes.number()?, bytes.bytes()?.unwrap_or_default()));
        }
        for call in 0..self.accumulator_ids.len() {
            accumulators.push(
                match stored.iter().find(|&&(id, _)| id == self.accumulator_ids[call]) {
                    Some(&(_, bytes)) => self.read_one(call, bytes)?,
                    None => self.empty(call),
                },
            );
        }
        Ok(())
    }

    #[inline]
    fn read_one(&mut self, call: usize, bytes: &[u8]) -> Result<Accumulator> {
        use AggregateFunction::*;

        let reader = &mut wire::Reader(bytes);
        Ok(match self.aggregate(call) {
            Count => Accumulator::Count(reader.number()?),
            Sum | Avg => Accumulator::Total(Total::read(reader)?),
            Min | Max | Earliest { .. } | Latest { .. } | TopK(_) => {
                Accumulator::Ranked(Ranked::read(reader)?)
            }
            CountDistinct | Collect | CollectSet => Accumulator::Values(Bag::read(reader)?),
            Percentile(_) => Accumulator::Sketch(Sketch::read(reader)?),
            Group => Accumulator::Group(str::from_utf8(bytes)?.to_owned()),
            Guest(_) => Accumulator::Guest(self.guest_batches[call].load(bytes)),
        })
    }

    /// Encodes a pane's accumulators. [`Self::take_from_guests`] must have come first.
    pub fn write(&self, accumulators: &Accumulators, out: &mut Vec<u8>) {
        for (call, accumulator) in accumulators.iter().enumerate() {
            wire::put_number(out, self.accumulator_ids[call]);
            wire::put_bytes_with(out, |out| match accumulator {
                Accumulator::Count(count) => wire::put_number(out, *count),
                Accumulator::Total(total) => total.write(out),
                Accumulator::Ranked(ranked) => ranked.write(out),
                Accumulator::Values(bag) => bag.write(out),
                Accumulator::Sketch(sketch) => sketch.write(out),
                Accumulator::Group(json) => out.extend_from_slice(json.as_bytes()),
                Accumulator::Guest(guest) => out.extend_from_slice(&guest.bytes),
            });
        }
    }

    /// No less than what [`Self::write`] writes.
    #[inline]
    pub fn max_size(accumulators: &Accumulators) -> usize {
        /// Covers a call's hash, a length, and the few numbers that any accumulator has.
        const FIXED_BYTES: usize = 48;

        let variable_bytes = |accumulator: &Accumulator| match accumulator {
            Accumulator::Count(_) | Accumulator::Values(_) => 0,
            Accumulator::Total(total) => total.max_size(),
            Accumulator::Ranked(ranked) => ranked.max_size(),
            Accumulator::Sketch(sketch) => sketch.max_size(),
            Accumulator::Group(json) => json.len(),
            Accumulator::Guest(guest) => guest.bytes.len(),
        };
        accumulators.iter().map(|accumulator| FIXED_BYTES + variable_bytes(accumulator)).sum()
    }

    /// Readies the accumulators of an earlier batch for the guests' work in this one.
    #[inline]
    pub fn lend_to_guests(&mut self, accumulators: &mut Accumulators) {
        for (accumulator, guest_batch) in accumulators.iter_mut().zip(&mut self.guest_batches) {
            if let Accumulator::Guest(guest) = accumulator {
                guest_batch.lend(guest);
            }
        }
    }

    /// Takes what the guests have made of accumulators that this batch has used.
    #[inline]
    pub fn take_from_guests(&self, accumulators: &mut Accumulators) {
        for (accumulator, guest_batch) in accumulators.iter_mut().zip(&self.guest_batches) {
            if let Accumulator::Guest(guest) = accumulator {
                guest_batch.take_back(guest);
            }
        }
    }

    /// Adds a record, or takes it back. Calls that [can be combined](weir_plan::Aggregate::can_combine) need no
    /// `state`.
    pub fn add(
        &mut self,
        accumulators: &mut Accumulators,
        input: &AggregateInput<'_>,
        mut state: Option<&mut OperatorState>,
    ) -> Result<()> {
        for (call, (accumulator, argument)) in
            accumulators.iter_mut().zip(input.arguments).enumerate()
        {
            if let Some(argument) = argument {
                let added = self.add_one(call, accumulator, argument, input, state.as_deref_mut());
                added
                    .with_context(|| format!("in `{}`", self.aggregation.calls()[call].id))
                    .blame_record()?;
            }
        }
        Ok(())
    }

    fn add_one(
        &mut self,
        call: usize,
        accumulator: &mut Accumulator,
        argument: &AggregateArgument<'_>,
        input: &AggregateInput<'_>,
        mut state: Option<&mut OperatorState>,
    ) -> Result<()> {
        const NO_STORE: &str = "the aggregate has no store";

        let aggregate = self.aggregate(call);
        let value = &argument.value;
        let delta = if input.retracts { -1 } else { 1 };
        if let (Accumulator::Guest(guest), Value::Bytes(arguments)) = (&accumulator, value) {
            let operation = if input.retracts { Operation::Retract } else { Operation::Add };
            self.guest_batches[call].apply(operation, guest, arguments);
            return Ok(());
        }
        self.rank.clear();
        self.json.clear();
        let result = argument.payload.as_ref().unwrap_or(value);
        match accumulator {
            Accumulator::Count(count) => *count += delta,
            Accumulator::Total(total) => total.add(value, delta, self.retracts)?,
            Accumulator::Sketch(sketch) => {
                let number = value.to_f64()?;
                ensure!(
                    number.is_finite(),
                    "{} is not finite; leave it out with FILTER",
                    value.describe()
                );
                sketch.add(number, delta);
            }
            Accumulator::Group(json) => {
                result.write_json(&mut self.json);
                str::from_utf8(&self.json)?.clone_into(json)
            }
            Accumulator::Guest(_) => bail!("a guest's arguments have not been encoded"),
            Accumulator::Ranked(ranked) => {
                let ranking = Ranking { aggregate, retracts: self.retracts };
                let arrival = || state.as_deref_mut().context(NO_STORE)?.next_sequence();
                ranking.begin_rank(value, input.timestamp, arrival, &mut self.rank)?;
                if ranked.is_outranked(ranking, &self.rank) {
                    return Ok(());
                }
                result.write_json(&mut self.json);
                ranking.end_rank(&self.json, &mut self.rank);
                if self.retracts {
                    let state = state.context(NO_STORE)?;
                    ranked.add_retractable(ranking, &self.rank, &self.json, delta, state)?;
                } else {
                    ranked.add(ranking, &self.rank, &self.json, delta)?;
                }
            }
            Accumulator::Values(bag) => {
                let state = state.context(NO_STORE)?;
                result.write_json(&mut self.json);
                // `collect` keeps the order of arrival, unless a retraction must find a member by its value.
                if aggregate == AggregateFunction::Collect && !self.retracts {
                    self.rank.extend(state.next_sequence()?.to_be_bytes());
                } else {
                    value.write_sort_key(&mut self.rank);
                }
                let json = if aggregate == AggregateFunction::CountDistinct {
                    &[]
                } else {
                    &self.json[..]
                };
                if self.retracts
                    || aggregate == AggregateFunction::Collect
                    || !bag.has(&self.rank, state)?
                {
                    bag.add(&self.rank, json, delta, state)?;
                }
                ensure!(
                    bag.bytes < MAX_RECORD_BYTES as u64
                        || aggregate == AggregateFunction::CountDistinct,
                    "the list would be over the limit of {} MiB for a record; use `top_k`, or smaller windows",
                    MAX_RECORD_BYTES >> 20
                );
            }
        }
        Ok(())
    }

    /// Adds all that is in `later`, the accumulators of a later session or of combined records.
    pub fn merge(
        &mut self,
        accumulators: &mut Accumulators,
        later: Accumulators,
        state: &mut OperatorState,
    ) -> Result<()> {
        for (call, pair) in accumulators.iter_mut().zip(later).enumerate() {
            match pair {
                (Accumulator::Count(count), Accumulator::Count(more)) => *count += more,
                (Accumulator::Total(total), Accumulator::Total(more)) => total.merge(&more)?,
                (Accumulator::Sketch(sketch), Accumulator::Sketch(more)) => sketch.merge(more),
                (Accumulator::Values(bag), Accumulator::Values(more)) => bag.merge(more, state)?,
                (Accumulator::Guest(guest), Accumulator::Guest(other)) => {
                    self.guest_batches[call].merge(guest, &other)
                }
                (Accumulator::Ranked(ranked), Accumulator::Ranked(more)) => {
                    ranked.merge(
                        Ranking { aggregate: self.aggregate(call), retracts: self.retracts },
                        more,
                        state,
                    )?;
                }
                // Both have the same key, but one may have had no record since the call was added.
                (Accumulator::Group(json), Accumulator::Group(other)) => {
                    if json == "null" {
                        *json = other;
                    }
                }
                _ => bail!("two panes have different kinds of accumulator for call {call}"),
            }
        }
        Ok(())
    }

    /// Deletes the store entries that the accumulators own.
    pub fn discard(&self, accumulators: Accumulators, state: &mut OperatorState) -> Result<()> {
        for accumulator in accumulators {
            if let Accumulator::Values(bag) | Accumulator::Ranked(Ranked { bag, .. }) = accumulator
            {
                bag.discard(state)?;
            }
        }
        Ok(())
    }

    /// The result of each call. For a guest's call it is only the number of the result to come, which
    /// [`Self::fill_in_guest_results`] replaces. `is_empty` says that the pane holds no record.
    pub fn results(
        &mut self,
        accumulators: &Accumulators,
        is_empty: bool,
        state: &mut OperatorState,
    ) -> Result<CallResults> {
        let mut results = SmallVec::new();
        for (call, accumulator) in accumulators.iter().enumerate() {
            results.push(self.result(call, accumulator, is_empty, state).blame_record()?);
        }
        Ok(results)
    }

    #[inline]
    fn result(
        &mut self,
        call: usize,
        accumulator: &Accumulator,
        is_empty: bool,
        state: &mut OperatorState,
    ) -> Result<Value<'static>> {
        Ok(match (accumulator, self.aggregate(call)) {
            (Accumulator::Count(count), _) => Value::Int(*count),
            (Accumulator::Total(total), AggregateFunction::Avg) => total.mean()?,
            (Accumulator::Total(_), _) if is_empty => Value::Int(0),
            (Accumulator::Total(total), _) => total.sum()?,
            (Accumulator::Ranked(ranked), AggregateFunction::TopK(most)) => ranked.list(most)?,
            (Accumulator::Ranked(ranked), _) => ranked.first()?,
            (Accumulator::Values(bag), AggregateFunction::CountDistinct) => {
                Value::Int(bag.distinct as i64)
            }
            (Accumulator::Values(bag), aggregate)
                if self.aggregation.calls()[call].gives_length =>
            {
                // Only under retractions can a list have one member several times.
                Value::Int(
                    bag.length(aggregate == AggregateFunction::Collect && self.retracts, state)?,
                )
            }
            (Accumulator::Values(bag), aggregate) => {
                bag.list(aggregate == AggregateFunction::Collect, state)?
            }
            (Accumulator::Sketch(sketch), AggregateFunction::Percentile(share)) => {
                sketch.percentile(share)
            }
            (Accumulator::Sketch(_), _) => {
                bail!(Fatal(format!("call {call} has a sketch, but is no percentile")))
            }
            (Accumulator::Group(json), _) => Value::from_json(json)?.into_owned(),
            (Accumulator::Guest(guest), _) => {
                Value::Int(self.guest_batches[call].finish(guest).into())
            }
        })
    }

    /// Has each guest aggregator do all the work that the batch has collected for it.
    pub fn call_guests(&mut self, guests: &mut GuestInstances) -> Result<()> {
        for (call, guest_batch) in self.aggregation.calls().iter().zip(&mut self.guest_batches) {
            if let AggregateFunction::Guest(function) = call.aggregate {
                guest_batch
                    .run(function, guests)
                    .with_context(|| format!("in `{}`", call.id))
                    .blame_record()?;
            }
        }
        Ok(())
    }

    /// Replaces the numbers that [`Self::results`] gave for guests' calls with the guests' results.
    pub fn fill_in_guest_results(&self, results: &mut [Value<'static>]) -> Result<()> {
        for ((call, guest_batch), result) in
            self.aggregation.calls().iter().zip(&self.guest_batches).zip(results)
        {
            if let (AggregateFunction::Guest(_), &Value::Int(number)) = (call.aggregate, &*result) {
                *result = guest_batch
                    .result(number as u32)
                    .with_context(|| format!("in `{}`", call.id))
                    .blame_record()?;
            }
        }
        Ok(())
    }

    /// Ends a batch. A guest's accumulator must then be lent again before it is used.
    pub fn clear(&mut self) {
        self.guest_batches.fill_with(GuestBatch::default);
    }
}
