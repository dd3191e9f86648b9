//! The parts of librdkafka that its Rust wrapper hides or mishandles: events that name their
//! partition, header names that are not UTF-8, and polling with no 100 ms floor.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use weir_model::record::{HeadersBuf, Record};

use crate::{Committed, TopicPartition};

/// Owns one of librdkafka's objects. It must be dropped before its client is.
pub struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: librdkafka's objects are tied to no thread, and `Owned` is the only owner.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: queues and topics lock themselves.
unsafe impl Sync for Queue {}
unsafe impl Sync for Topic {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or an object that the caller owns and that `destroy` frees.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    pub fn pointer(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.1)(self.pointer()) }
    }
}

/// # Safety
/// `pointer` is null, or a C string that outlives the result.
pub unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        Cow::default()
    } else {
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
    }
}

/// # Safety
/// `pointer` is null, or `length` items that outlive the result.
pub unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

pub type Queue = Owned<c::rd_kafka_queue_t>;
pub type Event = Owned<c::rd_kafka_event_t>;
pub type Topic = Owned<c::rd_kafka_topic_t>;

/// One of librdkafka's functions that hand out a client's queue.
pub type QueueGetter = unsafe extern "C" fn(*mut c::rd_kafka_t) -> *mut c::rd_kafka_queue_t;

impl Queue {
    pub fn of(client: &Client<impl ClientContext>, get: QueueGetter) -> Result<Self> {
        // SAFETY: the client is alive, and each getter returns a reference of our own.
        unsafe { Self::new(get(client.native_ptr()), c::rd_kafka_queue_destroy) }
            .context("the Kafka client has no queue")
    }

    pub fn poll(&self, timeout: Duration) -> Option<Event> {
        let millis = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
        // SAFETY: the queue is alive, and the event is ours to destroy.
        unsafe {
            Event::new(c::rd_kafka_queue_poll(self.pointer(), millis), c::rd_kafka_event_destroy)
        }
    }
}

// SAFETY, for all of these: the event is alive, what they borrow lives as long as it does, and
// librdkafka answers with null or an error where an accessor does not fit the event's kind.
impl Event {
    pub fn kind(&self) -> c_int {
        unsafe { c::rd_kafka_event_type(self.pointer()) }
    }

    pub fn code(&self) -> RDKafkaRespErr {
        unsafe { c::rd_kafka_event_error(self.pointer()) }
    }

    pub fn reason(&self) -> Cow<'_, str> {
        unsafe { text(c::rd_kafka_event_error_string(self.pointer())) }
    }

    pub fn is_fatal(&self) -> bool {
        unsafe { c::rd_kafka_event_error_is_fatal(self.pointer()) != 0 }
    }

    /// The partition and offset that an error is about.
    pub fn place(&self) -> Option<(TopicPartition, i64)> {
        unsafe {
            let place = Owned::new(
                c::rd_kafka_event_topic_partition(self.pointer()),
                c::rd_kafka_topic_partition_destroy,
            )?;
            let entry = ListEntry::read(place.0.as_ref());
            Some((entry.partition, entry.committed.offset))
        }
    }

    /// The partitions of a rebalance.
    pub fn partitions(&self) -> Vec<u32> {
        let entries =
            unsafe { ListEntry::read_all(c::rd_kafka_event_topic_partition_list(self.pointer())) };
        entries.into_iter().map(|entry| entry.partition.partition).collect()
    }

    pub fn next_message(&self) -> Option<Message<'_>> {
        unsafe { c::rd_kafka_event_message_next(self.pointer()).as_ref().map(Message) }
    }

    /// What it says, if it is a line of a client's log.
    pub fn log_line(&self) -> Option<Cow<'_, str>> {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        let code =
            unsafe { c::rd_kafka_event_log(self.pointer(), &mut facility, &mut line, &mut level) };
        (code == 0).then(|| unsafe { text(line) })
    }

    /// Logs what a client says in passing. Its lost connections come as errors as well.
    pub fn log(&self) {
        if let Some(line) = self.log_line() {
            tracing::debug!("kafka: {line}");
        } else if self.kind() == c::RD_KAFKA_EVENT_ERROR {
            // In an outage each client reports each attempt to connect.
            static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
            let mut warned_at = WARNED_AT.lock();
            if warned_at.is_none_or(|at| at.elapsed() > Duration::from_secs(5)) {
                *warned_at = Some(Instant::now());
                tracing::warn!("kafka: {}", self.reason());
            }
        }
    }
}

