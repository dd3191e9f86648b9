//! Protobuf. `protox` compiles schemas, and messages are read and written here, straight from and to values.
//!
//! A message's JSON is not Protobuf's own mapping, in which 64-bit numbers are strings, names are changed and
//! maps come in any order.
//!
//! `compile` compiles a schema, with the files of `known` built in, after `normalize` has adapted what `protox`
//! would refuse. `messages` prepares the result for `read` and `write`. `types` maps types to and from SQL's.

mod compile;
mod known;
mod messages;
mod normalize;
mod read;
mod types;
mod write;

use std::collections::HashMap;

use anyhow::{Context, Result};
use integer_encoding::{VarInt, VarIntReader};
use prost_reflect::FileDescriptor;

use self::messages::MessageType;
use super::schema_text::SchemaText;

pub use compile::{imports, is_built_in};
pub use messages::MessageId;
pub use types::generate;

pub struct ProtobufSchema {
    file: FileDescriptor,
    /// The messages of the file, and of all that it imports.
    messages: Vec<MessageType>,
    ids: HashMap<String, MessageId>,
    /// The first message of the file, which nearly every record is.
    first: Option<MessageId>,
}

impl ProtobufSchema {
    pub fn compile(source: &SchemaText) -> Result<Self> {
        let file = compile::compile(source)?;
        let (messages, ids) = messages::compile(file.parent_pool());
        let first = file.messages().next().map(|message| ids[message.full_name()]);
        Ok(Self { file, messages, ids, first })
    }

    /// Finds one of the file's messages by its full name, or by the end of that. No name means the first.
    pub fn message(&self, name: Option<&str>) -> Result<MessageId> {
        let Some(name) = name else { return self.first.context("the schema has no message") };
        let all = self.messages.iter().map(|message| &message.descriptor).enumerate();
        let named = all.filter(|(_, message)| {
            message.parent_file() == self.file
                && (message.full_name() == name
                    || message.full_name().ends_with(&format!(".{name}")))
        });
        named.min_by_key(|(_, message)| message.full_name().len()).map(|(id, _)| id).with_context(
            || {
                let names =
                    Vec::from_iter(self.file.messages().map(|message| message.name().to_owned()));
                format!("the schema has no message `{name}`; it has `{}`", names.join("`, `"))
            },
        )
    }

    pub fn full_name(&self, message: MessageId) -> &str {
        self.messages[message].descriptor.full_name()
    }

    pub fn by_full_name(&self, name: &str) -> Option<MessageId> {
        self.ids.get(name).copied()
    }

    pub fn field_names(&self, message: MessageId) -> Vec<String> {
        self.messages[message].fields.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Appends the indexes that lead to a message in its file. Confluent's wire format has them after the id.
    pub fn write_message_indexes(&self, message: MessageId, out: &mut Vec<u8>) {
        // A descriptor's path alternates between field numbers and indexes.
        let indexes = Vec::from_iter(
            self.messages[message].descriptor.path().iter().skip(1).step_by(2).copied(),
        );
        // The first message of the file is written as an empty list.
        let indexes = if indexes == [0] { &[][..] } else { &indexes };
        for number in [indexes.len() as i32].iter().chain(indexes) {
            out.extend(number.encode_var_vec());
        }
    }

    /// Takes the message indexes from the start of `bytes`, and returns the message that they lead to.
    #[inline]
    pub fn read_message_indexes(&self, bytes: &mut &[u8]) -> Result<MessageId> {
        let mut next = || usize::try_from(bytes.read_varint::<i32>().ok()?).ok();
        let mut find = || {
            let Some(more) = next()?.checked_sub(1) else { return self.first };
            let outer = self.file.messages().nth(next()?)?;
            let inner =
                (0..more).try_fold(outer, |outer, _| outer.child_messages().nth(next()?))?;
            self.by_full_name(inner.full_name())
        };
        find().context("it names no message of its schema")
    }
}
