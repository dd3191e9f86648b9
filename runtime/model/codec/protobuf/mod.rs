//! Protobuf. `protox` compiles schemas, and `prost_reflect` reads and writes messages.
//!
//! The JSON is not Protobuf's own mapping, in which 64-bit numbers are strings, names are changed
//! and maps come in any order.

mod compile;
mod read;
mod types;
mod write;

use anyhow::{Context, Result, anyhow};
use integer_encoding::{VarInt, VarIntReader};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor};

use super::Budget;
pub use compile::{compile, imports, is_known};
pub use types::{generate, sql_type};

const TIMESTAMP: &str = "google.protobuf.Timestamp";
const DECIMAL: &str = "confluent.type.Decimal";
const DATE: &str = "google.type.Date";

/// Whether it is one of Google's that Protobuf's own JSON spells in a way of its own. `Any` is left
/// out, since each that is unpacked may hold another.
fn has_own_json(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf"
        && ["Duration", "FieldMask", "Struct", "ListValue", "Value"].contains(&message.name())
}

/// The one field of a message such as `google.protobuf.Int64Value`.
fn wrapped(message: &MessageDescriptor) -> Option<prost_reflect::FieldDescriptor> {
    let is_wrapper =
        message.package_name() == "google.protobuf" && message.name().ends_with("Value");
    is_wrapper.then(|| message.get_field_by_name("value")).flatten()
}

/// One of a file's messages, by its full name or the end of that; or else the first.
pub fn message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let Some(name) = name else {
        return file.messages().next().context("the schema has no message");
    };
    let all = file.parent_pool().all_messages().filter(|it| it.parent_file() == *file);
    let named =
        all.filter(|it| it.full_name() == name || it.full_name().ends_with(&format!(".{name}")));
    named.min_by_key(|it| it.full_name().len()).with_context(|| {
        let names = Vec::from_iter(file.messages().map(|it| it.name().to_owned()));
        format!("the schema has no message `{name}`; it has `{}`", names.join("`, `"))
    })
}

/// Appends where a message is in its file, as the registry's framing has that after the id.
pub fn write_place(message: &MessageDescriptor, out: &mut Vec<u8>) {
    let indexes = Vec::from_iter(message.path().iter().skip(1).step_by(2).copied());
    let indexes = if indexes == [0] { &[][..] } else { &indexes };
    for number in [indexes.len() as i32].iter().chain(indexes) {
        out.extend(number.encode_var_vec());
    }
}

/// Takes that from the start of `bytes`.
pub fn read_place(file: &FileDescriptor, bytes: &mut &[u8]) -> Result<MessageDescriptor> {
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
