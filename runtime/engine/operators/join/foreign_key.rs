//! Joins a left table with a right table whose key the left rows hold in a field.
//!
//! As in Kafka Streams, three operators do this, with a repartition between each and the next. The
//! [`Subscriber`] subscribes each left row at the task that owns its foreign key. There the [`Responder`]
//! answers at once, and again whenever the right row changes. The [`Resolver`] joins an answer with the
//! left row as it is when the answer arrives, and drops the answer if the row has another foreign key by
//! then. So only the final table is certain, and not each update on the way.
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

use super::{LEFT, RowBuilder};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::{
    DUE_AT_ONCE, MAX_JOINED_BYTES, MAX_SCAN_ENTRIES, Stateful, Stateless,
};
use crate::operators::state::{OperatorState, key_and_value};
use crate::operators::table::TableRows;
use crate::operators::warnings::Warning;

#[derive(Clone, Copy)]
enum Request {
    Unsubscribe = 0,
    Subscribe = 1,
    /// The left row had another foreign key before, so it may have a result that no longer holds.
    Resubscribe = 2,
}

/// Evaluates the join's `on` for a left row.
struct ForeignKeyExtractor {
    settings: ForeignKey,
    scratch: Scratch,
}

impl ForeignKeyExtractor {
    fn extract(
        &mut self,
        row: Record<'_>,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<Option<Vec<u8>>> {
        let keyed = self.settings.on.apply(row, &mut self.scratch, cx.guests).blame_record()?;
        Ok(keyed.and_then(|keyed| keyed.key).map(<[u8]>::to_vec))
    }
}

/// Turns the left table's changes into requests.
pub struct Subscriber {
    extractor: ForeignKeyExtractor,
    /// The foreign key of the retracted row whose replacement comes next.
    replaced_foreign_key: Option<Vec<u8>>,
}

impl Subscriber {
    pub fn new(settings: ForeignKey) -> Self {
        Self {
            extractor: ForeignKeyExtractor { settings, scratch: Scratch::default() },
            replaced_foreign_key: None,
        }
    }
}

impl Stateless for Subscriber {
    fn on_record(&mut self, row: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        // Taken first, so that a failure leaves no stale foreign key behind.
        let replaced_foreign_key = self.replaced_foreign_key.take();
        let (old, new) = match (cx.cause.tag.change, self.extractor.extract(row, cx)?) {
            (Change::Replace, old) => {
                self.replaced_foreign_key = old;
                return Ok(());
            }
            (Change::Retract, old) => (old, None),
            (_, new) => (replaced_foreign_key, new),
        };
        let dropped = old.filter(|old| Some(old) != new.as_ref());
        let subscribe = if dropped.is_some() { Request::Resubscribe } else { Request::Subscribe };
        for (foreign_key, request) in [(dropped, Request::Unsubscribe), (new, subscribe)] {
            if foreign_key.is_some() {
                let value = [&[request as u8], row.key.unwrap_or_default()].concat();
                cx.emit_as(
                    Record { key: foreign_key.as_deref(), value: Some(&value), ..row },
                    Change::Add,
                );
            }
        }
        Ok(())
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.extractor.settings.on.field_stats(&mut self.extractor.scratch)
    }
}

/// Stores the subscriptions, and answers the requests and the right table's updates.
pub struct Responder {
    pub right: TableRows,
}

impl Responder {
    /// Emits an answer. `deletes` says that a missing right row must delete the left row's result.
    fn answer(left_key: &[u8], right: Record<'_>, deletes: bool, cx: &mut OperatorContext<'_, '_>) {
        let mut value = vec![deletes.into()];
        wire::put_bytes(&mut value, right.key);
        wire::put_bytes(&mut value, right.value);
        cx.emit(Record { key: Some(left_key), value: Some(&value), ..right });
    }

