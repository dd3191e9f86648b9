//! A client's queue of events.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::bindings as c;
use rdkafka::consumer::BaseConsumer;

use super::client::KafkaClient;
use super::event::Event;

/// A reference to one of a client's queues, which keeps the client alive.
///
/// A `BaseConsumer` owns the wake-up callback of its queue, and unregisters the callback before freeing it.
/// So the callback outlives this reference too.
pub struct Queue<C: KafkaClient> {
    native: NonNull<c::rd_kafka_queue_t>,
    _client: Arc<C>,
}

// SAFETY: a librdkafka queue is tied to no thread, and every `KafkaClient` is `Send` and `Sync`.
unsafe impl<C: KafkaClient> Send for Queue<C> {}

// SAFETY: a shared `Queue` can only be polled, and librdkafka locks the queue for that.
unsafe impl<C: KafkaClient> Sync for Queue<C> {}

impl<C: KafkaClient> Queue<C> {
    /// The client's main queue, which has its log lines, errors and delivery reports.
    pub fn main(client: &Arc<C>) -> Result<Self> {
        // SAFETY: the client is alive, and librdkafka returns a new reference to a queue of that client.
        unsafe { Self::new(c::rd_kafka_queue_get_main(client.native_handle()), client) }
    }

    /// # Safety
    /// `native` is null, or a reference that the caller owns to a queue of `client`.
    unsafe fn new(native: *mut c::rd_kafka_queue_t, client: &Arc<C>) -> Result<Self> {
        let native = NonNull::new(native).context("the Kafka client has no queue")?;
        Ok(Self { native, _client: client.clone() })
    }

    /// Returns the next event, if one comes within the timeout.
    pub fn poll(&self, timeout: Duration) -> Option<Event<'_>> {
        // SAFETY: the queue is alive. The event borrows `self`, which keeps the client alive.
        unsafe { Event::poll(self.native.as_ptr(), timeout) }
    }

    /// Empties the queue, and logs the log lines and errors that were in it.
    pub fn log_pending_events(&self) {
        while let Some(event) = self.poll(Duration::ZERO) {
            event.log();
        }
    }
}

impl Queue<BaseConsumer> {
    /// The queue of a consumer's rebalances. The consumer's main queue is forwarded to it.
    pub fn consumer(client: &Arc<BaseConsumer>) -> Result<Self> {
        // SAFETY: the client is alive, and librdkafka returns null or a new reference to a queue of that
        // client.
        unsafe { Self::new(c::rd_kafka_queue_get_consumer(client.native_handle()), client) }
    }
}

impl<C: KafkaClient> Drop for Queue<C> {
    fn drop(&mut self) {
        // SAFETY: `self` owns this reference. The client is alive, since fields are dropped after this runs.
        unsafe { c::rd_kafka_queue_destroy(self.native.as_ptr()) }
    }
}
