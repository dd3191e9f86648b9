//! The accumulators of aggregate functions.
//!
//! Each is small, whatever it has been given: what grows with its records lies in a [`Bag`]. Each
//! is stored under a hash of its call, so an edit that adds or changes a column starts that one
//! afresh, and misreads none.

mod bag;
mod guest;
mod ranked;
mod sketch;
mod total;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use smallvec::SmallVec;

pub use bag::Bag;
use weir_model::expr::{Aggregate, Aggregation, Argument, Value};
use weir_model::record::time::Millis;
use weir_model::record::{MAX_RECORD_BYTES, wire};
use weir_sandbox::Operation;

use self::guest::Program;
use self::ranked::Ranked;
use self::sketch::Sketch;
use self::total::Total;
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::guest_functions::Functions;
use crate::operators::state::OperatorState;

/// One for each call.
pub type Folds = SmallVec<[Fold; 2]>;

pub enum Fold {
    Count(i64),
    Total(Total),
    Ranked(Ranked),
    Values(Bag),
    Sketch(Sketch),
    /// JSON.
    Group(String),
    /// Its number in the call's [`Program`].
    Guest(u32),
}

/// What one record adds, or takes back.
#[derive(Clone, Copy)]
pub struct AggregateInput<'a> {
    pub arguments: &'a [Option<Argument<'a>>],
    pub timestamp: Millis,
    pub retracts: bool,
}

/// Works on the accumulators of one step's calls.
pub struct Accumulators {
    aggregation: Arc<Aggregation>,
    /// Whether any addend may retract.
    retracts: bool,
    hashes: Vec<u32>,
    /// One for each call, of which only guests' are used.
    programs: Vec<Program>,
    has_guests: bool,
    rank: Vec<u8>,
    json: Vec<u8>,
}

impl AggregateInput<'_> {
    /// About how much a pane can grow by it.
    pub fn size(&self) -> usize {
        let values = self
            .arguments
            .iter()
            .flatten()
            .flat_map(|argument| argument.payload.iter().chain([&argument.value]));
        values
            .map(
                |value| {
                    if let Value::Text(text) | Value::Json(text) = value { text.len() } else { 16 }
                },
            )
            .sum()
    }
}

impl Accumulators {
    pub fn new(settings: &weir_plan::Aggregate) -> Self {
        let (calls, retracts) = (settings.aggregation.calls(), settings.retracts);

        Self {
            aggregation: settings.aggregation.clone(),
            retracts,
            hashes: calls.iter().map(|call| settings.accumulator_id(call)).collect(),
            programs: calls.iter().map(|_| Program::default()).collect(),
            has_guests: calls.iter().any(|call| matches!(call.aggregate, Aggregate::Guest(_))),
            rank: Vec::new(),
            json: Vec::new(),
        }
    }

    pub fn has_guests(&self) -> bool {
        self.has_guests
    }

    /// Whether a pane may own entries beside its own.
    pub fn may_have_bags(&self) -> bool {
        use Aggregate::*;

        self.aggregation.calls().iter().any(|call| match call.aggregate {
            Count | Sum | Avg | Percentile(_) | Group | Guest(_) => false,
            Min | Max | Earliest { .. } | Latest { .. } | TopK(_) => self.retracts,
            CountDistinct | Collect | CollectSet => true,
        })
    }

    fn aggregate(&self, call: usize) -> Aggregate {
        self.aggregation.calls()[call].aggregate
    }

    pub fn fresh(&mut self) -> Folds {
        (0..self.hashes.len()).map(|call| self.empty(call)).collect()
    }

    fn empty(&mut self, call: usize) -> Fold {
        use Aggregate::*;

        match self.aggregate(call) {
            Count => Fold::Count(0),
            Sum | Avg => Fold::Total(Total::default()),
            Min | Max | Earliest { .. } | Latest { .. } | TopK(_) => {
                Fold::Ranked(Ranked::default())
            }
            CountDistinct | Collect | CollectSet => Fold::Values(Bag::default()),
            Percentile(_) => Fold::Sketch(Sketch::default()),
            Group => Fold::Group("null".into()),
            Guest(_) => Fold::Guest(self.programs[call].load(&[])),
        }
    }

    pub fn read(&mut self, bytes: &mut wire::Reader<'_>, folds: &mut Folds) -> Result<()> {
        let mut stored = SmallVec::<[(u32, &[u8]); 8]>::new();
        while !bytes.is_empty() {
            stored.push((bytes.number()?, bytes.bytes()?.unwrap_or_default()));
        }
        for call in 0..self.hashes.len() {
            folds.push(match stored.iter().find(|&&(hash, _)| hash == self.hashes[call]) {
                Some(&(_, bytes)) => self.read_one(call, bytes)?,
                None => self.empty(call),
            });
        }
        Ok(())
    }

