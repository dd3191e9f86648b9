//! Turns a pane's results into output records, and stores what is needed to take those records back.
//!
//! A guest aggregator is called once, at the end of the batch. In a step that has one, results wait until
//! then.

use std::sync::Arc;

use anyhow::Result;
use smallvec::SmallVec;

use weir_model::expr::{Aggregation, Group, Scratch};
use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record, wire};
use weir_plan::{AccumulationMode, Aggregate, Window};
use weir_state::KeyGroup;
use weir_state::keys::{self, Key};

use super::accumulators::{AggregateFunctions, CallResults};
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::{Cause, OperatorContext};
use crate::operators::base::flow::Change;
use crate::operators::state::OperatorState;

/// How many waiting actions keep their memory from one batch to the next.
const KEPT_WAITING: usize = 1024;

/// Whether a result goes out before, when or after the watermark reaches its window's end.
#[derive(Clone, Copy)]
pub enum Timing {
    Early,
    OnTime,
    Late,
}

/// What identifies a result: its record key, and what goes in its headers.
#[derive(Clone, Copy)]
pub struct ResultKey<'a> {
    pub key: &'a [u8],
    pub window: Option<Window>,
    pub timing: Option<Timing>,
}

/// What to do about the result of one key and window.
pub enum ResultAction {
    /// Emits a new result. `results` has one value for each aggregate function.
    Emit { timestamp: Millis, results: CallResults },
    /// Takes back the last result, with a retraction or a tombstone.
    Withdraw,
    /// Leaves the last result valid for good, and deletes what is stored about it.
    Forget,
}

pub struct Results {
    aggregation: Arc<Aggregation>,
    retracts: bool,
    /// The last result of each key and window has a store entry: to retract that result, or to know whether
    /// `having` has let a result out.
    keeps_results: bool,
    waiting: Vec<WaitingAction>,
    scratch: Scratch,
    headers: HeadersBuf,
}

/// An action that waits until the guests have been called. The record key is in `key`, and `result_key.key`
/// is empty.
struct WaitingAction {
    cause: Cause,
    action: ResultAction,
    key: SmallVec<[u8; 24]>,
    result_key: ResultKey<'static>,
}

impl Results {
    pub fn new(settings: &Aggregate) -> Self {
        let retracts = settings.emit.mode() == Some(AccumulationMode::Retracting);
        Self {
            aggregation: settings.aggregation.clone(),
            retracts,
            keeps_results: retracts
                || (settings.emit.is_upsert() && settings.aggregation.has_having()),
            waiting: Vec::new(),
            scratch: Scratch::default(),
            headers: HeadersBuf::default(),
        }
    }

    pub fn keeps_results(&self) -> bool {
        self.keeps_results
    }

    /// Carries out an action: at once, or in [`Self::write_waiting`] if the step has guest aggregators.
    pub fn apply(
        &mut self,
        action: ResultAction,
        result_key: ResultKey<'_>,
        functions: &AggregateFunctions,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        if !functions.has_guests() {
            return self.write(action, result_key, state, cx);
        }
        self.waiting.push(WaitingAction {
            cause: cx.cause,
            action,
            key: SmallVec::from_slice(result_key.key),
            result_key: ResultKey { key: &[], ..result_key },
        });
        Ok(())
    }

    /// Carries out the waiting actions, in order. The guests must have been called.
    pub fn write_waiting(
        &mut self,
        functions: &AggregateFunctions,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        for WaitingAction { cause, mut action, key, result_key } in waiting.drain(..) {
            if let ResultAction::Emit { results, .. } = &mut action {
                functions.fill_in_guest_results(results)?;
            }
            cx.cause = cause;
            if self.keeps_results {
                state.store.group = KeyGroup::of(Some(&key));
            }
            self.write(action, ResultKey { key: &key, ..result_key }, state, cx)?;
        }
        self.waiting = waiting;
        Ok(())
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
        self.waiting.shrink_to(KEPT_WAITING);
    }

    fn write(
        &mut self,
        action: ResultAction,
        result_key: ResultKey<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let ResultKey { key, window, timing } = result_key;
        let Window { start, end } = window.unwrap_or_default();
        let id = self
            .keeps_results
            .then(|| Key::new(keys::RESULTS).sized(key).number(start).number(end));
        let id = id.as_deref();
        let mut last_result = Vec::new();
        let has_last_result = match id {
            Some(id) => state.copy(id, &mut last_result)?,
            None => false,
        };

        let (value, timestamp, change) = match action {
            ResultAction::Emit { timestamp, results } => {
                let group = Group {
                    key,
                    timestamp,
                    window: window.map(|_| (start, end)),
                    results: &results,
                };
                let row =
                    self.aggregation.row(group, &mut self.scratch, cx.guests).blame_record()?;
                // A row that `having` rejects is a tombstone, if there is a result to delete.
                if row.is_none() && !has_last_result {
                    return Ok(());
                }
                (row, timestamp, Change::Add)
            }
            ResultAction::Withdraw if self.retracts && has_last_result => {
                let mut stored = wire::Reader(&last_result);
                let timestamp = stored.number()?;
                (Some(stored.0), timestamp, Change::Retract)
            }
            ResultAction::Withdraw if has_last_result || !self.keeps_results => {
                (None, end, Change::Add)
            }
            ResultAction::Withdraw | ResultAction::Forget => {
                if has_last_result && let Some(id) = id {
                    state.delete(id);
                }
                return Ok(());
            }
        };
        // Update the stored result. The row itself is stored only if it may be retracted.
        match (id, value) {
            (Some(id), Some(row)) if change == Change::Add && self.retracts => {
                let mut entry = Vec::new();
                wire::put_number(&mut entry, timestamp);
                state.put(id, &[&entry, row].concat())?;
            }
            (Some(id), Some(_)) if change == Change::Add && !has_last_result => {
                state.put(id, &[])?
            }
            (Some(id), _) if change == Change::Retract || value.is_none() => state.delete(id),
            _ => {}
        }

        self.headers.clear();
        if let Some(window) = window {
            window.add_to_headers(&mut self.headers);
        }
        if let Some(timing) = timing {
            self.headers.push(b"pane", Some(timing.name().as_bytes()));
        }
        if change == Change::Retract {
            self.headers.push(b"retract", Some(b"true"));
        }
        cx.emit_as(
            Record { key: Some(key), value, headers: self.headers.headers(), timestamp },
            change,
        );
        Ok(())
    }
}

impl Timing {
    fn name(self) -> &'static str {
        match self {
            Self::Early => "early",
            Self::OnTime => "on-time",
            Self::Late => "late",
        }
    }
}
