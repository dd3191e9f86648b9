//! The errors that callers recognise by their type.

use crate::TopicPartition;

/// The log no longer has, or never had, an offset that a consumer was told to read.
#[derive(Debug, thiserror::Error)]
#[error(
    "the next offset to read in {0} is not in the log: records were deleted, or the topic was re-created"
)]
pub struct OutOfRange(pub TopicPartition);

/// The log did not answer in time. The same call may succeed later.
#[derive(Debug, thiserror::Error)]
#[error("Kafka did not answer")]
pub struct Unavailable;
