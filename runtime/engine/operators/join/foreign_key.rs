//! Joins a table with another whose key it holds in a field.
//!
//! A left row subscribes at the task that owns its foreign key, and that task answers at once and
//! whenever the right row changes. An answer is joined with the left row as it is when the answer
//! arrives, and dropped if that points elsewhere by then. So only the final table is certain.
//!
//! | Record | Key | Value, as in [`wire`] |
//! |---|---|---|
//! | request | the foreign key | a [`Request`] (1 byte), the left key |
//! | answer | the left key | whether no match deletes a result (1 byte), the foreign key, the right value |

use anyhow::Result;

use weir_model::expr::{FieldStats, Scratch};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, after_prefix, wire};
use weir_plan::{ForeignKey, JoinKind};
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use super::{Joiner, LEFT};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::{AT_ONCE, Cx, STRIDE, Stateful, Stateless};
use crate::operators::state::OperatorState;
use crate::operators::table::Rows;
use crate::operators::warnings::Warning;

#[derive(Clone, Copy)]
enum Request {
    Unsubscribe = 0,
    Subscribe = 1,
    /// The row pointed elsewhere before, so it may have a result that no longer holds.
    Resubscribe = 2,
}

/// Evaluates `on`.
struct Pointer {
    settings: ForeignKey,
    scratch: Scratch,
}

impl Pointer {
    fn of(&mut self, row: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<Option<Vec<u8>>> {
        let keyed = self.settings.on.apply(row, &mut self.scratch, cx.guests).blame_record()?;
        Ok(keyed.and_then(|keyed| keyed.key).map(<[u8]>::to_vec))
    }
}

/// Reads the left table's changes.
pub struct Subscriber {
    pointer: Pointer,
    /// Where the row pointed whose replacement comes next.
    replaced: Option<Vec<u8>>,
}

impl Subscriber {
    pub fn new(settings: ForeignKey) -> Self {
        Self { pointer: Pointer { settings, scratch: Scratch::default() }, replaced: None }
    }
}

impl Stateless for Subscriber {
    fn record(&mut self, row: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        // Taken first, so that a failure leaves none behind.
        let replaced = self.replaced.take();
        let (old, new) = match (cx.cause.tag.change, self.pointer.of(row, cx)?) {
            (Change::Replace, old) => {
                self.replaced = old;
                return Ok(());
            }
            (Change::Retract, old) => (old, None),
            (_, new) => (replaced, new),
        };
        let left = old.filter(|old| Some(old) != new.as_ref());
        let subscribe = if left.is_some() { Request::Resubscribe } else { Request::Subscribe };
        for (foreign, request) in [(left, Request::Unsubscribe), (new, subscribe)] {
            if foreign.is_some() {
                let value = [&[request as u8], row.key.unwrap_or_default()].concat();
                cx.emit_as(
                    Record { key: foreign.as_deref(), value: Some(&value), ..row },
                    Change::Add,
                );
            }
        }
        Ok(())
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.pointer.settings.on.field_stats(&mut self.pointer.scratch)
    }
}

/// Reads the requests, and the right table's updates.
pub struct Responder {
    pub right: Rows,
}

impl Responder {
    fn answer(left_key: &[u8], right: Record<'_>, deletes: bool, cx: &mut Cx<'_, '_>) {
        let mut value = vec![deletes.into()];
        wire::put_bytes(&mut value, right.key);
        wire::put_bytes(&mut value, right.value);
        cx.emit(Record { key: Some(left_key), value: Some(&value), ..right });
    }