    /// Answers a right row's subscribers, from the left key `from` on. If many remain, a timer goes on with
    /// them. That timer's key is the right record, with the next left key as its value.
    fn answer_all(
        right: Record<'_>,
        from: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let prefix = Key::new(keys::SUBSCRIBERS).sized(right.key.unwrap_or_default());
        let end = after_prefix(&prefix).unwrap_or_default();
        let mut found = Batch::default();
        let has_more =
            state.scan(&prefix.clone().bytes(from), &end, MAX_SCAN_ENTRIES, &mut found)?;
        for (count, entry) in (1..).zip(found.iter()) {
            let left_key = &key_and_value(entry)?.0[prefix.len()..];
            Self::answer(left_key, right, true, cx);
            let is_last = count == found.len();
            let must_pause =
                if is_last { has_more } else { count * right.size() > MAX_JOINED_BYTES };
            if must_pause {
                let mut rest = Vec::new();
                let next = [left_key, &[0]].concat();
                wire::put_record(&mut rest, Record { value: Some(&next), ..right });
                return state.set_timer(TimerKind::EventTime, &rest, DUE_AT_ONCE);
            }
        }
        Ok(())
    }
}

impl Stateful for Responder {
    fn on_record(
        &mut self,
        record: Record<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if cx.side() != LEFT {
            if cx.cause.tag.change == Change::Stale {
                return Ok(());
            }
            return Self::answer_all(record, &[], state, cx);
        }
        let mut value = wire::Reader(record.value.unwrap_or_default());
        let request = value.byte()?;
        let left_key = value.0;
        let subscription =
            Key::new(keys::SUBSCRIBERS).sized(record.key.unwrap_or_default()).bytes(left_key);
        if request == Request::Unsubscribe as u8 {
            state.delete(&subscription);
            return Ok(());
        }
        state.put(&subscription, &[])?;
        let mut buffer = Vec::new();
        let row = self.right.latest(record, false, cx.read_point(), &mut buffer)?;
        let timestamp = row.map_or(record.timestamp, |row| row.timestamp.max(record.timestamp));
        let right = Record { value: row.and_then(|row| row.value), timestamp, ..record };
        Self::answer(left_key, right, request == Request::Resubscribe as u8, cx);
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: Millis,
        key: &[u8],
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let rest = wire::Reader(key).record()?;
        let mut buffer = Vec::new();
        let row = self.right.latest(rest, false, cx.read_point(), &mut buffer)?;
        let right = Record { value: row.and_then(|row| row.value), ..rest };
        cx.set_timer_subject(right);
        Self::answer_all(right, rest.value.unwrap_or_default(), state, cx)
    }
}

/// Turns the answers, and the left table's updates, into results.
pub struct Resolver {
    extractor: ForeignKeyExtractor,
    row_builder: RowBuilder,
    left: TableRows,
    buffer: Vec<u8>,
}

impl Resolver {
    pub fn new(settings: ForeignKey, left: TableRows) -> Self {
        let row_builder = RowBuilder::new(settings.join.clone());
        Self {
            extractor: ForeignKeyExtractor { settings, scratch: Scratch::default() },
            row_builder,
            left,
            buffer: Vec::new(),
        }
    }

    /// Emits the result for a left row that is deleted or has no foreign key, since such a row gets no
    /// answer.
    fn on_left_update(&mut self, row: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let change = cx.cause.tag.change;
        if change == Change::Stale
            || (row.value.is_some() && self.extractor.extract(row, cx)?.is_some())
        {
            return Ok(());
        }
        if row.value.is_some() {
            cx.warn(Warning::NullKey);
        }
        let value = self.row_builder.row(LEFT, row.value, None)?;
        if value.is_some() || change == Change::Overwrite {
            cx.emit(Record { value, ..row });
        }
        Ok(())
    }
}

impl Stateless for Resolver {
    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        if cx.side() == LEFT {
            return self.on_left_update(record, cx);
        }
        let mut answer = wire::Reader(record.value.unwrap_or_default());
        let deletes = answer.byte()? != 0;
        let foreign_key = answer.bytes()?;
        let right = answer.bytes()?;
        let Some(left) = self.left.latest(record, false, cx.read_point(), &mut self.buffer)? else {
            return Ok(());
        };
        let row = Record { value: left.value, timestamp: left.timestamp, ..record };
        let changes_result =
            right.is_some() || deletes || self.row_builder.kind() == JoinKind::Left;
        if changes_result && self.extractor.extract(row, cx)?.as_deref() == foreign_key {
            cx.emit(Record { value: self.row_builder.row(LEFT, left.value, right)?, ..record });
        }
        Ok(())
    }
}
