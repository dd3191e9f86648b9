//! JSON as text: checking it, walking an object's members and compacting it, all without a tree.
//!
//! A value is passed around as the `&str` that spells it, so numbers keep every digit.

mod parts;
mod write;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Error, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::diagnostic::excerpt;
pub use parts::{Members, elements, members};
pub use write::{write, write_array, write_bytes, write_float, write_object};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Follows JSON a byte at a time, far enough to tell structure from the inside of a string.
#[derive(Default)]
pub struct Nesting {
    pub depth: usize,
    pub in_string: bool,
    escaped: bool,
}

impl Nesting {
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
pub fn check_depth(json: &str) -> Result<()> {
    let bytes = json.as_bytes();
    if bytes.len() <= MAX_DEPTH || memchr::memchr2_iter(b'[', b'{', bytes).nth(MAX_DEPTH).is_none()
    {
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

/// Checks that the text is one JSON value, and gives it without the space around it.
pub fn check(text: &str) -> Result<&str> {
    check_depth(text)?;
    check_syntax(text).map_err(|error| not_json(text, &error))?;
    Ok(text.trim_ascii())
}

#[cold]
pub fn not_json(text: &str, error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let cause = cause(error);
    anyhow!("{} is not JSON: {cause} at line {line}, column {column} of it", excerpt(text))
}

/// What a syntax error says, without its position.
pub fn cause(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "it ends too early".into();
    }
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().into()
}

/// Hands each member of an object to `visit`, in order, and checks the syntax on the way.
pub fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(Cow<'a, str>, &'a str),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(EachMember(visit))?;
    parser.end()
}

struct EachMember<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for EachMember<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0(name, value.get());
        }
        Ok(())
    }
}

/// Hands each element of an array to `visit`, in order.
pub fn for_each_element<'a>(array: &'a str, visit: impl FnMut(&'a str)) -> Result<()> {
    serde_json::Deserializer::from_str(array)
        .deserialize_seq(Elements(visit))
        .map_err(|_| anyhow!("{} is not an array", excerpt(array)))
}

struct Elements<F>(F);

impl<'a, F: FnMut(&'a str)> Visitor<'a> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut elements: S) -> Result<(), S::Error> {
        while let Some(element) = elements.next_element::<&RawValue>()? {
            self.0(element.get());
        }
        Ok(())
    }
}

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// What a valid value stands for as text: a string's contents, or else the JSON itself.
pub fn text(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(json.into()),
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        Some(_) => serde_json::from_str(json).map(Cow::Owned).map_err(|_| {
            anyhow!("the string {} has half of a \\u surrogate pair; mend it", excerpt(json))
        }),
    }
}

/// The bytes that a string holds in base64.
pub fn bytes(json: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(&*text(json)?).map_err(|_| anyhow!("{} is not base64", excerpt(json)))
}

/// Appends valid JSON without the white space between its tokens.
pub fn compact(json: &str, out: &mut Vec<u8>) {
    let mut nesting = Nesting::default();
    out.extend(json.bytes().filter(|&byte| {
        nesting.step(byte);
        nesting.in_string || !byte.is_ascii_whitespace()
    }));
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
