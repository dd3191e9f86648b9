//! Topics, offsets and commits, behind one set of traits that Kafka and the embedded log both implement.
//!
//! | File | What it holds |
//! |---|---|
//! | `log.rs` | [`Topics`] and [`Log`], the traits that everything else is reached through |
//! | `consumer.rs`, `producer.rs` | Reading records, and writing commits |
//! | `group.rs` | Membership of a consumer group, and its committed offsets |
//! | `topic.rs` | A topic's settings, and which records they allow |
//! | `error.rs` | The errors that callers look for by type |
//! | `transaction.rs` | The exactly-once commit protocol, over any transactional client |
//! | `offsets_topic.rs` | A copy of each group's offsets that does not expire |
//! | `scan.rs`, `signal.rs` | A blocking read of a range of offsets; waking a thread that polls |
//! | `kafka/`, `embedded/` | The two implementations |

mod consumer;
mod embedded;
mod error;
mod group;
mod kafka;
mod log;
mod offsets_topic;
mod producer;
mod scan;
mod signal;
mod topic;
mod transaction;

pub use weir_model::topic::{
    Guarantee, INTERNAL_PREFIX, TopicPartition, TopicPurpose, check_topic_name,
    check_users_topic_name,
};

pub use self::consumer::{Consumer, ConsumerEvent, Fetched};
pub use self::embedded::EmbeddedLog;
pub use self::error::{OutOfRange, Unavailable};
pub use self::group::{CommittedOffset, GroupMetadata, Member, anchor_topic};
pub use self::kafka::{KafkaLog, KafkaSettings};
pub use self::log::{Log, Topics, describe_or_create};
pub use self::offsets_topic::{WithOffsetsTopic, offsets_topic};
pub use self::producer::{Commit, CommitError, Output, Producer};
pub use self::scan::{ScanTo, scan};
pub use self::signal::Signal;
pub use self::topic::{MAX_MESSAGE_BYTES, TooOld, TopicInfo};
pub use self::transaction::{ExactlyOnceProducer, FaultClass, ProducerFault, TransactionalClient};
