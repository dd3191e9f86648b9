//! Protobuf. `protox` compiles schemas, and `prost_reflect` reads and writes messages.
//!
//! The JSON is not Protobuf's own mapping, in which 64-bit numbers are strings, names are changed
//! and maps come in any order.
//!
//! `compile` compiles a schema, with the files in `known/` built in. `read` turns a message into JSON, `write`
//! builds a message from JSON, and `types` maps types to and from SQL's.

mod compile;
mod read;
mod types;
mod write;

use anyhow::{Context, Result, anyhow};
use integer_encoding::{VarInt, VarIntReader};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor};

use super::budget::Budget;

pub use compile::{compile, imports, is_built_in};
pub use types::{generate, sql_type};

const TIMESTAMP: &str = "google.protobuf.Timestamp";
const DECIMAL: &str = "confluent.type.Decimal";
const DATE: &str = "google.type.Date";

/// Whether a message is one of Google's well-known types for which Protobuf's special JSON mapping is used. `Any`
/// is left out, since each `Any` that is unpacked may hold another.
fn has_special_json(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf"
        && ["Duration", "FieldMask", "Struct", "ListValue", "Value"].contains(&message.name())
}

/// The only field of a wrapper message, such as `google.protobuf.Int64Value`.
fn wrapped_field(message: &MessageDescriptor) -> Option<prost_reflect::FieldDescriptor> {
    let is_wrapper =
        message.package_name() == "google.protobuf" && message.name().ends_with("Value");
    if is_wrapper { message.get_field_by_name("value") } else { None }
}

/// Finds one of a file's messages by its full name, or by the end of its full name. No name means the first.
pub fn message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let Some(name) = name else {
        return file.messages().next().context("the schema has no message");
    };
    let all = file.parent_pool().all_messages().filter(|message| message.parent_file() == *file);
    let named = all.filter(|message| {
        message.full_name() == name || message.full_name().ends_with(&format!(".{name}"))
    });
    named.min_by_key(|message| message.full_name().len()).with_context(|| {
        let names = Vec::from_iter(file.messages().map(|message| message.name().to_owned()));
        format!("the schema has no message `{name}`; it has `{}`", names.join("`, `"))
    })
}

/// Appends the indexes that lead to a message in its file. Confluent's wire format has them after the id.
pub fn write_message_indexes(message: &MessageDescriptor, out: &mut Vec<u8>) {
    // A descriptor's path alternates between field numbers and indexes.
    let indexes = Vec::from_iter(message.path().iter().skip(1).step_by(2).copied());
    // The first message of the file is written as an empty list.
    let indexes = if indexes == [0] { &[][..] } else { &indexes };
    for number in [indexes.len() as i32].iter().chain(indexes) {
        out.extend(number.encode_var_vec());
    }
}

/// Takes the message indexes from the start of `bytes`, and returns the message that they lead to.
pub fn read_message_indexes(file: &FileDescriptor, bytes: &mut &[u8]) -> Result<MessageDescriptor> {
    let mut next = || usize::try_from(bytes.read_varint::<i32>().ok()?).ok();
    let mut find = || {
        let Some(more) = next()?.checked_sub(1) else { return file.messages().next() };
        let outer = file.messages().nth(next()?)?;
        (0..more).try_fold(outer, |outer, _| outer.child_messages().nth(next()?))
    };
    find().context("it names no message of its schema")
}

/// Appends a message as JSON.
pub fn decode(message: &MessageDescriptor, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let decoded = DynamicMessage::decode(message.clone(), bytes)
        .map_err(|error| anyhow!("it is not a `{}`: {error}", message.full_name()))?;
    read::message(&decoded, &mut Budget::default(), 0, out)
}

/// Appends valid JSON as a message.
pub fn encode(message: &MessageDescriptor, json: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(write::message(message, json, &mut Budget::default(), 0)?.encode(out)?)
}
