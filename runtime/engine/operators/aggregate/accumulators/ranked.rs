//! The accumulator of `min`, `max`, `earliest`, `latest` and `top_k`: the first few values in some order.
//!
//! Each value has a **rank**, a string of bytes that sorts the best value first.

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use smallvec::SmallVec;

use weir_model::expr::{AggregateFunction, Value};
use weir_model::record::time::Millis;
use weir_model::record::wire;

use super::bag::{Bag, json_array};
use crate::operators::state::OperatorState;

#[derive(Default)]
pub struct Ranked {
    /// As many of the first members as the result can need, by rank.
    best: Vec<Member>,
    /// All the members, if any may be retracted.
    pub bag: Bag,
}

struct Member {
    rank: SmallVec<[u8; 24]>,
    json: SmallVec<[u8; 24]>,
    /// How often the value was added. It is always positive.
    count: i64,
}

impl Member {
    #[inline]
    fn new(rank: &[u8], json: &[u8], count: i64) -> Self {
        Self { rank: SmallVec::from_slice(rank), json: SmallVec::from_slice(json), count }
    }
}

/// How one call ranks its values.
#[derive(Clone, Copy)]
pub struct Ranking {
    pub aggregate: AggregateFunction,
    /// Whether values may be retracted.
    pub retracts: bool,
}

impl Ranking {
    /// How many members the result can need.
    fn kept(self) -> usize {
        if let AggregateFunction::TopK(most) = self.aggregate { most } else { 1 }
    }

    fn is_by_value(self) -> bool {
        !matches!(
            self.aggregate,
            AggregateFunction::Earliest { .. } | AggregateFunction::Latest { .. }
        )
    }

    /// Writes the start of a value's rank. Equal times are ordered by arrival, except with retractions, since a
    /// retraction cannot tell when its value arrived.
    pub fn begin_rank(
        self,
        value: &Value<'_>,
        timestamp: Millis,
        arrival: impl FnOnce() -> Result<i64>,
        rank: &mut Vec<u8>,
    ) -> Result<()> {
        match self.aggregate {
            AggregateFunction::Earliest { by_arrival }
            | AggregateFunction::Latest { by_arrival } => {
                rank.extend(if by_arrival { 0 } else { timestamp }.to_be_bytes());
                if !self.retracts {
                    rank.extend(arrival()?.to_be_bytes());
                }
            }
            _ => value.write_sort_key(rank),
        }
        if !matches!(self.aggregate, AggregateFunction::Min | AggregateFunction::Earliest { .. }) {
            // The largest value is to sort first.
            for byte in rank.iter_mut() {
                *byte = !*byte;
            }
        }
        Ok(())
    }

    /// Orders the remaining ties by the value's JSON, so that they do not depend on the order of arrival.
    pub fn end_rank(self, json: &[u8], rank: &mut Vec<u8>) {
        if self.retracts || self.is_by_value() {
            rank.extend_from_slice(json);
        }
    }
}

impl Ranked {
    /// Whether a value whose rank begins so would change nothing. Most values of a `min` or a `max` do not.
    #[inline]
    pub fn is_outranked(&self, ranking: Ranking, start: &[u8]) -> bool {
        let last =
            self.best.last().filter(|_| !ranking.retracts && self.best.len() == ranking.kept());
        last.is_some_and(|last| last.rank[0] == start[0] && last.rank[..] < *start)
    }

    /// Adds a value `count` times.
    pub fn add(&mut self, ranking: Ranking, rank: &[u8], json: &[u8], count: i64) -> Result<()> {
        self.check_type(ranking, rank)?;
        match self.find(rank) {
            Ok(index) => self.best[index].count += count,
            Err(index) if index < ranking.kept() => {
                self.best.truncate(ranking.kept() - 1);
                // Most lists only ever have one member.
                if self.best.is_empty() {
                    self.best.reserve_exact(1);
                }
                self.best.insert(index, Member::new(rank, json, count));
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Adds a value `delta` times, or with a negative `delta` takes it out.
    pub fn add_retractable(
        &mut self,
        ranking: Ranking,
        rank: &[u8],
        json: &[u8],
        delta: i64,
        state: &mut OperatorState,
    ) -> Result<()> {
        self.check_type(ranking, rank)?;
        self.bag.add(rank, json, delta, state)?;
        match self.find(rank) {
            _ if delta > 0 => self.add(ranking, rank, json, delta)?,
            Ok(index) if self.best[index].count + delta > 0 => self.best[index].count += delta,
            Ok(index) => {
                // Refill from the bag. The scan starts just after the last of the best members, and so
                // skips the tombstones of all that were retracted before it.
                let last = self.best[self.best.len() - 1].rank.clone();
                self.best.remove(index);
                self.bag.visit(&[&last[..], &[0]].concat(), state, |rank, json, count| {
                    self.best.push(Member::new(rank, json, count));
                    ControlFlow::Break(())
                })?;
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn find(&self, rank: &[u8]) -> Result<usize, usize> {
        self.best.binary_search_by(|member| member.rank[..].cmp(rank))
    }

    /// The first byte of a value's sort key tells its type.
    fn check_type(&self, ranking: Ranking, rank: &[u8]) -> Result<()> {
        ensure!(
            self.best
                .first()
                .is_none_or(|first| !ranking.is_by_value() || first.rank[0] == rank[0]),
            "this value is of another type than those before it, so they have no order; use CAST"
        );
        Ok(())
    }

    pub fn merge(
        &mut self,
        ranking: Ranking,
        other: Self,
        state: &mut OperatorState,
    ) -> Result<()> {
        for Member { rank, json, count } in other.best {
            self.add(ranking, &rank, &json, count)?;
        }
        self.bag.merge(other.bag, state)
    }

    pub fn first(&self) -> Result<Value<'static>> {
        let Some(first) = self.best.first() else { return Ok(Value::Null) };
        Ok(Value::from_checked(str::from_utf8(&first.json)?.trim_ascii())?.into_owned())
    }

    pub fn list(&self, most: usize) -> Result<Value<'static>> {
        let each = self
            .best
            .iter()
            .flat_map(|member| std::iter::repeat_n((&member.json[..], 1), member.count as usize));
        json_array(each.take(most))
    }

    /// No less than what [`Self::write`] writes beyond the bag.
    #[inline]
    pub fn max_size(&self) -> usize {
        self.best.iter().map(|member| 20 + member.rank.len() + member.json.len()).sum()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.bag.write(out);
        for Member { rank, json, count } in &self.best {
            debug_assert!(*count > 0, "a ranked value has the count {count}");
            wire::put_bytes(out, Some(rank));
            wire::put_bytes(out, Some(json));
            wire::put_number(out, *count);
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        const DAMAGED: &str = "a stored ranked value is damaged";

        let mut ranked = Self { bag: Bag::read(bytes)?, best: Vec::with_capacity(1) };
        while !bytes.is_empty() {
            let rank = bytes.bytes()?.context(DAMAGED)?;
            let json = bytes.bytes()?.context(DAMAGED)?;
            let count = bytes.number()?;
            ensure!(!rank.is_empty() && count > 0, DAMAGED);
            ranked.best.push(Member::new(rank, json, count));
        }
        Ok(ranked)
    }
}
