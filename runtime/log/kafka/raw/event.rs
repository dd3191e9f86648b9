//! The events that a queue gives, and the messages in them.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use weir_model::record::{HeadersBuf, Record};

use super::list::ListEntry;
use super::pointer::{slice, text};
use crate::TopicPartition;

/// In an outage every client reports every attempt to connect, so the process logs one error in this time.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// One event from librdkafka. `'client` is a borrow that keeps the event's client alive.
pub struct Event<'client> {
    native: NonNull<c::rd_kafka_event_t>,
    client: PhantomData<&'client ()>,
}

impl Event<'_> {
    /// Takes the next event from a queue, if one comes within the timeout.
    ///
    /// # Safety
    /// `queue` is alive for the call, and the queue's client outlives the result.
    pub(super) unsafe fn poll(queue: *mut c::rd_kafka_queue_t, timeout: Duration) -> Option<Self> {
        let millis = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
        // SAFETY: the caller promises that the queue is alive.
        let native = NonNull::new(unsafe { c::rd_kafka_queue_poll(queue, millis) })?;
        Some(Self { native, client: PhantomData })
    }

    pub fn pointer(&self) -> *mut c::rd_kafka_event_t {
        self.native.as_ptr()
    }

    /// One of librdkafka's `RD_KAFKA_EVENT_*` constants.
    pub fn kind(&self) -> c_int {
        // SAFETY: the event is alive.
        unsafe { c::rd_kafka_event_type(self.pointer()) }
    }

    pub fn code(&self) -> RDKafkaRespErr {
        // SAFETY: the event is alive, and every kind of event has an error code.
        unsafe { c::rd_kafka_event_error(self.pointer()) }
    }

    /// The event's error, in words.
    pub fn reason(&self) -> String {
        // SAFETY: the event is alive. The text is copied at once, since it may be in a buffer that librdkafka
        // uses again.
        unsafe { text(c::rd_kafka_event_error_string(self.pointer())).into_owned() }
    }

    /// Whether the event is an error after which the client cannot be used.
    pub fn is_fatal(&self) -> bool {
        // SAFETY: the event is alive. The call reads a field that only errors have, so the kind is checked
        // first.
        self.kind() == c::RD_KAFKA_EVENT_ERROR
            && unsafe { c::rd_kafka_event_error_is_fatal(self.pointer()) != 0 }
    }

    /// The partition numbers that a rebalance assigns or revokes.
    pub fn partitions(&self) -> Vec<u32> {
        // SAFETY: the event is alive, and owns its list. A kind of event that has no list gives null.
        let entries =
            unsafe { ListEntry::read_all(c::rd_kafka_event_topic_partition_list(self.pointer())) };
        entries.into_iter().map(|entry| entry.partition.partition).collect()
    }

    /// The next message of a delivery report.
    pub fn next_message(&self) -> Option<Message<'_>> {
        // SAFETY: the event is alive, and no other thread can use it. Any other kind of event gives null. The
        // event keeps the messages that it has returned until it is destroyed.
        unsafe { Message::borrow(c::rd_kafka_event_message_next(self.pointer()).cast_mut()) }
    }

    /// The event's text, if the event is a line of the client's log.
    pub fn log_line(&self) -> Option<Cow<'_, str>> {
        let mut line = ptr::null();
        // SAFETY: the event is alive, and owns the line. librdkafka skips the outputs that are null, and
        // returns -1 for any other kind of event.
        unsafe {
            let code =
                c::rd_kafka_event_log(self.pointer(), ptr::null_mut(), &mut line, ptr::null_mut());
            (code == 0).then(|| text(line))
        }
    }

    /// Logs a log line or an error that needs no action, such as a lost connection. Ignores other events.
    pub fn log(&self) {
        if let Some(line) = self.log_line() {
            tracing::debug!("kafka: {line}");
        } else if self.kind() == c::RD_KAFKA_EVENT_ERROR {
            warn(&self.reason());
        }
    }
}

/// Logs an error that needs no action.
pub fn warn(reason: &str) {
    static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let mut warned_at = WARNED_AT.lock();
    if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
        *warned_at = Some(Instant::now());
        tracing::warn!("kafka: {reason}");
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event. Because of this `Drop`, the borrow of the client lasts until here.
        unsafe { c::rd_kafka_event_destroy(self.pointer()) }
    }
}

/// A record that was fetched, an error in fetching one, or the delivery report of a record that was sent.
pub struct Message<'event> {
    /// Not a reference, because librdkafka uses this pointer to reach the larger structure around it.
    native: NonNull<c::rd_kafka_message_t>,
    event: PhantomData<&'event ()>,
}

impl<'event> Message<'event> {
    /// # Safety
    /// `native` is null, or a message that stays alive and unchanged for `'event`.
    pub(super) unsafe fn borrow(native: *mut c::rd_kafka_message_t) -> Option<Self> {
        Some(Self { native: NonNull::new(native)?, event: PhantomData })
    }

    /// The message's error, in words.
    pub fn reason(&self) -> String {
        // SAFETY: the message is alive, and the text is copied at once. It is null if there is no error.
        unsafe { text(c::rd_kafka_message_errstr(self.native.as_ptr())).into_owned() }
    }

    /// The partition that a fetch's error is about, if it is about one.
    pub fn failed_partition(&self) -> Option<TopicPartition> {
        (!self.fields().rkt.is_null()).then(|| self.partition())
    }

    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message is alive, and its fields do not change.
        unsafe { self.native.as_ref() }
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        Some(self.fields().err.into()).filter(|&code| code != RDKafkaErrorCode::NoError)
    }

    /// In a delivery report, the tag that the record was sent with, or 0 if it had no tag.
    pub fn tag(&self) -> usize {
        self.fields()._private.addr()
    }

    /// A value that two messages share only if they share a partition. It is cheaper than [`Self::partition`].
    pub fn partition_id(&self) -> (usize, i32) {
        (self.fields().rkt.addr(), self.fields().partition)
    }

    pub fn partition(&self) -> TopicPartition {
        // SAFETY: every fetched record and every delivery report holds a reference to its topic, which owns
        // the name.
        let topic = unsafe { text(c::rd_kafka_topic_name(self.fields().rkt)) };
        TopicPartition::new(&topic, self.fields().partition as u32)
    }

    /// Borrows the record, with its headers packed into `headers`. A record with no timestamp gets 0.
    pub fn record<'a>(&self, headers: &'a mut HeadersBuf) -> Record<'a>
    where
        'event: 'a,
    {
        headers.clear();
        let message = self.native.as_ptr();
        // SAFETY: the message outlives the result, and owns the key, the value and the list of headers. Each
        // index is below the list's count, so each call sets a name, which librdkafka ends with a zero byte.
        unsafe {
            let mut list = ptr::null_mut();
            if c::rd_kafka_message_headers(message, &mut list)
                == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                for index in 0..c::rd_kafka_header_cnt(list) {
                    let mut name = ptr::null();
                    let mut value = ptr::null();
                    let mut size = 0;
                    c::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
                    headers.push(CStr::from_ptr(name).to_bytes(), slice(value.cast(), size));
                }
            }
            let fields = self.fields();
            Record {
                key: slice(fields.key.cast(), fields.key_len),
                value: slice(fields.payload.cast(), fields.len),
                headers: headers.headers(),
                timestamp: c::rd_kafka_message_timestamp(message, ptr::null_mut()).max(0),
            }
        }
    }
}
