//! The application's tables, as a processor reads them.

use serde::de::DeserializeOwned;

use crate::{Result, Store};

/// A table that the step lists in `tables`, whose rows are the JSON of `V`. It is read like a
/// [`Store`], and cannot be written.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Zone {
///     borough: String,
/// }
///
/// # fn example(record: weir_sdk::Record, cx: &weir_sdk::Context) -> weir_sdk::Result {
/// let id = record.key().ok_or("the record has no key")?;
/// if let Some(zone) = cx.table::<Zone>("zones")?.get(id)? {
///     cx.emit(record.with_header("borough", zone.borough));
/// }
/// # Ok(()) }
/// ```
pub struct Table<'a, V>(pub(crate) Store<'a, V>);

impl<V: DeserializeOwned> Table<'_, V> {
    /// Reads a key's row. Fails if it is not a `V`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<V>> {
        self.0.get(key)
    }

    /// Scans from `start`, inclusive, to `end`, exclusive.
    pub fn range(
        &self,
        start: impl AsRef<[u8]>,
        end: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.0.range(start, end)
    }

    /// Scans from `start`, inclusive, to the last key.
    pub fn range_from(
        &self,
        start: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.0.range_from(start)
    }

    /// Scans the keys that begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> impl Iterator<Item = Result<(Vec<u8>, V)>> {
        self.0.prefix(prefix)
    }
}