    fn read_one(&mut self, call: usize, bytes: &[u8]) -> Result<Fold> {
        if let Aggregate::Guest(_) = self.aggregate(call) {
            return Ok(Fold::Guest(self.programs[call].load(bytes)));
        }
        let reader = &mut wire::Reader(bytes);
        Ok(match self.empty(call) {
            Fold::Count(_) => Fold::Count(reader.number()?),
            Fold::Total(_) => Fold::Total(Total::read(reader)?),
            Fold::Ranked(_) => Fold::Ranked(Ranked::read(reader)?),
            Fold::Values(_) => Fold::Values(Bag::read(reader)?),
            Fold::Sketch(_) => Fold::Sketch(Sketch::read(reader)?),
            Fold::Group(_) | Fold::Guest(_) => Fold::Group(str::from_utf8(bytes)?.to_owned()),
        })
    }

    /// The guests have been called.
    pub fn write(&mut self, folds: &Folds, out: &mut Vec<u8>) {
        let mut bytes = std::mem::take(&mut self.json);
        for (call, fold) in folds.iter().enumerate() {
            bytes.clear();
            match fold {
                Fold::Count(count) => wire::put_number(&mut bytes, *count),
                Fold::Total(total) => total.write(&mut bytes),
                Fold::Ranked(ranked) => ranked.write(&mut bytes),
                Fold::Values(bag) => bag.write(&mut bytes),
                Fold::Sketch(sketch) => sketch.write(&mut bytes),
                Fold::Group(json) => bytes.extend_from_slice(json.as_bytes()),
                Fold::Guest(number) => {
                    bytes.extend_from_slice(self.programs[call].accumulator(*number))
                }
            }
            wire::put_number(out, self.hashes[call]);
            wire::put_bytes(out, Some(&bytes));
        }
        self.json = bytes;
    }

