//! On a real Kafka broker.

mod codecs;
mod failures;
mod internal_topics;
mod mistakes;
mod nodes;
mod records;
mod restore;
pub mod rig;
mod security;
mod start;
mod word_count;
