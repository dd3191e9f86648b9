//! Sends the admin requests that the `rdkafka` crate lacks, or whose results it does not pass on whole.

use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaErrorCode;

use super::event::Event;
use super::pointer::Owned;
use crate::Unavailable;
use crate::kafka::errors::check_code;

/// Sends an admin request, and waits for the event that holds its result.
///
/// `send` makes the librdkafka call. It is given the client, the request's options, and the queue for the
/// result, all of which are alive while it runs.
pub fn request(
    client: &Client,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> Result<Event<'_>> {
    let native = client.native_ptr();
    // SAFETY: the queue is new, and is dropped within this function, while the client is borrowed.
    let queue = unsafe { Owned::new(c::rd_kafka_queue_new(native), c::rd_kafka_queue_destroy) }
        .context("the Kafka client has no queue")?;
    // SAFETY: the options are new, and are dropped within this function, while the client is borrowed.
    let options = unsafe {
        Owned::new(
            c::rd_kafka_AdminOptions_new(native, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY),
            c::rd_kafka_AdminOptions_destroy,
        )
    };
    let options = options.context("cannot make a Kafka request")?;
    // SAFETY: the options are alive.
    unsafe { set_timeout(options.pointer(), timeout) };
    send(native, options.pointer(), queue.pointer());
    // SAFETY: the queue is alive, and the result borrows the client. An event needs only its client, so it
    // may outlive the queue that it came from.
    let result = unsafe { Event::poll(queue.pointer(), timeout) }.ok_or(Unavailable)?;
    match check_code(result.code()) {
        Ok(()) => Ok(result),
        Err(error) if error.is::<Unavailable>() => Err(error),
        Err(error) => Err(error.context(result.reason())),
    }
}

/// Sets the timeout that librdkafka itself applies to a request.
///
/// # Safety
/// `options` points to live options.
pub unsafe fn set_timeout(options: *mut c::rd_kafka_AdminOptions_t, timeout: Duration) {
    let millis = timeout.as_millis() as i32;
    // SAFETY: the caller promises that the options are alive. The buffer for an error's text has size 0, so
    // nothing is written to it.
    unsafe { c::rd_kafka_AdminOptions_set_request_timeout(options, millis, null_mut(), 0) };
}

/// # Safety
/// `error` is null, which means no error, or points to a live error.
pub unsafe fn error_code(error: *const c::rd_kafka_error_t) -> RDKafkaErrorCode {
    // SAFETY: librdkafka accepts null, and the caller promises the rest.
    unsafe { c::rd_kafka_error_code(error) }.into()
}
