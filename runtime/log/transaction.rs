//! One commit as one transaction, and what to do about each way that it can fail.

use std::time::Duration;

use anyhow::{Error, anyhow};

use crate::{Commit, CommitError, Fence, Producer, Unavailable};

/// How often a call that timed out is made, at most. The client resumes it where it was.
const TRIES: usize = 3;

/// The calls of a transactional client.
pub trait Transactions: Send {
    /// Replaces the client. The new one ends whatever an earlier one of its id left open.
    fn init(&mut self) -> Result<(), Fault>;

    /// Begins a transaction, and returns as [`Producer::commit`] does once the log has its records.
    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, Fault>;

    /// The one call that the group checks the fence on.
    fn send_offsets(&mut self, commit: &Commit, fence: &Fence) -> Result<(), Fault>;

    fn commit(&mut self) -> Result<(), Fault>;

    fn abort(&mut self) -> Result<(), Fault>;

    /// How long the log lets a transaction stay open.
    fn timeout(&self) -> Duration;

    /// Applies from the next [`Self::init`]. Returns whether the timeout has changed.
    fn set_timeout(&mut self, timeout: Duration) -> bool;
}

pub struct Fault {
    pub class: Class,
    pub cause: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The same call may be made again.
    Retriable,
    /// The transaction is lost, and the client can go on once it has aborted.
    Abortable,
    /// The client is finished, as when it has been fenced.
    Fatal,
    /// The same records would be refused again.
    Refused,
}

pub struct ExactlyOnce<C> {
    client: C,
    /// The client can begin a transaction.
    is_ready: bool,
}

impl<C: Transactions> ExactlyOnce<C> {
    pub fn open(mut client: C) -> Result<Self, Fault> {
        client.init().map(|()| Self { client, is_ready: true })
    }

    fn repeat(&mut self, call: impl Fn(&mut C) -> Result<(), Fault>) -> Result<(), Fault> {
        for _ in 1..TRIES {
            match call(&mut self.client) {
                Err(Fault { class: Class::Retriable, .. }) => {}
                outcome => return outcome,
            }
        }
        call(&mut self.client)
    }

    /// All but the last step. Whatever goes wrong here, the transaction will never be committed.
    fn prepare(&mut self, commit: &Commit, fence: &Fence) -> Result<Vec<Option<i64>>, Fault> {
        // Offsets are refused routinely in a rebalance. With records still queued, that would leave
        // a gap in their sequence numbers, and fail the next transaction too.
        let ends = self.client.write(commit)?;
        self.repeat(|client| client.send_offsets(commit, fence)).map(|()| ends)
    }

    /// Ends a failed transaction now, so that it keeps no reader waiting until it times out.
    fn recover(&mut self, class: Class) {
        let may_abort = matches!(class, Class::Abortable | Class::Refused);
        self.is_ready = (may_abort && self.repeat(C::abort).is_ok()) || self.client.init().is_ok();
    }
}

impl<C: Transactions> Producer for ExactlyOnce<C> {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        // With no offsets the broker would not check the fence.
        let Some(fence) = commit.fence.as_ref().filter(|_| !commit.offsets.is_empty()) else {
            return Err(CommitError::Refused(anyhow!("a transaction needs a fence and offsets")));
        };
        if !self.is_ready {
            let unreachable = |cause: Error| CommitError::Aborted(cause.context(Unavailable));
            self.client.init().map_err(|fault| fault.into_error(unreachable))?;
            self.is_ready = true;
        }
        let (fault, outcome): (_, fn(_) -> _) = match self.prepare(commit, fence) {
            Err(fault) => (fault, CommitError::Aborted),
            Ok(ends) => match self.repeat(C::commit) {
                Ok(()) => return Ok(ends),
                // Whatever its class: it may have been only the answer that was lost.
                Err(fault) => (fault, CommitError::Unknown),
            },
        };
        self.recover(fault.class);
        Err(fault.into_error(outcome))
    }

    fn timeout(&self) -> Option<Duration> {
        Some(self.client.timeout())
    }

    fn set_timeout(&mut self, timeout: Duration) {
        if self.client.set_timeout(timeout) {
            self.is_ready = false;
        }
    }
}

impl Fault {
    pub fn into_error(self, unless_refused: fn(Error) -> CommitError) -> CommitError {
        match self.class {
            Class::Refused => CommitError::Refused(self.cause),
            _ => unless_refused(self.cause),
        }
    }
}
