//! A consumer's queue of fetched records, which is read many records at a time.
//!
//! The consumer's own queue can only be read one event at a time, since it also has the group's rebalances. That
//! takes several locks and two readings of the clock for each record.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result};
use rdkafka::bindings as c;
use rdkafka::consumer::BaseConsumer;

use super::client::KafkaClient;
use super::event::Message;
use crate::{Signal, TopicPartition};

/// The most records that are taken in one call. They are all read before any is freed, so they should fit the
/// CPU's cache.
const MAX_MESSAGES: usize = 64;

/// Each partition has a queue of its own, which is forwarded to this one.
///
/// When librdkafka stops fetching a partition, its own thread ends that forwarding. That can happen after the
/// partition has been assigned again. Records then wait in the partition's queue, in order, until it is forwarded
/// once more.
pub struct RecordQueue {
    // The queues use the client, so they are declared first and dropped first.
    partitions: BTreeMap<TopicPartition, WatchedQueue>,
    records: WatchedQueue,
    partitions_waker: Arc<Waker>,
    client: Arc<BaseConsumer>,
}

/// A reference to a queue, which tells a waker when the queue is no longer empty.
struct WatchedQueue {
    native: NonNull<c::rd_kafka_queue_t>,
    _waker: Arc<Waker>,
}

struct Waker {
    signal: Arc<Signal>,
    has_woken: AtomicBool,
}

/// Records and errors, in the order in which they were fetched.
pub struct Messages<'queue> {
    native: [*mut c::rd_kafka_message_t; MAX_MESSAGES],
    len: usize,
    _queue: &'queue RecordQueue,
}

// SAFETY: a librdkafka queue is tied to no thread, and a waker is `Send` and `Sync`.
unsafe impl Send for WatchedQueue {}

unsafe extern "C" fn wake(_: *mut c::rd_kafka_t, waker: *mut c_void) {
    // SAFETY: the queue keeps the waker alive for as long as this callback is set.
    let waker = unsafe { &*waker.cast::<Waker>() };
    waker.has_woken.store(true, SeqCst);
    waker.signal.raise();
}

impl WatchedQueue {
    /// # Safety
    /// `native` is null, or a reference that the caller owns to a queue whose client outlives the result.
    unsafe fn new(native: *mut c::rd_kafka_queue_t, waker: Arc<Waker>) -> Result<Self> {
        let native = NonNull::new(native).context("the Kafka client has no queue")?;
        let opaque = Arc::as_ptr(&waker).cast_mut().cast();
        // SAFETY: the queue is alive, and `drop` unsets the callback before the waker goes.
        unsafe { c::rd_kafka_queue_cb_event_enable(native.as_ptr(), Some(wake), opaque) };
        Ok(Self { native, _waker: waker })
    }

    fn forward_to(&self, other: &Self) {
        // SAFETY: both queues are alive.
        unsafe { c::rd_kafka_queue_forward(self.native.as_ptr(), other.native.as_ptr()) }
    }
}

impl Drop for WatchedQueue {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference, and the client is alive. librdkafka calls the callback under the
        // queue's lock, so no call is under way once it is unset.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.native.as_ptr(), None, ptr::null_mut());
            c::rd_kafka_queue_destroy(self.native.as_ptr());
        }
    }
}

impl RecordQueue {
    /// `signal` is raised when there is something to take.
    pub fn new(client: &Arc<BaseConsumer>, signal: Arc<Signal>) -> Result<Self> {
        let waker = || Arc::new(Waker { signal: signal.clone(), has_woken: false.into() });
        // SAFETY: the client is alive, and `self` keeps it so.
        let records =
            unsafe { WatchedQueue::new(c::rd_kafka_queue_new(client.native_handle()), waker()) }?;
        Ok(Self {
            partitions: BTreeMap::new(),
            records,
            partitions_waker: waker(),
            client: client.clone(),
        })
    }

    /// Has a partition's records come to this queue. The partition must not be assigned yet.
    pub fn add(&mut self, partition: &TopicPartition) -> Result<()> {
        self.remove(partition);
        let topic = CString::new(&*partition.topic)?;
        // SAFETY: the client is alive, and `self` keeps it so. librdkafka returns null or a new reference.
        let own = unsafe {
            let client = self.client.native_handle();
            let own =
                c::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.partition as i32);
            WatchedQueue::new(own, self.partitions_waker.clone())
        }?;
        own.forward_to(&self.records);
        self.partitions.insert(partition.clone(), own);
        Ok(())
    }

    /// Forgets a partition that is no longer assigned.
    pub fn remove(&mut self, partition: &TopicPartition) {
        self.partitions.remove(partition);
    }

    /// Takes some of what has been fetched, without waiting.
    pub fn take(&self) -> Messages<'_> {
        if self.partitions_waker.has_woken.swap(false, SeqCst) {
            self.partitions.values().for_each(|own| own.forward_to(&self.records));
        }
        let mut native = [ptr::null_mut(); MAX_MESSAGES];
        let queue = self.records.native.as_ptr();
        // SAFETY: the queue is alive, and the array has room for as many messages as are asked for.
        let len =
            unsafe { c::rd_kafka_consume_batch_queue(queue, 0, native.as_mut_ptr(), MAX_MESSAGES) };
        Messages { native, len: len.max(0) as usize, _queue: self }
    }
}

impl Messages<'_> {
    /// Whether the queue had no more than these.
    pub fn are_all(&self) -> bool {
        self.len < MAX_MESSAGES
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        // SAFETY: `self` owns each of the messages.
        self.native[..self.len].iter().filter_map(|&native| unsafe { Message::borrow(native) })
    }
}

impl Drop for Messages<'_> {
    fn drop(&mut self) {
        for &native in &self.native[..self.len] {
            // SAFETY: `self` owns the message, and the borrowed queue keeps its client alive.
            unsafe { c::rd_kafka_message_destroy(native) }
        }
    }
}
