//! A broker, applications to run on it, and clients that share no code with Weir's.

mod app;
mod broker;
mod checks;
mod counters;
mod events;
mod message;
mod reader;
mod topic;
mod words;
mod writer;

pub use app::{App, BUSY, NEWER_PROTOCOL, PIECEMEAL, SHORT_TIMEOUTS, logged, opened, restored};
pub use broker::{OwnBroker, broker, unique};
pub use checks::{assert_same, freeze_in_transaction, latest, stop, wait_for_quiet};
pub use counters::Counters;
pub use events::{Events, Windows, assert_windows};
pub use message::Message;
pub use reader::Reader;
pub use topic::Topic;
pub use words::{Corpus, Faults, Tally};
pub use writer::Writer;
