//! Durable timers: setting them, and what their handler gets.

use std::cell::Cell;

use crate::Record;
use crate::bindings::timers;

/// What a timer waits for: the watermark or the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// Fires after the record that takes the step's watermark to its time or beyond.
    EventTime,
    /// Fires once the wall clock reaches its time.
    ProcessingTime,
}

/// The timers of one kind and one key. They commit with the state, and so survive restarts.
///
/// The key is that of the input being handled, or empty if that is null. Times are milliseconds
/// since 1970. A negative time fails the input, and so does any use of timers by a processor that
/// [`export!`](crate::export!) gives no `on_timer`.
#[derive(Clone, Copy)]
#[must_use]
pub struct Timers<'a> {
    pub(crate) kind: TimerKind,
    pub(crate) key: &'a [u8],
    pub(crate) input: u32,
    pub(crate) input_limit: &'a Cell<u32>,
}

impl<'a> Timers<'a> {
    /// The timers of another key.
    pub fn for_key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: key.as_ref(), ..self }
    }

    /// Sets a timer. Setting the same time twice makes one timer.
    pub fn set(&self, time: i64) {
        self.input_limit.set(timers::set(self.input, self.host_kind(), self.key, time));
    }

    /// Removes the timer at this time, if there is one.
    pub fn cancel(&self, time: i64) {
        self.input_limit.set(timers::cancel(self.input, self.host_kind(), self.key, time));
    }

    fn host_kind(&self) -> timers::TimerKind {
        match self.kind {
            TimerKind::EventTime => timers::TimerKind::EventTime,
            TimerKind::ProcessingTime => timers::TimerKind::ProcessingTime,
        }
    }
}

/// A timer that has fired.
#[derive(Clone, Copy, Debug)]
pub struct Timer<'a> {
    pub(crate) kind: TimerKind,
    pub(crate) record: Record<'a>,
}

impl<'a> Timer<'a> {
    /// What it waited for: the watermark or the wall clock.
    pub fn kind(&self) -> TimerKind {
        self.kind
    }

    /// The key that it was set for.
    pub fn key(&self) -> &'a [u8] {
        self.record.key().unwrap_or_default()
    }

    /// The time that it was set for. The watermark or the wall clock may be well past it.
    pub fn time(&self) -> i64 {
        self.record.timestamp()
    }

    /// A record to build output from: it has the timer's key and time, and a null value.
    pub fn record(&self) -> Record<'a> {
        self.record
    }
}
