//! Carries one live task's events to its replica, which takes turns on the workers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use weir_model::quota::Reservation;

use super::recorder::Event;
use super::replica::Replica;
use super::{MAX_BACKLOG_BYTES, Shadow};
use crate::task::TaskId;

const TURN: Duration = Duration::from_millis(2);

pub struct ReplicaQueue {
    /// A task that is idle may hold its tape for ever.
    shadow: Weak<Shadow>,
    id: TaskId,
    queue: Mutex<Queue>,
    /// With what its present event is charged.
    replica: Mutex<(Option<Replica>, Option<Charge>)>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<(Event, Charge)>,
    has_turn: bool,
}

/// An event's share of the backlog, and of its tenant's memory.
struct Charge {
    shadow: Weak<Shadow>,
    bytes: usize,
    _memory: Reservation,
}

impl ReplicaQueue {
    /// It takes the place of any that an earlier run of the task had.
    pub(super) fn open(shadow: &Arc<Shadow>, id: TaskId) -> Arc<Self> {
        let (queue, replica) = Default::default();
        let lane = Arc::new(Self { shadow: Arc::downgrade(shadow), id, queue, replica });
        shadow.lanes.lock().insert(id, lane.clone());
        lane
    }

    /// Its shadow, for as long as that takes input.
    pub(super) fn open_shadow(&self) -> Option<Arc<Shadow>> {
        self.shadow.upgrade().filter(|shadow| shadow.is_open())
    }

    pub(super) fn push(self: &Arc<Self>, event: Event) {
        let Some(shadow) = self.open_shadow() else { return };
        let (bytes, mut memory) =
            (event.size(), Reservation::new(shadow.candidate.app_context.account.clone()));
        if let Err(over) = memory.add(bytes as u64) {
            return shadow.stop(over);
        }
        let charge = Charge { shadow: self.shadow.clone(), bytes, _memory: memory };
        if shadow.backlog_bytes.fetch_add(bytes, SeqCst) > MAX_BACKLOG_BYTES {
            return shadow.stop(format_args!(
                "it fell behind the live version by over {} MiB",
                MAX_BACKLOG_BYTES >> 20
            ));
        }
        self.queue.lock().events.push_back((event, charge));
        self.wake();
    }

    pub(super) fn wake(self: &Arc<Self>) {
        if let Some(shadow) = self.shadow.upgrade()
            && !std::mem::replace(&mut self.queue.lock().has_turn, true)
        {
            (shadow.schedule)(self.clone());
        }
    }

    pub fn take_turn(self: Arc<Self>) {
        let Some(shadow) = self.shadow.upgrade() else { return self.clear() };
        let has_more = match catch_unwind(AssertUnwindSafe(|| self.work(&shadow))) {
            Ok(Ok(has_more)) => has_more,
            failed => {
                let why = failed.ok().and_then(Result::err).map(|error| format!("{error:#}"));
                shadow.stop(why.unwrap_or("it panicked, which is a bug in Weir".into()));
                true
            }
        };
        let mut queue = self.queue.lock();
        if shadow.stopped.get().is_some() {
            drop(queue);
            self.clear();
        } else if has_more || !queue.events.is_empty() {
            (shadow.schedule)(self.clone());
        } else {
            queue.has_turn = false;
        }
    }

    /// Returns false if it has run out of events.
    fn work(&self, shadow: &Shadow) -> Result<bool> {
        let (began, (replica, charge)) = (Instant::now(), &mut *self.replica.lock());
        while began.elapsed() < TURN && shadow.stopped.get().is_none() {
            if let Some(replica) = replica
                && replica.advance(shadow)?
            {
                continue;
            }
            *charge = None;
            let Some((event, own)) = self.queue.lock().events.pop_front() else { return Ok(false) };
            *charge = Some(own);
            match (event, &mut *replica) {
                (Event::Fork { state, watermarks }, _) => {
                    *replica = Some(Replica::new(shadow, self.id, state, watermarks)?)
                }
                (event, Some(replica)) => replica.begin(event),
                (_, None) => {}
            }
        }
        Ok(true)
    }

    fn clear(&self) {
        *self.replica.lock() = Default::default();
        self.queue.lock().events.clear();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shadow.upgrade().map(|shadow| shadow.backlog_bytes.fetch_sub(self.bytes, SeqCst));
    }
}