    /// Answers a right row's subscribers from a left key on. A timer has that place if more remain.
    fn answer_all(
        right: Record<'_>,
        from: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let prefix = Key::new(keys::SUBSCRIBERS).sized(right.key.unwrap_or_default());
        let (end, mut found) = (after_prefix(&prefix).unwrap_or_default(), Batch::default());
        let has_more = state.scan(&prefix.clone().bytes(from), &end, STRIDE, &mut found)?;
        for (count, entry) in (1..).zip(found.iter()) {
            let left_key = &entry.key.unwrap_or_default()[prefix.len()..];
            Self::answer(left_key, right, true, cx);
            if (has_more && count == found.len())
                || (count < found.len() && count * right.size() > 2 << 20)
            {
                let mut rest = Vec::new();
                let next = [left_key, &[0]].concat();
                wire::put_record(&mut rest, Record { value: Some(&next), ..right });
                return state.set_timer(TimerKind::EventTime, &rest, AT_ONCE);
            }
        }
        Ok(())
    }
}

impl Stateful for Responder {
    fn record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if cx.side() != LEFT {
            let is_news = cx.cause.tag.change != Change::Stale;
            return if is_news { Self::answer_all(record, &[], state, cx) } else { Ok(()) };
        }
        let mut value = wire::Reader(record.value.unwrap_or_default());
        let (request, left_key) = (value.byte()?, value.0);
        let subscription =
            Key::new(keys::SUBSCRIBERS).sized(record.key.unwrap_or_default()).bytes(left_key);
        if request == Request::Unsubscribe as u8 {
            state.delete(&subscription);
            return Ok(());
        }
        state.put(&subscription, &[])?;
        let mut buffer = Vec::new();
        let row = self.right.latest(record, false, cx.moment(), &mut buffer)?;
        let timestamp = row.map_or(record.timestamp, |row| row.timestamp.max(record.timestamp));
        let right = Record { value: row.and_then(|row| row.value), timestamp, ..record };
        Self::answer(left_key, right, request == Request::Resubscribe as u8, cx);
        Ok(())
    }

    fn timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (rest, mut buffer) = (wire::Reader(key).record()?, Vec::new());
        let row = self.right.latest(rest, false, cx.moment(), &mut buffer)?;
        let right = Record { value: row.and_then(|row| row.value), ..rest };
        cx.concerns(right);
        Self::answer_all(right, rest.value.unwrap_or_default(), state, cx)
    }
}

/// Reads the left table's updates, and the answers.
pub struct Resolver {
    pointer: Pointer,
    joiner: Joiner,
    left: Rows,
    buffer: Vec<u8>,
}

impl Resolver {
    pub fn new(settings: ForeignKey, left: Rows) -> Self {
        let joiner = Joiner::new(settings.join.clone());
        Self {
            pointer: Pointer { settings, scratch: Scratch::default() },
            joiner,
            left,
            buffer: Vec::new(),
        }
    }

    /// A row that is deleted, or points nowhere, gets no answer.
    fn update(&mut self, row: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        let change = cx.cause.tag.change;
        if change == Change::Stale || (row.value.is_some() && self.pointer.of(row, cx)?.is_some()) {
            return Ok(());
        }
        if row.value.is_some() {
            cx.warn(Warning::NullKey);
        }
        let value = self.joiner.row(LEFT, row.value, None)?;
        if value.is_some() || change == Change::Overwrite {
            cx.emit(Record { value, ..row });
        }
        Ok(())
    }
}

impl Stateless for Resolver {
    fn record(&mut self, record: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        if cx.side() == LEFT {
            return self.update(record, cx);
        }
        let mut answer = wire::Reader(record.value.unwrap_or_default());
        let (deletes, foreign, right) = (answer.byte()? != 0, answer.bytes()?, answer.bytes()?);
        let Some(left) = self.left.latest(record, false, cx.moment(), &mut self.buffer)? else {
            return Ok(());
        };
        let row = Record { value: left.value, timestamp: left.timestamp, ..record };
        let is_news = right.is_some() || deletes || self.joiner.kind() == JoinKind::Left;
        if is_news && self.pointer.of(row, cx)?.as_deref() == foreign {
            cx.emit(Record { value: self.joiner.row(LEFT, left.value, right)?, ..record });
        }
        Ok(())
    }
}