    pub fn add(
        &mut self,
        folds: &mut Folds,
        addend: &AggregateInput<'_>,
        state: &mut OperatorState,
    ) -> Result<()> {
        for (call, (fold, argument)) in folds.iter_mut().zip(addend.arguments).enumerate() {
            if let Some(argument) = argument {
                let added = self.add_one(call, fold, argument, addend, state);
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
        fold: &mut Fold,
        argument: &Argument<'_>,
        addend: &AggregateInput<'_>,
        state: &mut OperatorState,
    ) -> Result<()> {
        let (aggregate, value, step) =
            (self.aggregate(call), &argument.value, if addend.retracts { -1 } else { 1 });
        if let (Fold::Guest(number), Value::Json(json)) = (&fold, value) {
            let operation = if addend.retracts { Operation::Retract } else { Operation::Add };
            self.programs[call].apply(operation, *number, json.as_bytes());
            return Ok(());
        }
        self.rank.clear();
        self.json.clear();
        if !matches!(fold, Fold::Count(_) | Fold::Total(_) | Fold::Sketch(_)) {
            argument.payload.as_ref().unwrap_or(value).write_json(&mut self.json);
        }
        match fold {
            Fold::Count(count) => *count += step,
            Fold::Total(total) => total.add(value, step)?,
            Fold::Sketch(sketch) => sketch.add(value.to_f64()?, step),
            Fold::Group(json) => str::from_utf8(&self.json)?.clone_into(json),
            Fold::Guest(_) => bail!("a guest's arguments are not JSON"),
            Fold::Ranked(ranked) => {
                let order = ranked::Order { aggregate, retracts: self.retracts };
                order.write_rank(value, addend.timestamp, &self.json, state, &mut self.rank)?;
                ranked.add(order, &self.rank, &self.json, step, state)?;
            }
            Fold::Values(bag) => {
                // A retraction has only its value to be found by.
                if aggregate == Aggregate::Collect && !self.retracts {
                    self.rank.extend(state.next_sequence()?.to_be_bytes());
                } else {
                    value.write_sort_key(&mut self.rank);
                }
                let json = if aggregate == Aggregate::CountDistinct { &[] } else { &self.json[..] };
                if self.retracts
                    || aggregate == Aggregate::Collect
                    || !bag.has(&self.rank, state)?
                {
                    bag.add(&self.rank, json, step, state)?;
                }
                ensure!(
                    bag.bytes < MAX_RECORD_BYTES as u64 || aggregate == Aggregate::CountDistinct,
                    "the list would be over the limit of {} MiB for a record; use `top_k`, or smaller windows",
                    MAX_RECORD_BYTES >> 20
                );
            }
        }
        Ok(())
    }

    /// Adds all that is in `later`.
    pub fn merge(
        &mut self,
        folds: &mut Folds,
        later: Folds,
        state: &mut OperatorState,
    ) -> Result<()> {
        for (call, pair) in folds.iter_mut().zip(later).enumerate() {
            match pair {
                (Fold::Count(count), Fold::Count(more)) => *count += more,
                (Fold::Total(total), Fold::Total(more)) => total.merge(&more)?,
                (Fold::Sketch(sketch), Fold::Sketch(more)) => sketch.merge(more),
                (Fold::Values(bag), Fold::Values(more)) => bag.merge(more, state)?,
                (Fold::Guest(number), Fold::Guest(other)) => {
                    self.programs[call].merge(*number, other)
                }
                (Fold::Ranked(ranked), Fold::Ranked(more)) => {
                    ranked.merge(
                        ranked::Order { aggregate: self.aggregate(call), retracts: self.retracts },
                        more,
                        state,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn discard(&self, folds: Folds, state: &mut OperatorState) -> Result<()> {
        folds.into_iter().try_for_each(|fold| match fold {
            Fold::Values(bag) | Fold::Ranked(Ranked { bag, .. }) => bag.discard(state),
            _ => Ok(()),
        })
    }

    /// Each call's result. A guest's is only a place in line, until [`Self::fill_in`].
    pub fn finish(
        &mut self,
        folds: &Folds,
        is_empty: bool,
        state: &mut OperatorState,
    ) -> Result<SmallVec<[Value<'static>; 2]>> {
        let mut result = |(call, fold): (usize, &Fold)| {
            anyhow::Ok(match (fold, self.aggregate(call)) {
                (Fold::Count(count), _) => Value::Int(*count),
                (Fold::Total(total), Aggregate::Avg) => total.mean()?,
                (Fold::Total(_), _) if is_empty => Value::Int(0),
                (Fold::Total(total), _) => total.sum(),
                (Fold::Ranked(ranked), Aggregate::TopK(most)) => ranked.list(most)?,
                (Fold::Ranked(ranked), _) => ranked.first()?,
                (Fold::Values(bag), Aggregate::CountDistinct) => Value::Int(bag.distinct as i64),
                (Fold::Values(bag), aggregate) => {
                    bag.list(aggregate == Aggregate::Collect, state)?
                }
                (Fold::Sketch(sketch), Aggregate::Percentile(share)) => sketch.percentile(share),
                (Fold::Sketch(_), _) => Value::Null,
                (Fold::Group(json), _) => Value::from_json(json)?.into_owned(),
                (Fold::Guest(number), _) => Value::Int(self.programs[call].finish(*number).into()),
            })
        };
        let mut results = SmallVec::new();
        for call in folds.iter().enumerate() {
            results.push(result(call).blame_record()?);
        }
        Ok(results)
    }

    pub fn call_guests(&mut self, guests: &mut Functions) -> Result<()> {
        for (call, program) in self.aggregation.calls().iter().zip(&mut self.programs) {
            if let Aggregate::Guest(function) = call.aggregate {
                program
                    .run(function, guests)
                    .with_context(|| format!("in `{}`", call.id))
                    .blame_record()?;
            }
        }
        Ok(())
    }

    pub fn fill_in(&self, results: &mut [Value<'static>]) -> Result<()> {
        for ((call, program), result) in
            self.aggregation.calls().iter().zip(&self.programs).zip(results)
        {
            if let (Aggregate::Guest(_), &Value::Int(place)) = (call.aggregate, &*result) {
                *result = program
                    .result(place as u32)
                    .with_context(|| format!("in `{}`", call.id))
                    .blame_record()?;
            }
        }
        Ok(())
    }

    /// Ends a batch, and with it every [`Fold::Guest`].
    pub fn clear(&mut self) {
        self.programs.fill_with(Program::default);
    }
}

/// A JSON array of these values, each so many times.
fn list<'a>(values: impl Iterator<Item = (&'a [u8], usize)>) -> Result<Value<'static>> {
    let repeated =
        Vec::from_iter(values.flat_map(|(json, count)| std::iter::repeat_n(json, count)));
    Ok(Value::Json(format!("[{}]", String::from_utf8(repeated.join(&b','))?).into()))
}
