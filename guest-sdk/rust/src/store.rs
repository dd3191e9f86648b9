//! Key-value stores, which belong to one step and one partition and commit with its output.

use std::cell::RefCell;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::state;
use crate::scan::{PAGE_ENTRIES, scan};
use crate::stores::Access;
use crate::{Result, json};

/// A store whose values are `V`, kept as JSON so that a processor in any language can read them.
///
/// Keys are bytes or text, and sort as bytes. A scan yields keys and values in that order. It
/// reads ahead, so it may miss writes that are made while it runs.
///
/// ```
/// # fn example(cx: &weir_sdk::Context) -> weir_sdk::Result {
/// let prices = cx.store::<f64>("prices")?;
/// prices.put("fruit/pear", &0.8)?;
/// for entry in prices.prefix("fruit/") {
///     let (key, price) = entry?;
///     prices.put(key, &(price * 1.1))?;
/// }
/// # Ok(()) }
/// ```
pub struct Store<'a, V> {
    raw: RawStore<'a>,
    /// What errors call it: `store` or `table`.
    noun: &'static str,
    name: &'a str,
    scratch: &'a RefCell<Vec<u8>>,
    value: PhantomData<fn(V) -> V>,
}

impl<'a, V> Store<'a, V> {
    pub(crate) fn new(
        raw: RawStore<'a>,
        noun: &'static str,
        name: &'a str,
        scratch: &'a RefCell<Vec<u8>>,
    ) -> Self {
        Self { raw, noun, name, scratch, value: PhantomData }
    }

    /// Removes a key, if it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) {
        self.raw.delete(key);
    }
}

impl<V: Serialize> Store<'_, V> {
    /// Writes a key.
    pub fn put(&self, key: impl AsRef<[u8]>, value: &V) -> Result {
        let mut json = self.scratch.borrow_mut();
        json.clear();
        serde_json::to_writer(&mut *json, value)?;
        self.raw.put(key, &*json);
        Ok(())
    }
}

impl<V: DeserializeOwned> Store<'_, V> {
    /// Reads a key. Fails if what is stored there is not a `V`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<V>> {
        let key = key.as_ref();
        self.raw.0.get(key, |json| json.map(|json| self.decode(key, json)).transpose())
    }

    /// Scans from `start`, inclusive, to `end`, exclusive.
    pub fn range(
        &self,
        start: impl AsRef<[u8]>,
        end: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.raw.range(start, end).map(|entry| self.decode_entry(entry))
    }

    /// Scans from `start`, inclusive, to the last key.
    pub fn range_from(
        &self,
        start: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.raw.range_from(start).map(|entry| self.decode_entry(entry))
    }

    /// Scans the keys that begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.raw.prefix(prefix).map(|entry| self.decode_entry(entry))
    }

    fn decode_entry(&self, (key, json): (Vec<u8>, Vec<u8>)) -> Result<(Vec<u8>, V)> {
        self.decode(&key, &json).map(|value| (key, value))
    }

    fn decode(&self, key: &[u8], json: &[u8]) -> Result<V> {
        json::decode(json).map_err(|error| {
            let (noun, name, key) = (self.noun, self.name, String::from_utf8_lossy(key));
            format!("{noun} `{name}` does not hold the JSON expected at {key:?}: {error}").into()
        })
    }
}

/// A [`Store`] whose values are plain bytes.
pub struct RawStore<'a>(pub(crate) Access<'a>);

impl RawStore<'_> {
    /// Reads a key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.0.get(key.as_ref(), |value| value.map(Vec::from))
    }

    /// Writes a key.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.write(key.as_ref(), Some(value.as_ref()));
    }

    /// Removes a key, if it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) {
        self.0.write(key.as_ref(), None);
    }

    /// Scans from `start`, inclusive, to `end`, exclusive.
    pub fn range(
        &self,
        start: impl AsRef<[u8]>,
        end: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.scan(start.as_ref().into(), move |handle, input, start| {
            state::range(handle, input, start, Some(end.as_ref()), PAGE_ENTRIES)
        })
    }

    /// Scans from `start`, inclusive, to the last key.
    pub fn range_from(&self, start: impl AsRef<[u8]>) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.scan(start.as_ref().into(), |handle, input, start| {
            state::range(handle, input, start, None, PAGE_ENTRIES)
        })
    }

    /// Scans the keys that begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.scan(prefix.as_ref().into(), move |handle, input, start| {
            state::prefix(handle, input, prefix.as_ref(), Some(start), PAGE_ENTRIES)
        })
    }

    fn scan(
        &self,
        start: Vec<u8>,
        fetch: impl Fn(u32, u32, &[u8]) -> state::Page,
    ) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        scan(start, move |start| {
            self.0.flush();
            fetch(self.0.handle, self.0.input, start)
        })
    }
}
