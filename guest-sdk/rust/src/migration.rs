//! Brings what an earlier state version stored up to the present one.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::migration::{Entries, Migrated};
use crate::{Result, json, strings};

pub type OnMigrate = fn(&mut Entry) -> Result;

/// One entry of a store, as an earlier state version left it. It is kept as it is unless changed.
///
/// A processor that changes what it stores raises its `state_version`, which is 1 at first, and
/// names a function to `migrate`. The host passes each entry to that before the processor sees
/// another record, and goes on where it was after a restart.
///
/// ```
/// use weir_sdk::{Context, Entry, Record, Result};
///
/// # fn count(_: Record, _: &Context) -> Result { Ok(()) }
/// fn add_a_maximum(entry: &mut Entry) -> Result {
///     let total: u64 = entry.json()?;
///     entry.set_json(&(total, 0))
/// }
///
/// weir_sdk::export! { "count" => count { state_version: 2, migrate: add_a_maximum } }
/// # fn main() {}
/// ```
pub struct Entry<'a> {
    store: &'a str,
    version: u32,
    key: &'a [u8],
    value: Cow<'a, [u8]>,
    is_kept: bool,
}

impl Entry<'_> {
    /// The name of its store.
    pub fn store(&self) -> &str {
        self.store
    }

    /// The state version that wrote it, which may be any earlier one.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Its key, which cannot change.
    pub fn key(&self) -> &[u8] {
        self.key
    }

    /// Its value, as a [`crate::RawStore`] has it.
    pub fn value(&self) -> &[u8] {
        &self.value
    }

    /// Its value, as a [`crate::Store`] has it.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        json::decode_unseen(&self.value)
            .map_err(|error| format!("the stored value is not as expected: {error}").into())
    }

    /// Replaces its value, for a [`crate::RawStore`].
    pub fn set_value(&mut self, value: impl Into<Vec<u8>>) {
        self.value = Cow::Owned(value.into());
    }

    /// Replaces its value, for a [`crate::Store`].
    pub fn set_json(&mut self, value: &impl Serialize) -> Result {
        self.set_value(serde_json::to_vec(value)?);
        Ok(())
    }

    /// Removes it from its store.
    pub fn delete(&mut self) {
        self.is_kept = false;
    }
}

pub fn migrate(function: OnMigrate, entries: &Entries) -> Result<Migrated> {
    let mut migrated = Migrated { values: strings::empty(), kept: Vec::new() };
    for (key, value) in strings::unpack(&entries.keys).zip(strings::unpack(&entries.values)) {
        let (store, version) = (&*entries.store, entries.from_version);
        let mut entry = Entry { store, version, key, value: value.into(), is_kept: true };
        function(&mut entry)?;
        strings::push(&mut migrated.values, &entry.value);
        migrated.kept.push(entry.is_kept);
    }
    Ok(migrated)
}
