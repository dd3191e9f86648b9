//! A broker, applications to run on it, and clients that share no code with Weir's.

mod admin;
mod app;
mod broker;
mod checks;
mod cluster;
mod counters;
mod events;
mod follower;
mod link;
mod message;
mod process;
mod reader;
mod topic;
mod words;
mod writer;

pub use admin::{Resource, allow, delete_group, delete_offsets, groups, set_produce_quota};
pub use app::{App, BUSY, NEWER_PROTOCOL, PIECEMEAL, SHORT_TIMEOUTS, logged, opened, restored};
pub use broker::{KAFKAS_DEFAULT, OwnBroker, broker, managed_broker, unique};
pub use checks::{assert_same, freeze_in_transaction, latest, stop, wait_for_quiet};
pub use cluster::Cluster;
pub use counters::Counters;
pub use events::{Events, Windows, assert_windows};
pub use follower::Follower;
pub use message::Message;
pub use reader::Reader;
pub use topic::Topic;
pub use words::{Corpus, Faults, Tally};
pub use writer::Writer;
