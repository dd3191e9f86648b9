//! JSON as text: checking it, walking an object's members and compacting it, all without a tree.
//!
//! A value is passed around as the `&str` that spells it, so numbers keep every digit.
//!
//! This file checks and compacts JSON, and reads strings. `walk` visits one level of an object or an array,
//! `parts` collects that level, and `write` appends JSON to a buffer.

mod parts;
mod walk;
mod write;

use std::borrow::Cow;

use anyhow::{Error, Result, anyhow, ensure};
use serde::de::IgnoredAny;

use crate::diagnostic::excerpt;

pub use parts::{Members, elements, members};
pub use walk::{for_each_element, for_each_member};
pub use write::{write, write_array, write_bytes, write_float, write_object};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Follows JSON a byte at a time, far enough to tell structure from the inside of a string.
#[derive(Default)]
pub struct Nesting {
    /// How many arrays and objects are open.
    pub depth: usize,
    pub in_string: bool,
    /// Whether the last byte was a backslash that escapes the next.
    escaped: bool,
}

impl Nesting {
    #[inline]
    pub fn step(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

/// Refuses JSON that nests past [`MAX_DEPTH`]; serde_json has no limit for values that it skips.
#[inline]
pub fn check_depth(json: &str) -> Result<()> {
    if json.len() <= MAX_DEPTH { Ok(()) } else { check_depth_of_long(json.as_bytes()) }
}

fn check_depth_of_long(bytes: &[u8]) -> Result<()> {
    // Counting opening brackets is far cheaper than following the nesting, and nearly always enough.
    if memchr::memchr2_iter(b'[', b'{', bytes).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let mut nesting = Nesting::default();
    for &byte in bytes {
        nesting.step(byte);
        ensure!(
            nesting.depth <= MAX_DEPTH,
            "the JSON nests deeper than the limit of {MAX_DEPTH} levels; flatten it"
        );
    }
    Ok(())
}

/// Checks that the text is exactly one JSON value.
pub fn check_syntax(json: &str) -> serde_json::Result<()> {
    serde_json::from_str(json).map(|IgnoredAny| ())
}

/// Checks that the text is one JSON value, and returns the value without the white space around it.
#[inline]
pub fn check(text: &str) -> Result<&str> {
    check_depth(text)?;
    check_syntax(text).map_err(|error| not_json(text, &error))?;
    Ok(text.trim_ascii())
}

/// The error for text that has a syntax error.
#[cold]
pub fn not_json(text: &str, error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let cause = describe_error(error);
    anyhow!("{} is not JSON: {cause} at line {line}, column {column} of it", excerpt(text))
}

/// What a syntax error says, without its position.
pub fn describe_error(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "it ends too early".into();
    }
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().into()
}

/// What a valid value stands for as text: a string's contents, or else the JSON itself.
#[inline]
pub fn text(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(json.into()),
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        Some(_) => unescape(json).map(Cow::Owned),
    }
}

/// The contents of a JSON string that has escapes.
fn unescape(string: &str) -> Result<String> {
    serde_json::from_str(string).map_err(|_| {
        anyhow!("the string {} has half of a \\u surrogate pair; mend it", excerpt(string))
    })
}

/// Reads a record's value as text.
#[inline]
pub fn utf8(value: &[u8]) -> Result<&str> {
    str::from_utf8(value).map_err(|error| {
        anyhow!(
            "byte {} of the value is not UTF-8; if the topic is binary, set `format = \"bytes\"`",
            error.valid_up_to() + 1
        )
    })
}

/// Converts JSON that Weir wrote, which is always UTF-8, to a string.
pub fn into_string(json: Vec<u8>) -> String {
    let text = String::from_utf8(json);
    debug_assert!(text.is_ok(), "JSON that is not UTF-8 was written");
    text.unwrap_or_default()
}

/// The bytes of valid JSON without the white space between its tokens.
pub fn compacted(json: &str) -> impl Iterator<Item = u8> {
    let mut nesting = Nesting::default();
    json.bytes().filter(move |&byte| {
        nesting.step(byte);
        nesting.in_string || !byte.is_ascii_whitespace()
    })
}

/// Appends valid JSON without the white space between its tokens.
pub fn compact(json: &str, out: &mut Vec<u8>) {
    out.extend(compacted(json));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_counts_open_brackets_outside_strings() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(check_depth(&nested(MAX_DEPTH)).is_ok());
        assert!(check_depth(&nested(MAX_DEPTH + 1)).is_err());
        assert!(check_depth(&format!(r#"["\"{}"]"#, "[".repeat(500))).is_ok());
        assert!(check_depth(&format!("[{}1]", "{},".repeat(500))).is_ok());
    }

    #[test]
    fn compacting_leaves_strings_and_digits_alone() {
        let mut out = Vec::new();
        compact("{\n \"a b\" : \"\\\" \\\\\" ,\r\n\t\"n\": [ 1.50 ] }", &mut out);
        assert_eq!(out, br#"{"a b":"\" \\","n":[1.50]}"#);
    }
}