/// One entry of a partition list.
pub struct ListEntry {
    pub partition: TopicPartition,
    pub committed: Committed,
    pub code: RDKafkaRespErr,
}

impl ListEntry {
    /// # Safety
    /// `list` is null or alive.
    pub unsafe fn read_all(list: *const c::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        let entries =
            unsafe { list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize)) };
        entries.unwrap_or_default().iter().map(|entry| unsafe { Self::read(entry) }).collect()
    }

    unsafe fn read(entry: &c::rd_kafka_topic_partition_t) -> Self {
        let (topic, metadata) =
            unsafe { (text(entry.topic), slice(entry.metadata.cast(), entry.metadata_size)) };
        let metadata = String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
        Self {
            partition: TopicPartition::new(&topic, entry.partition as u32),
            committed: Committed { offset: entry.offset, metadata },
            code: entry.err,
        }
    }
}

/// A record that was fetched, or the report on one that was sent.
pub struct Message<'a>(&'a c::rd_kafka_message_t);

// SAFETY, for all of these: the message's event is alive, and owns all that it points to.
impl<'a> Message<'a> {
    pub fn offset(&self) -> i64 {
        self.0.offset
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        Some(self.0.err.into()).filter(|&code| code != RDKafkaErrorCode::NoError)
    }

    /// The tag that it was sent with, or else 0.
    pub fn tag(&self) -> usize {
        self.0._private.addr()
    }

    /// Equal for two messages just when their partition is, and cheaper than naming it.
    pub fn partition_id(&self) -> (usize, i32) {
        (self.0.rkt.addr(), self.0.partition)
    }

    pub fn partition(&self) -> TopicPartition {
        TopicPartition::new(
            &unsafe { text(c::rd_kafka_topic_name(self.0.rkt)) },
            self.0.partition as u32,
        )
    }

    /// A record with no timestamp gets 0.
    pub fn record<'b>(&self, headers: &'b mut HeadersBuf) -> Record<'b>
    where
        'a: 'b,
    {
        headers.clear();
        unsafe {
            let mut list = ptr::null_mut();
            if c::rd_kafka_message_headers(self.0, &mut list)
                == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                for index in 0..c::rd_kafka_header_cnt(list) {
                    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
                    c::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
                    headers.push(CStr::from_ptr(name).to_bytes(), slice(value.cast(), size));
                }
            }
            Record {
                key: slice(self.0.key.cast(), self.0.key_len),
                value: slice(self.0.payload.cast(), self.0.len),
                headers: headers.headers(),
                timestamp: c::rd_kafka_message_timestamp(self.0, ptr::null_mut()).max(0),
            }
        }
    }
}

