//! Queues records in a producer.

use std::ffi::{CString, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use anyhow::{Context, Result};
use rdkafka::bindings as c;
use rdkafka::producer::BaseProducer;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use weir_model::record::Record;

use super::client::KafkaClient;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// librdkafka neither copies nor frees a value.
const NO_FLAGS: c_int = 0;

/// Kafka's timestamp for a record that has none.
const NO_TIMESTAMP: i64 = -1;

/// How many headers a new list has room for. The list grows as needed.
const INITIAL_HEADERS: usize = 4;

/// A producer's handle for one topic, which keeps the producer alive.
pub struct Topic {
    native: NonNull<c::rd_kafka_topic_t>,
    producer: Arc<BaseProducer>,
}

// SAFETY: a librdkafka topic is tied to no thread, and a `BaseProducer` is `Send` and `Sync`.
unsafe impl Send for Topic {}

// SAFETY: a shared `Topic` can only be produced to, and librdkafka locks the topic for that.
unsafe impl Sync for Topic {}

impl Topic {
    pub fn open(producer: &Arc<BaseProducer>, name: &str) -> Result<Self> {
        let name = CString::new(name)?;
        // SAFETY: the producer is alive, the name is copied, and a null configuration means the default.
        let native = unsafe {
            c::rd_kafka_topic_new(producer.native_handle(), name.as_ptr(), ptr::null_mut())
        };
        let native = NonNull::new(native).with_context(|| format!("cannot open topic {name:?}"))?;
        Ok(Self { native, producer: producer.clone() })
    }

    /// Queues a record.
    ///
    /// # Safety
    /// If the record is queued, its value must stay as it is until its delivery report has been taken.
    pub unsafe fn send(&self, partition: u32, record: Record<'_>) -> Result<(), RDKafkaErrorCode> {
        use c::rd_kafka_vtype_t::*;

        let (key, key_size) = pointer_and_length(record.key);
        let (value, value_size) = pointer_and_length(record.value);
        // librdkafka would put the wall clock in place of 0, so 0 travels as "no timestamp".
        let timestamp: i64 = if record.timestamp == 0 { NO_TIMESTAMP } else { record.timestamp };
        // SAFETY: the topic is alive, and is this producer's. Each tag is followed by the types that rdkafka.h
        // gives for it, and all bytes but the value are copied. The list of headers exists if there is a header
        // to add. It becomes librdkafka's if the record is queued, and is destroyed here otherwise.
        unsafe {
            let headers = if record.headers.is_empty() {
                ptr::null_mut()
            } else {
                c::rd_kafka_headers_new(INITIAL_HEADERS)
            };
            for (name, value) in record.headers.iter() {
                let (value, size) = pointer_and_length(value);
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
                self.producer.native_handle(),
                RD_KAFKA_VTYPE_RKT, self.native.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION, partition as i32,
                RD_KAFKA_VTYPE_KEY, key, key_size,
                RD_KAFKA_VTYPE_VALUE, value, value_size,
                RD_KAFKA_VTYPE_TIMESTAMP, timestamp,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_END,
            );
            if code == NO_ERROR {
                return Ok(());
            }
            if !headers.is_null() {
                c::rd_kafka_headers_destroy(headers);
            }
            Err(code.into())
        }
    }

    /// Queues many records, more cheaply than [`Self::send`]. The records lose their headers, and
    /// get the present time as their timestamp. Their delivery reports carry `tag`.
    ///
    /// Returns how many records were queued, and the first error if some were not. Only if that error is a
    /// full queue are the queued records sure to be the first in `records`.
    ///
    /// # Safety
    /// The value of each queued record must stay as it is until its delivery report has been taken.
    pub unsafe fn send_batch(
        &self,
        partition: u32,
        records: &[Record<'_>],
        tag: usize,
    ) -> (usize, Option<RDKafkaErrorCode>) {
        let message = |record: &Record<'_>| {
            let (key, key_len) = pointer_and_length(record.key);
            let (payload, len) = pointer_and_length(record.value);
            c::rd_kafka_message_t {
                err: NO_ERROR,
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
        // SAFETY: the topic is alive, and the count is never more than the array holds. librdkafka copies the
        // keys, changes no value, and never dereferences the tag.
        let queued = unsafe {
            c::rd_kafka_produce_batch(
                self.native.as_ptr(),
                partition as i32,
                NO_FLAGS,
                messages.as_mut_ptr(),
                messages.len() as c_int,
            )
        };
        let error = messages.iter().map(|message| message.err).find(|&code| code != NO_ERROR);
        (queued as usize, error.map(RDKafkaErrorCode::from))
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: `self` owns this handle. The producer is alive, since fields are dropped after this runs.
        unsafe { c::rd_kafka_topic_destroy(self.native.as_ptr()) }
    }
}

/// Absent bytes give a null pointer, which is how librdkafka tells them from empty bytes.
fn pointer_and_length(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr().cast(), bytes.len()))
}
