//! A record as a person supplies it. `format` reads one from a file, and `codec` encodes it for a topic.

use super::Record;

/// One record of an input file or of a scenario.
#[derive(Clone, Copy, Debug)]
#[deprecated(note = "rename: FileRecord")]
pub struct Row<'a> {
    pub record: Record<'a>,
    /// The line on which the record begins, counting from 1.
    pub line: u64,
    /// The partition that the input named, if any.
    pub partition: Option<u32>,
    /// Whether the input gave the timestamp, which is otherwise 0.
    #[deprecated(note = "rename: has_timestamp")]
    pub timed: bool,
    /// Whether the key, and the value, were given in base64. Such bytes go to the topic as they are.
    #[deprecated(note = "rename: is_base64")]
    pub is_exact: [bool; 2],
}

impl<'a> Row<'a> {
    /// A record of which the input gave only the value.
    pub(crate) fn from_value(value: &'a [u8], line: u64) -> Self {
        let record = Record { value: Some(value), ..Record::default() };
        Self { record, line, partition: None, timed: false, is_exact: [false; 2] }
    }
}