impl Topic {
    pub fn open(client: &Client<impl ClientContext>, name: &str) -> Result<Self> {
        let name = CString::new(name)?;
        // SAFETY: the client is alive, and the handle is ours to destroy.
        unsafe {
            Self::new(
                c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut()),
                c::rd_kafka_topic_destroy,
            )
        }
        .with_context(|| format!("cannot open topic {name:?}"))
    }

    /// Queues a copy of a record.
    pub fn send(
        &self,
        client: &Client<impl ClientContext>,
        partition: u32,
        record: Record<'_>,
    ) -> Result<(), RDKafkaErrorCode> {
        use c::rd_kafka_vtype_t::*;

        let ((key, key_size), (value, value_size)) = (parts(record.key), parts(record.value));
        // librdkafka would put the wall clock in place of 0, so 0 travels as "no timestamp".
        let timestamp: i64 = if record.timestamp == 0 { -1 } else { record.timestamp };
        // SAFETY: each tag is followed by the types that rdkafka.h gives for it. All bytes are
        // copied, and the headers become librdkafka's unless it refuses the record.
        unsafe {
            let headers = if record.headers.is_empty() {
                ptr::null_mut()
            } else {
                c::rd_kafka_headers_new(4)
            };
            for (name, value) in record.headers.iter() {
                let (value, size) = parts(value);
                c::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value,
                    size as isize,
                );
            }
            #[rustfmt::skip]
            let code = c::rd_kafka_producev(
                client.native_ptr(),
                RD_KAFKA_VTYPE_RKT, self.pointer(),
                RD_KAFKA_VTYPE_PARTITION, partition as i32,
                RD_KAFKA_VTYPE_MSGFLAGS, c::RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, key, key_size,
                RD_KAFKA_VTYPE_VALUE, value, value_size,
                RD_KAFKA_VTYPE_TIMESTAMP, timestamp,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_END,
            );
            if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                return Ok(());
            }
            drop(Owned::new(headers, c::rd_kafka_headers_destroy));
            Err(code.into())
        }
    }

    /// As [`Self::send`], for less, but with no headers and at the present time. Their reports carry `tag`.
    /// Returns how many it has queued, and why not all. Only if the queue was full are those sure to be
    /// the first.
    pub fn send_plain(
        &self,
        partition: u32,
        records: &[Record<'_>],
        tag: usize,
    ) -> (usize, Option<RDKafkaErrorCode>) {
        let message = |record: &Record<'_>| {
            let ((key, key_len), (payload, len)) = (parts(record.key), parts(record.value));
            c::rd_kafka_message_t {
                err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
                rkt: ptr::null_mut(),
                partition: 0,
                payload: payload.cast_mut(),
                len,
                key: key.cast_mut(),
                key_len,
                offset: 0,
                _private: ptr::without_provenance_mut(tag),
            }
        };
        let mut messages = Vec::from_iter(records.iter().map(message));
        // SAFETY: the topic is alive, and all bytes are copied and none changed.
        let queued = unsafe {
            c::rd_kafka_produce_batch(
                self.pointer(),
                partition as i32,
                c::RD_KAFKA_MSG_F_COPY,
                messages.as_mut_ptr(),
                messages.len() as c_int,
            )
        };
        (queued as usize, messages.iter().find_map(|message| Message(message).error()))
    }
}

fn parts(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr().cast(), bytes.len()))
}

/// Has a producer send what is lingering, for the next millisecond.
pub fn hurry(client: &Client<impl ClientContext>) {
    // SAFETY: the client is alive.
    unsafe { c::rd_kafka_flush(client.native_ptr(), 1) };
}

/// The high watermark that the last fetch reported.
pub fn known_end(client: &Client<impl ClientContext>, partition: &TopicPartition) -> Option<i64> {
    let topic = CString::new(&*partition.topic).ok()?;
    let (mut low, mut high) = (-1, -1);
    // SAFETY: every pointer is alive for the call.
    unsafe {
        c::rd_kafka_get_watermark_offsets(
            client.native_ptr(),
            topic.as_ptr(),
            partition.partition as i32,
            &mut low,
            &mut high,
        )
    };
    (high >= 0).then_some(high)
}

/// A consumer's member id, if it is a known member of a generation. The coordinator does not fence
/// one that is not.
pub fn member_id(client: &Client<impl ClientContext>) -> Option<String> {
    // SAFETY: the client is alive, and the metadata is ours to destroy.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(client.native_ptr());
        let metadata = Owned::new(metadata, c::rd_kafka_consumer_group_metadata_destroy)?;
        let generation = c::rd_kafka_consumer_group_metadata_generation_id(metadata.pointer());
        let id = text(c::rd_kafka_consumer_group_metadata_member_id(metadata.pointer()));
        (generation > 0 && !id.is_empty()).then(|| id.into_owned())
    }
}
