//! JSON as text: checking it, walking an object's members and compacting it, all without a tree.
//!
//! A value is passed around as the `&str` that spells it, so numbers keep every digit.
//!
//! This file checks and compacts JSON, and reads strings. `scan` finds where values end, `walk` visits one level
//! of an object or an array, `parts` collects that level, and `write` appends JSON to a buffer.

mod parts;
mod scan;
#[cfg(test)]
mod tests;
mod walk;
mod write;

use std::borrow::Cow;

use anyhow::{Error, Result, anyhow, ensure};
use serde::de::IgnoredAny;

use self::scan::Scanner;
use crate::diagnostic::excerpt;

pub use parts::{Members, elements, members};
pub use walk::{for_each_element, for_each_member, members_of_wrapper};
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

/// Refuses text that nests past [`MAX_DEPTH`], whether or not it is valid.
pub fn check_depth(json: &str) -> Result<()> {
    // Counting opening brackets is far cheaper than following the nesting, and nearly always enough.
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let mut nesting = Nesting::default();
    for byte in json.bytes() {
        nesting.step(byte);
        ensure!(
            nesting.depth <= MAX_DEPTH,
            "the JSON nests deeper than the limit of {MAX_DEPTH} levels; flatten it"
        );
    }
    Ok(())
}

/// Whether the text is exactly one JSON value, which nests no deeper than the limit.
#[inline]
pub fn is_valid(text: &str) -> bool {
    let scanner = Scanner(text.as_bytes());
    scanner.is_whole(scanner.value(scanner.space(0), MAX_DEPTH))
}

/// Checks that the text is exactly one JSON value, of any depth.
pub fn check_syntax(json: &str) -> serde_json::Result<()> {
    if is_valid(json) { Ok(()) } else { serde_json::from_str(json).map(|IgnoredAny| ()) }
}

/// Checks that the text is one JSON value, and returns the value without the white space around it.
#[inline]
pub fn check(text: &str) -> Result<&str> {
    if !is_valid(text) {
        check_depth(text)?;
        check_syntax(text).map_err(|error| not_json(text, &error))?;
    }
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
    simdutf8::compat::from_utf8(value).map_err(|error| {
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
