//! Writes each commit as one transaction, and recovers from each way in which a transaction can fail.

use std::time::Duration;

use anyhow::{Error, anyhow};

use crate::{Commit, CommitError, GroupMetadata, Producer, Unavailable};

/// The most times that a call is made if it keeps timing out. The client resumes the call where it was.
const MAX_ATTEMPTS: usize = 3;

/// The calls of a transactional producer. Kafka's client implements them, and so does the simulator's.
pub trait TransactionalClient: Send {
    /// Replaces the underlying client. The new client ends any transaction that an earlier client with the
    /// same transactional id left open.
    fn init(&mut self) -> Result<(), ProducerFault>;

    /// Begins a transaction, sends the commit's records, and waits until the log has them. Returns the same
    /// offsets as [`Producer::commit`].
    fn write(&mut self, commit: &Commit) -> Result<Vec<Option<i64>>, ProducerFault>;

    /// Adds the commit's offsets to the transaction. This is the only call in which the group checks the
    /// group metadata.
    fn send_offsets(
        &mut self,
        commit: &Commit,
        group_metadata: &GroupMetadata,
    ) -> Result<(), ProducerFault>;

    fn commit(&mut self) -> Result<(), ProducerFault>;

    fn abort(&mut self) -> Result<(), ProducerFault>;

    /// How long the log lets a transaction stay open.
    fn timeout(&self) -> Duration;

    /// Sets the timeout, which applies from the next [`Self::init`]. Returns whether the timeout has changed.
    fn set_timeout(&mut self, timeout: Duration) -> bool;
}

/// A failed call to a producer.
pub struct ProducerFault {
    pub class: FaultClass,
    pub cause: Error,
}

/// What can be done after a failed call to a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultClass {
    /// The same call may be made again.
    Retriable,
    /// The transaction is lost. The client can be used again after it aborts the transaction.
    Abortable,
    /// The client must be initialised again, as when it has been fenced. The node itself goes on.
    Fatal,
    /// The same records would be refused again.
    Refused,
}

/// A [`Producer`] that makes each commit one transaction.
pub struct ExactlyOnceProducer<C> {
    client: C,
    /// Whether the client can begin a transaction. If not, it must be initialised again.
    is_ready: bool,
}

impl<C: TransactionalClient> ExactlyOnceProducer<C> {
    pub fn open(mut client: C) -> Result<Self, ProducerFault> {
        client.init()?;
        Ok(Self { client, is_ready: true })
    }

    fn retry(
        &mut self,
        call: impl Fn(&mut C) -> Result<(), ProducerFault>,
    ) -> Result<(), ProducerFault> {
        for _ in 1..MAX_ATTEMPTS {
            match call(&mut self.client) {
                Err(ProducerFault { class: FaultClass::Retriable, .. }) => {}
                outcome => return outcome,
            }
        }
        call(&mut self.client)
    }

    /// Sends a commit's records and offsets. If this fails, the transaction will never be committed.
    fn write_all(
        &mut self,
        commit: &Commit,
        group_metadata: &GroupMetadata,
    ) -> Result<Vec<Option<i64>>, ProducerFault> {
        // The records go first, because offsets are refused routinely in a rebalance. A refusal while records
        // are still queued would leave a gap in their sequence numbers, and fail the next transaction too.
        let end_offsets = self.client.write(commit)?;
        self.retry(|client| client.send_offsets(commit, group_metadata))?;
        Ok(end_offsets)
    }

    /// Ends a failed transaction at once, so that readers need not wait for it to time out.
    fn recover(&mut self, class: FaultClass) {
        let may_abort = matches!(class, FaultClass::Abortable | FaultClass::Refused);
        self.is_ready = (may_abort && self.retry(C::abort).is_ok()) || self.client.init().is_ok();
    }
}

impl<C: TransactionalClient> Producer for ExactlyOnceProducer<C> {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        // With no offsets the broker would not check the group metadata.
        let Some(group_metadata) =
            commit.group_metadata.as_ref().filter(|_| !commit.offsets.is_empty())
        else {
            return Err(CommitError::Refused(anyhow!(
                "a transaction needs group metadata and offsets"
            )));
        };
        if !self.is_ready {
            let unavailable = |cause: Error| CommitError::Aborted(cause.context(Unavailable));
            self.client.init().map_err(|fault| fault.into_error(unavailable))?;
            self.is_ready = true;
        }
        let end_offsets = match self.write_all(commit, group_metadata) {
            Ok(end_offsets) => end_offsets,
            Err(fault) => {
                self.recover(fault.class);
                return Err(fault.into_error(CommitError::Aborted));
            }
        };
        if let Err(fault) = self.retry(C::commit) {
            self.recover(fault.class);
            // Unless it was refused, the commit may have happened and only its answer been lost.
            return Err(fault.into_error(CommitError::Unknown));
        }
        Ok(end_offsets)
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

impl ProducerFault {
    /// Turns a refusal into [`CommitError::Refused`], and any other fault into `unless_refused`.
    pub fn into_error(self, unless_refused: fn(Error) -> CommitError) -> CommitError {
        match self.class {
            FaultClass::Refused => CommitError::Refused(self.cause),
            _ => unless_refused(self.cause),
        }
    }
}
