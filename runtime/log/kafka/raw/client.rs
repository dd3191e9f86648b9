//! The clients that a handle can keep alive, and the calls that are made on a client itself.

use std::ffi::CString;

use rdkafka::TopicPartitionList;
use rdkafka::admin::AdminClient;
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::producer::{BaseProducer, Producer as _};

use super::pointer::{Owned, text};
use crate::TopicPartition;

/// A value that owns a librdkafka client.
///
/// # Safety
/// `native_handle` must always return the same client, which must stay alive until the value is dropped.
pub unsafe trait KafkaClient: Send + Sync {
    fn native_handle(&self) -> *mut c::rd_kafka_t;
}

// SAFETY: a `Client` creates its native client once, and destroys it only when it is dropped.
unsafe impl KafkaClient for Client {
    fn native_handle(&self) -> *mut c::rd_kafka_t {
        self.native_ptr()
    }
}

// SAFETY: an `AdminClient` owns one `Client` for its whole life.
unsafe impl KafkaClient for AdminClient<DefaultClientContext> {
    fn native_handle(&self) -> *mut c::rd_kafka_t {
        self.inner().native_ptr()
    }
}

// SAFETY: a `BaseConsumer` owns one `Client` for its whole life.
unsafe impl KafkaClient for BaseConsumer {
    fn native_handle(&self) -> *mut c::rd_kafka_t {
        self.client().native_ptr()
    }
}

// SAFETY: a `BaseProducer` owns one `Client` for its whole life.
unsafe impl KafkaClient for BaseProducer {
    fn native_handle(&self) -> *mut c::rd_kafka_t {
        self.client().native_ptr()
    }
}

/// Makes a producer ignore `linger.ms` for up to a millisecond, so that it sends its partly filled batches.
pub fn flush_briefly(producer: &BaseProducer) {
    // SAFETY: the producer is borrowed, and so is alive.
    unsafe { c::rd_kafka_flush(producer.native_handle(), 1) };
}

/// Sets each offset in a list to the consumer's position in that partition.
pub fn fill_positions(consumer: &BaseConsumer, partitions: &mut TopicPartitionList) {
    // SAFETY: the consumer is alive, and the list that librdkafka writes to is borrowed exclusively.
    unsafe { c::rd_kafka_position(consumer.native_handle(), partitions.ptr()) };
}

/// A partition's end offset, as the last fetch reported it. No broker is asked.
pub fn cached_end_offset(consumer: &BaseConsumer, partition: &TopicPartition) -> Option<i64> {
    let topic = CString::new(&*partition.topic).ok()?;
    let mut start = -1;
    let mut end = -1;
    // SAFETY: the consumer is alive, and the other pointers are to locals that outlive the call.
    unsafe {
        c::rd_kafka_get_watermark_offsets(
            consumer.native_handle(),
            topic.as_ptr(),
            partition.partition as i32,
            &mut start,
            &mut end,
        )
    };
    (end >= 0).then_some(end)
}

/// A consumer's member id, if the consumer is a known member of a generation of its group. The coordinator
/// does not fence any other consumer.
pub fn member_id(consumer: &BaseConsumer) -> Option<String> {
    // SAFETY: the consumer is alive. librdkafka returns null or a copy of the metadata for the caller to
    // destroy, and the id is copied out of the metadata before that.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(consumer.native_handle());
        let metadata = Owned::new(metadata, c::rd_kafka_consumer_group_metadata_destroy)?;
        let generation = c::rd_kafka_consumer_group_metadata_generation_id(metadata.pointer());
        let id = text(c::rd_kafka_consumer_group_metadata_member_id(metadata.pointer()));
        (generation > 0 && !id.is_empty()).then(|| id.into_owned())
    }
}
