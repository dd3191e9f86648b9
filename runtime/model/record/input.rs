//! A record as a person supplies it. `format` reads one from a file, and `codec` encodes it for a topic.

use super::Record;

/// One record of an input file or of a scenario.
#[derive(Clone, Copy, Debug)]
pub struct FileRecord<'a> {
    pub record: Record<'a>,
    /// The line on which the record begins, counting from 1.
    pub line: u64,
    /// The partition that the input named, if any.
    pub partition: Option<u32>,
    /// Whether the input gave the timestamp, which is otherwise 0.
    pub has_timestamp: bool,
    /// Whether the key, and the value, were given in base64. Such bytes go to the topic as they are.
    pub is_base64: [bool; 2],
}

impl<'a> FileRecord<'a> {
    /// A record of which the input gave only the value.
    pub(crate) fn from_value(value: &'a [u8], line: u64) -> Self {
        let record = Record { value: Some(value), ..Record::default() };
        Self { record, line, partition: None, has_timestamp: false, is_base64: [false; 2] }
    }
}
