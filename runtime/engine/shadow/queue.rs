//! Carries one live task's events to its replica, which takes turns on the workers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use weir_model::quota::Reservation;

use super::Shadow;
use super::event::TaskEvent;
use super::replica::Replica;
use crate::task::TaskId;

/// The most that may wait in all of a shadow's queues, of input and of the live version's results.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// A turn ends with the first batch that takes it past this.
const TURN: Duration = Duration::from_millis(2);

pub struct ReplicaQueue {
    /// Weak, since an idle task may hold its recorder for ever, and must not keep the shadow alive.
    shadow: Weak<Shadow>,
    /// The id of the live task.
    id: TaskId,
    backlog: Mutex<EventBacklog>,
    slot: Mutex<ReplicaSlot>,
}

#[derive(Default)]
struct EventBacklog {
    events: VecDeque<(TaskEvent, EventCharge)>,
    /// Whether the replica is waiting for a turn, or is in one.
    is_scheduled: bool,
}

#[derive(Default)]
struct ReplicaSlot {
    /// `None` until the first event, which is the fork.
    replica: Option<Replica>,
    /// The charge for the event that the replica is working on.
    charge: Option<EventCharge>,
}

/// An event's share of the shadow's backlog and of the tenant's memory. Dropping it gives both back.
struct EventCharge {
    shadow: Weak<Shadow>,
    bytes: usize,
    _memory: Reservation,
}

impl ReplicaQueue {
    /// Adds a queue to the shadow. It takes the place of any that an earlier run of the task had.
    pub(super) fn open(shadow: &Arc<Shadow>, id: TaskId) -> Arc<Self> {
        let queue = Arc::new(Self {
            shadow: Arc::downgrade(shadow),
            id,
            backlog: Mutex::default(),
            slot: Mutex::default(),
        });
        shadow.queues.lock().insert(id, queue.clone());
        queue
    }

    /// The queue's shadow, for as long as the shadow takes input.
    pub(super) fn shadow_if_open(&self) -> Option<Arc<Shadow>> {
        self.shadow.upgrade().filter(|shadow| shadow.is_open())
    }

    /// Queues an event. If there is no room for the event, the shadow stops.
    pub(super) fn push(self: &Arc<Self>, event: TaskEvent) {
        let Some(shadow) = self.shadow_if_open() else { return };
        let bytes = event.size();
        let mut memory = Reservation::new(shadow.candidate.app_context.account.clone());
        if let Err(over_quota) = memory.add(bytes as u64) {
            shadow.stop(over_quota);
            return;
        }
        let charge = EventCharge { shadow: self.shadow.clone(), bytes, _memory: memory };
        if shadow.backlog_bytes.fetch_add(bytes, SeqCst) > MAX_BACKLOG_BYTES {
            shadow.stop(format_args!(
                "it fell behind the live version by over {} MiB",
                MAX_BACKLOG_BYTES >> 20
            ));
            return;
        }
        self.backlog.lock().events.push_back((event, charge));
        self.wake();
    }

    /// Asks for a turn, unless the replica has one coming.
    pub(super) fn wake(self: &Arc<Self>) {
        let Some(shadow) = self.shadow.upgrade() else { return };
        let was_scheduled = std::mem::replace(&mut self.backlog.lock().is_scheduled, true);
        if !was_scheduled {
            (shadow.schedule)(self.clone());
        }
    }

    /// Lets the replica work for a short time, and asks for another turn if work is left.
    pub fn take_turn(self: Arc<Self>) {
        let Some(shadow) = self.shadow.upgrade() else {
            self.clear();
            return;
        };
        let has_more = match catch_unwind(AssertUnwindSafe(|| self.work(&shadow))) {
            Ok(Ok(has_more)) => has_more,
            Ok(Err(error)) => {
                shadow.stop(format!("{error:#}"));
                true
            }
            Err(_) => {
                shadow.stop("it panicked, which is a bug in Weir");
                true
            }
        };
        let mut backlog = self.backlog.lock();
        if shadow.stop_reason.get().is_some() {
            drop(backlog);
            self.clear();
        } else if has_more || !backlog.events.is_empty() {
            (shadow.schedule)(self.clone());
        } else {
            backlog.is_scheduled = false;
        }
    }

    /// Returns false if the replica has run out of events.
    fn work(&self, shadow: &Shadow) -> Result<bool> {
        let began = Instant::now();
        let mut slot = self.slot.lock();
        while began.elapsed() < TURN && shadow.stop_reason.get().is_none() {
            if let Some(replica) = &mut slot.replica
                && replica.advance(shadow)?
            {
                continue;
            }
            slot.charge = None;
            let Some((event, charge)) = self.backlog.lock().events.pop_front() else {
                return Ok(false);
            };
            slot.charge = Some(charge);
            match (event, &mut slot.replica) {
                (TaskEvent::Fork { stores, watermarks }, replica) => {
                    *replica = Some(Replica::new(shadow, self.id, stores, watermarks)?)
                }
                (event, Some(replica)) => replica.begin(event),
                (_, None) => bail!("the events of task {} do not begin with a fork", self.id),
            }
        }
        Ok(true)
    }

    /// Drops the replica, with its state, and the events that wait for it.
    fn clear(&self) {
        *self.slot.lock() = ReplicaSlot::default();
        self.backlog.lock().events.clear();
    }
}

impl Drop for EventCharge {
    fn drop(&mut self) {
        if let Some(shadow) = self.shadow.upgrade() {
            shadow.backlog_bytes.fetch_sub(self.bytes, SeqCst);
        }
    }
}
