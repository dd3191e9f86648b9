//! `min`, `max`, `earliest`, `latest` and `top_k`: the first few values in some order.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use weir_model::expr::{Aggregate, Value};
use weir_model::record::time::Millis;
use weir_model::record::wire;

use super::bag::Bag;
use crate::operators::state::OperatorState;

#[derive(Default)]
pub struct Ranked {
    /// As many of the first members as the result can need.
    best: Vec<Member>,
    /// All of them, if any may be retracted.
    pub bag: Bag,
}

struct Member {
    rank: Vec<u8>,
    json: Vec<u8>,
    count: i64,
}

#[derive(Clone, Copy)]
pub struct Order {
    pub aggregate: Aggregate,
    pub retracts: bool,
}

impl Order {
    fn kept(self) -> usize {
        if let Aggregate::TopK(most) = self.aggregate { most } else { 1 }
    }

    fn is_by_value(self) -> bool {
        !matches!(self.aggregate, Aggregate::Earliest { .. } | Aggregate::Latest { .. })
    }

    /// The least rank comes first. Equal times go by arrival, which a retraction cannot tell; all
    /// other ties go by the JSON, so that they do not depend on it.
    pub fn write_rank(
        self,
        value: &Value<'_>,
        timestamp: Millis,
        json: &[u8],
        state: &mut OperatorState,
        rank: &mut Vec<u8>,
    ) -> Result<()> {
        match self.aggregate {
            Aggregate::Earliest { by_arrival } | Aggregate::Latest { by_arrival } => {
                rank.extend(if by_arrival { 0 } else { timestamp }.to_be_bytes());
                if !self.retracts {
                    rank.extend(state.next_sequence()?.to_be_bytes());
                }
            }
            _ => value.write_sort_key(rank),
        }
        if !matches!(self.aggregate, Aggregate::Min | Aggregate::Earliest { .. }) {
            rank.iter_mut().for_each(|byte| *byte = !*byte);
        }
        if self.retracts || self.is_by_value() {
            rank.extend_from_slice(json);
        }
        Ok(())
    }
}

impl Ranked {
    pub fn add(
        &mut self,
        order: Order,
        rank: &[u8],
        json: &[u8],
        step: i64,
        state: &mut OperatorState,
    ) -> Result<()> {
        if let Some(first) = self.best.first().filter(|_| order.is_by_value()) {
            ensure!(
                first.rank[0] == rank[0],
                "this value is of another type than those before it, so they have no order; use CAST"
            );
        }
        if order.retracts {
            self.bag.add(rank, json, step, state)?;
        }
        let place = self.best.binary_search_by(|member| member.rank[..].cmp(rank));
        match place {
            Ok(place) if self.best[place].count + step > 0 => self.best[place].count += step,
            Ok(place) => {
                // From the last one known, which spares the scan all that was retracted before it.
                let last = self.best[self.best.len() - 1].rank.clone();
                self.best.remove(place);
                self.bag.visit(&[&last[..], &[0]].concat(), state, |rank, json, count| {
                    self.best.push(Member { rank: rank.to_vec(), json: json.to_vec(), count });
                    ControlFlow::Break(())
                })?;
            }
            Err(place) if step > 0 && place < order.kept() => {
                self.best.insert(
                    place,
                    Member { rank: rank.to_vec(), json: json.to_vec(), count: step },
                );
                self.best.truncate(order.kept());
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub fn merge(&mut self, order: Order, other: Self, state: &mut OperatorState) -> Result<()> {
        for Member { rank, json, count } in other.best {
            self.add(Order { retracts: false, ..order }, &rank, &json, count, state)?;
        }
        self.bag.merge(other.bag, state)
    }

    pub fn first(&self) -> Result<Value<'static>> {
        let Some(first) = self.best.first() else { return Ok(Value::Null) };
        Ok(Value::from_json(str::from_utf8(&first.json)?)?.into_owned())
    }

    pub fn list(&self, most: usize) -> Result<Value<'static>> {
        let each = self
            .best
            .iter()
            .flat_map(|member| std::iter::repeat_n((&member.json[..], 1), member.count as usize));
        super::list(each.take(most))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.bag.write(out);
        for Member { rank, json, count } in &self.best {
            wire::put_bytes(out, Some(rank));
            wire::put_bytes(out, Some(json));
            wire::put_number(out, *count);
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        let mut ranked = Self { bag: Bag::read(bytes)?, best: Vec::new() };
        while !bytes.is_empty() {
            let (rank, json) = (
                bytes.bytes()?.unwrap_or_default().into(),
                bytes.bytes()?.unwrap_or_default().into(),
            );
            ranked.best.push(Member { rank, json, count: bytes.number()? });
        }
        Ok(ranked)
    }
}
