//! Converts between a topic's bytes and the application's records, whose values are rows or JSON and whose keys
//! are text.
//!
//! Files, scenarios and printed JSON, which people handle, are the job of `format`. Neither module imports the
//! other.
//!
//! A [`TopicCoding`] (in `coding`) is what a manifest says of a topic's serialization. Opening it with the schema
//! registry gives a [`TopicCodec`] (in `topic`), which plays the part of a pair of serdes in Kafka Streams. Only
//! sources, sinks and the commands that read or write topics have a codec: repartitions and changelogs hold
//! nothing but decoded records. `docs/schemas.md` is the reference for users.
//!
//! - `part` converts one key or one value, and hands the larger encodings to `avro`, `protobuf` and `delimited`,
//!   which share `scalars`. `columns` fits the result to declared columns.
//! - `debezium` takes the row out of a change event, and `connect` reads Kafka Connect's types.
//! - `schema_text` and `schema` are a schema before and after it is compiled, and `json_schema` is one kind.
//!   `schema_id` reads which schema a record names, and `registry` fetches that.
//! - `windows` puts a window in a key or in headers.
//! - `presence` notes which declared columns the records have had.
//!
//! To add an encoding, give [`Encoding`] a variant, write a module that turns its bytes into a value and back, and
//! call that module from `decode` and `encode` in `part`. If the encoding has schemas, also add a [`SchemaKind`]
//! and its compiled form in `schema`, and name the kind in [`Encoding::schema_kind`]. Manifests and flags take
//! the name from the variant. SQL's names for formats, and the settings that each allows, are in the plan crate.

mod avro;
mod coding;
mod columns;
mod connect;
mod debezium;
mod delimited;
mod json_schema;
mod part;
mod presence;
mod protobuf;
mod registry;
mod scalars;
mod schema;
mod schema_id;
mod schema_text;
#[cfg(test)]
mod tests;
mod topic;
mod windows;

pub use coding::{Coding, Encoding, RecordPart, SubjectNameStrategy, TopicCoding};
pub use debezium::fill_in_unchanged;
pub use presence::ColumnPresence;
pub use registry::{
    ConfluentClient, Published, RegistryOutage, RegistryTls, SchemaBackend, SchemaPending,
    SchemaRegistry, SchemaSelector, UnusableSchema,
};
pub use schema::{Schema, SchemaUse};
pub use schema_id::{SchemaId, without_schema_ids};
pub use schema_text::{MAX_SCHEMA_BYTES, SchemaKind, SchemaText};
pub use topic::{CodecBuffers, TopicCodec};
pub use windows::{KeyWindow, Window};

/// Says, of the field with a position and a name in a record's value, whether anything reads it.
type FieldFilter<'f> = &'f mut dyn FnMut(usize, &str) -> bool;
