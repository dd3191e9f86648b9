//! On a real Kafka broker.

mod codecs;
mod cut_over;
mod disks;
mod expiry;
mod failures;
mod global_tables;
mod idleness;
mod inputs;
mod internal_topics;
mod mistakes;
mod nodes;
mod outages;
mod partitioners;
mod queries;
mod rebalances;
mod records;
mod restore;
pub mod rig;
mod security;
mod start;
mod stream_joins;
mod table_joins;
mod wall_clock;
mod word_count;
