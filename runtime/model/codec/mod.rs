//! How a topic's bytes become the JSON and the text keys that steps work on, and back.
//!
//! A [`TopicCoding`] is what a manifest says of a topic. Opening it, with the operator's
//! [`Registry`], gives a [`TopicCodec`]. Only sources, sinks and the commands that show topics have
//! one: repartitions and changelogs never hold anything but decoded records.
//! `docs/schemas.md` is the reference for users.

mod avro;
mod coding;
mod debezium;
mod delimited;
mod keys;
mod part;
mod protobuf;
mod registry;
mod schema;
#[cfg(test)]
mod tests;
mod topic;
mod windows;

pub use crate::fields::Search;
pub use coding::{Coding, Encoding, Naming, Part, TopicCoding};
pub use registry::{
    Confluent, Outage, Pending, Published, Registry, SchemaBackend, Unusable, Wanted,
};
pub use schema::{MAX_SCHEMA_BYTES, Schema, SchemaKind, SchemaText};
pub use topic::{Buffers, TopicCodec};
pub use windows::{KeyWindow, Window};

/// A decoder or an encoder gives up on a record after this many values, since a schema can make
/// any number of them out of no input.
const MAX_VALUES: usize = 1 << 20;

/// How deep a record's values may nest.
const MAX_DEPTH: usize = 64;

/// What one record has used of those.
#[derive(Default)]
struct Budget {
    values: usize,
}

impl Budget {
    fn spend(&mut self, depth: usize) -> anyhow::Result<()> {
        self.values += 1;
        anyhow::ensure!(self.values <= MAX_VALUES, "it has over the limit of {MAX_VALUES} values");
        anyhow::ensure!(depth <= MAX_DEPTH, "it nests deeper than the limit of {MAX_DEPTH} levels");
        Ok(())
    }
}
