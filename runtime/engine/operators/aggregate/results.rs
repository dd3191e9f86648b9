//! Turns a pane's results into records.
//!
//! A guest aggregator is called once for the whole batch, so with one, results wait until then.

use std::sync::Arc;

use anyhow::Result;
use smallvec::SmallVec;

use weir_model::expr::{Aggregation, Group, Scratch, Value};
use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record, wire};
use weir_plan::{Aggregate, Mode, Window};
use weir_state::keys::{self, Key};

use super::fold::Accumulators;
use crate::operators::base::blame::BlameRecord;
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::{Cause, Cx};
use crate::operators::state::OperatorState;

#[derive(Clone, Copy)]
pub enum Timing {
    Early,
    OnTime,
    Late,
}

/// What a result is of.
#[derive(Clone, Copy)]
pub struct Heading<'a> {
    pub key: &'a [u8],
    pub window: Option<Window>,
    pub timing: Option<Timing>,
}

pub enum Order {
    Send {
        timestamp: Millis,
        results: SmallVec<[Value<'static>; 2]>,
    },
    /// Takes back the standing result, with a retraction or a tombstone.
    Withdraw,
    /// Leaves it standing for good.
    Forget,
}

pub struct Results {
    aggregation: Arc<Aggregation>,
    retracts: bool,
    /// It keeps each standing result: to retract it, or to know whether `having` has let one out.
    remembers: bool,
    waiting: Vec<Waiting>,
    scratch: Scratch,
    headers: HeadersBuf,
}

struct Waiting {
    cause: Cause,
    order: Order,
    key: SmallVec<[u8; 24]>,
    heading: Heading<'static>,
}

impl Results {
    pub fn new(settings: &Aggregate) -> Self {
        let retracts = settings.emit.mode() == Some(Mode::Retracting);
        Self {
            aggregation: settings.aggregation.clone(),
            retracts,
            remembers: retracts || (settings.emit.updates() && settings.aggregation.has_having()),
            waiting: Vec::new(),
            scratch: Scratch::default(),
            headers: HeadersBuf::default(),
        }
    }

    pub fn remembers(&self) -> bool {
        self.remembers
    }

    pub fn order(
        &mut self,
        order: Order,
        heading: Heading<'_>,
        folder: &Accumulators,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        if !folder.has_guests() {
            return self.write(order, heading, state, cx);
        }
        let (cause, key) = (cx.cause, SmallVec::from_slice(heading.key));
        self.waiting.push(Waiting { cause, order, key, heading: Heading { key: &[], ..heading } });
        Ok(())
    }

    /// The guests have been called.
    pub fn write_waiting(
        &mut self,
        folder: &Accumulators,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        for Waiting { cause, mut order, key, heading } in waiting.drain(..) {
            if let Order::Send { results, .. } = &mut order {
                folder.fill_in(results)?;
            }
            cx.cause = cause;
            self.write(order, Heading { key: &key, ..heading }, state, cx)?;
        }
        self.waiting = waiting;
        Ok(())
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
        self.waiting.shrink_to(1024);
    }

    fn write(
        &mut self,
        order: Order,
        heading: Heading<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (Heading { key, window, timing }, mut task_progress) = (heading, Vec::new());
        let Window { start, end } = window.unwrap_or_default();
        let id =
            self.remembers.then(|| Key::new(keys::RESULTS).sized(key).number(start).number(end));
        let id = id.as_deref();
        let stands = id.map_or(Ok(false), |id| state.copy(id, &mut task_progress))?;

        let (value, timestamp, change) = match order {
            Order::Send { timestamp, results } => {
                let group = Group {
                    key,
                    timestamp,
                    window: window.map(|_| (start, end)),
                    results: &results,
                };
                let row =
                    self.aggregation.row(group, &mut self.scratch, cx.guests).blame_record()?;
                if row.is_none() && !stands {
                    return Ok(());
                }
                (row, timestamp, Change::Add)
            }
            Order::Withdraw if self.retracts && stands => {
                let mut task_progress = wire::Reader(&task_progress);
                let timestamp = task_progress.number()?;
                (Some(task_progress.0), timestamp, Change::Retract)
            }
            Order::Withdraw if stands || !self.remembers => (None, end, Change::Add),
            Order::Withdraw | Order::Forget => {
                id.filter(|_| stands).inspect(|id| state.delete(id));
                return Ok(());
            }
        };
        match (id, value) {
            (Some(id), Some(row)) if change == Change::Add && self.retracts => {
                let mut entry = Vec::new();
                wire::put_number(&mut entry, timestamp);
                state.put(id, &[&entry, row].concat())?;
            }
            (Some(id), Some(_)) if change == Change::Add && !stands => state.put(id, &[])?,
            (Some(id), _) if change == Change::Retract || value.is_none() => state.delete(id),
            _ => {}
        }

        self.headers.clear();
        window.inspect(|window| window.add_to(&mut self.headers));
        timing.inspect(|timing| self.headers.push(b"pane", Some(timing.name().as_bytes())));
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
