//! One record: reading it, and deriving others from it.

use std::fmt;

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::batch::Fields;
use crate::headers::{self, Header};
use crate::{Result, json};

/// A key, a value, headers and a timestamp. A key or value may be null, which differs from empty.
///
/// A record borrows its bytes and is free to copy. Each `with` method returns a changed copy, so
/// what is emitted keeps every part of the input that it does not change.
///
/// ```
/// # fn example(record: weir_sdk::Record, cx: &weir_sdk::Context) -> weir_sdk::Result {
/// cx.emit(record.with_key("total").with_json(&[1, 2, 3])?.with_header("unit", "cents"));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a record goes nowhere until it is passed to `Context::emit`"]
pub struct Record<'a> {
    pub(crate) fields: Fields<'a>,
    pub(crate) source: &'a str,
    pub(crate) arena: &'a Bump,
}

impl<'a> Record<'a> {
    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.fields.key
    }

    /// The key as text, unless it is null. Fails if it is not UTF-8.
    #[inline]
    pub fn key_text(&self) -> Result<Option<&'a str>> {
        utf8("key", self.key())
    }

    /// The value, unless it is null.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.fields.value
    }

    /// The value as text, unless it is null. Fails if it is not UTF-8.
    #[inline]
    pub fn text(&self) -> Result<Option<&'a str>> {
        utf8("value", self.value())
    }

    /// Decodes the value from JSON. A null value reads as `null`, so ask for an `Option` where
    /// tombstones can arrive.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T> {
        json::decode(self.value().unwrap_or(b"null"))
            .map_err(|error| format!("the value is not the JSON expected: {error}").into())
    }

    /// The event time, in milliseconds since 1970.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.fields.timestamp
    }

    /// The entry of the step's `from` that the record came from.
    #[inline]
    pub fn source(&self) -> &'a str {
        self.source
    }

    /// The value of the last header of this name, unless there is none or it is null.
    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<&'a [u8]> {
        self.headers().filter(|header| header.0 == name.as_ref()).last()?.1
    }

    /// Every header's name and value, in order. Names may repeat and need not be UTF-8, and a
    /// value may be null.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        headers::unpack(self.fields.headers)
    }

    /// Changes the key. The step needs `rekeys = true` if a step with state follows it.
    pub fn with_key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.fields.key = Some(key.as_ref());
        self
    }

    /// Makes the key null.
    #[inline]
    pub fn without_key(mut self) -> Self {
        self.fields.key = None;
        self
    }

    /// Changes the value to these bytes or this text.
    pub fn with_value(mut self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.fields.value = Some(value.as_ref());
        self
    }

    /// Changes the value to the JSON of `value`.
    pub fn with_json(self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut json = bumpalo::collections::Vec::with_capacity_in(32, self.arena);
        serde_json::to_writer(&mut json, value)?;
        Ok(self.with_value(json.into_bump_slice()))
    }

    /// Makes the value null: a tombstone.
    #[inline]
    pub fn without_value(mut self) -> Self {
        self.fields.value = None;
        self
    }

    /// Changes the event time. Emitting a negative one fails the input.
    #[inline]
    pub fn with_timestamp(mut self, timestamp: i64) -> Self {
        self.fields.timestamp = timestamp;
        self
    }

    /// Sets a header, in place of any of the same name.
    pub fn with_header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.without_header(&name).with_added_header(name, Some(value.as_ref()))
    }

    /// Adds a header, which may be null, and keeps any of the same name.
    pub fn with_added_header(mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        let all = headers::unpack(self.fields.headers).chain([(name.as_ref(), value)]);
        self.fields.headers = headers::pack(all, self.arena);
        self
    }

    /// Removes every header of this name.
    pub fn without_header(mut self, name: impl AsRef<[u8]>) -> Self {
        let others = self.headers().filter(|header| header.0 != name.as_ref());
        self.fields.headers = headers::pack(others, self.arena);
        self
    }

    /// Removes every header.
    #[inline]
    pub fn without_headers(mut self) -> Self {
        self.fields.headers = &[];
        self
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        let headers = self.headers().map(|(name, value)| (text(name), value.map(text)));
        f.debug_struct("Record")
            .field("key", &self.key().map(text))
            .field("value", &self.value().map(text))
            .field("timestamp", &self.timestamp())
            .field("headers", &headers.collect::<Vec<_>>())
            .field("source", &self.source)
            .finish()
    }
}

#[inline]
fn utf8<'a>(part: &str, bytes: Option<&'a [u8]>) -> Result<Option<&'a str>> {
    let text = bytes.map(str::from_utf8).transpose();
    text.map_err(|error| format!("the {part} is not text: {error}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn null_record(arena: &Bump) -> Record<'_> {
        Record { fields: Fields::default(), source: "in", arena }
    }

    #[test]
    fn a_change_keeps_the_other_parts_and_the_original() {
        let arena = Bump::new();
        let input = null_record(&arena).with_key("k").with_timestamp(7).with_header("h", "1");
        let output = input.with_json(&42).unwrap();
        assert_eq!(output.fields, Fields { value: Some(b"42"), ..input.fields });
        assert_eq!(input.value(), None);
    }

    #[test]
    fn a_null_value_is_no_text_and_json_null() {
        let arena = Bump::new();
        let record = null_record(&arena);
        assert_eq!(record.text().unwrap(), None);
        assert_eq!(record.json::<Option<u8>>().unwrap(), None);
        assert!(record.json::<u8>().is_err());
    }

    #[test]
    fn bytes_that_are_not_utf8_are_not_text() {
        let arena = Bump::new();
        let error = null_record(&arena).with_value(b"a\xff").text().unwrap_err();
        assert!(error.to_string().starts_with("the value is not text"), "{error}");
    }

    #[test]
    fn headers_repeat_until_one_is_set_or_removed() {
        let arena = Bump::new();
        let record = null_record(&arena)
            .with_header("a", "1")
            .with_added_header("b", None)
            .with_added_header("a", Some(b"2"));
        assert_eq!(record.header("a"), Some(&b"2"[..]));
        assert_eq!(record.headers().count(), 3);

        let set: [Header; 2] = [(b"b", None), (b"a", Some(b"3"))];
        assert!(record.with_header("a", "3").headers().eq(set));
        assert!(record.without_header("a").headers().eq([set[0]]));
        assert_eq!(record.without_headers().headers().count(), 0);
    }
}
