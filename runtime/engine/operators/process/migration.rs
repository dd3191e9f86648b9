//! Brings a processor's stores up to its state version, a batch at a time.
//!
//! Entries are migrated in key order, and the progress is committed with them. A later version may arrive
//! before the last migration is over, so entries can be of several versions at once.

use anyhow::{Context, Result, ensure};

use weir_model::record::Strings;
use weir_model::record::{Batch, after_prefix, wire};
use weir_sandbox::Instance;
use weir_state::keys;

use crate::operators::base::blame::Fatal;
use crate::operators::state::{OperatorState, SharedState, key_and_value};

const BATCH_ENTRIES: usize = 256;

/// How much of a key an error message shows.
const SHOWN_KEY_BYTES: usize = 64;

pub struct Migration {
    step: String,
    state: SharedState,
    version: u32,
    /// How many entries to migrate in the next batch. After a failure it is 1, to find the entry at fault.
    batch_entries: usize,
}

/// The state version of each range of store keys, in key order. Later ranges have lower versions.
struct VersionRanges(Vec<VersionRange>);

/// A range that lasts until the next one begins.
#[derive(Clone)]
struct VersionRange {
    first_key: Vec<u8>,
    version: u32,
}

impl Migration {
    /// Returns `None` if there is nothing to migrate.
    pub fn begin(step: &str, state: &SharedState, version: u32) -> Result<Option<Self>> {
        let VersionRanges(ranges) = VersionRanges::read(&mut state.lock())?;
        let newest = ranges[0].version;
        ensure!(
            newest <= version,
            "step `{step}` has state of version {newest}, which its processor, of state version \
             {version}, would misread; run the later component"
        );
        let is_due = ranges.iter().any(|range| range.version < version);
        Ok(is_due.then(|| Self {
            step: step.into(),
            state: state.clone(),
            version,
            batch_entries: BATCH_ENTRIES,
        }))
    }

    /// Migrates some entries, and returns whether any are left. After an error that is not [`Fatal`], the
    /// caller should try again.
    pub fn advance(&mut self, guest: &mut Instance) -> Result<bool> {
        let VersionRanges(mut ranges) = VersionRanges::read(&mut self.state.lock())?;
        let Some(index) = ranges.iter().position(|range| range.version < self.version) else {
            return Ok(false);
        };
        let VersionRange { first_key: start, version: from } = ranges[index].clone();
        let next_start = ranges.get(index + 1).map(|next| next.first_key.clone());
        let end = next_start.or(after_prefix(&keys::STORES)).unwrap_or_default();
        let mut found = Batch::default();
        let has_more = self.state.lock().scan(&start, &end, self.batch_entries, &mut found)?;
        let entries = found.iter().map(key_and_value).collect::<Result<Vec<_>>>()?;
        let store_of = |key| keys::split_store(key).ok().map(|(store, _)| store);
        for entries in entries.chunk_by(|a, b| store_of(a.0) == store_of(b.0)) {
            if let Err(error) = self.convert(guest, entries, from) {
                if self.batch_entries == 1 {
                    return Err(error.context(self.failure(entries[0].0, from)?));
                }
                self.batch_entries = 1;
                return Err(error);
            }
        }
        if has_more && let Some((last, _)) = entries.last() {
            ranges[index].first_key = [last, &[0][..]].concat();
        } else {
            ranges.remove(index);
        }
        // All that comes before is of the present version.
        let migrated = VersionRange { first_key: keys::STORES.to_vec(), version: self.version };
        ranges.splice(..index, [migrated]);
        self.batch_entries = (2 * self.batch_entries).min(BATCH_ENTRIES);
        let is_unfinished = ranges.len() > 1;
        VersionRanges(ranges).write(&mut self.state.lock())?;
        Ok(is_unfinished)
    }

    /// Has the guest migrate some entries of one store. Each entry keeps the time at which it was written.
    fn convert(&self, guest: &mut Instance, entries: &[(&[u8], &[u8])], from: u32) -> Result<()> {
        let mut guest_keys = Strings::default();
        let mut values = Strings::default();
        for (key, value) in entries {
            guest_keys.push(keys::split_store(key)?.1);
            values.push(keys::split_time(value)?.1);
        }
        let (values, kept) =
            guest.migrate(keys::split_store(entries[0].0)?.0, from, guest_keys, values)?;
        let mut state = self.state.lock();
        for (number, ((key, old), is_kept)) in (0..).zip(entries.iter().zip(kept)) {
            if is_kept {
                let written_at = keys::split_time(old)?.0.to_be_bytes();
                state.store.group = state.store.group_of(key)?;
                state.put(key, &[&written_at, values.get(number)].concat())?;
            } else {
                state.delete(key);
            }
        }
        Ok(())
    }

    fn failure(&self, key: &[u8], from: u32) -> Result<Fatal> {
        let (store, key) = keys::split_store(key)?;
        Ok(Fatal(format!(
            "step `{}` cannot migrate key {:?} of store `{store}` from state version {from} to {}",
            self.step,
            String::from_utf8_lossy(&key[..key.len().min(SHOWN_KEY_BYTES)]),
            self.version
        )))
    }
}

impl VersionRanges {
    /// There is always at least one range. State that has never been migrated is of version 1.
    fn read(state: &mut OperatorState) -> Result<Self> {
        let stored = state.get(&keys::STATE_VERSIONS, |bytes| {
            let mut rest = wire::Reader(bytes);
            let mut ranges = Vec::new();
            while ranges.is_empty() || !rest.is_empty() {
                let first_key = rest.bytes()?.context("a run has no key")?.to_vec();
                ranges.push(VersionRange { first_key, version: rest.number()? });
            }
            Ok(ranges)
        })?;
        let unmigrated = || vec![VersionRange { first_key: keys::STORES.to_vec(), version: 1 }];
        Ok(Self(stored.unwrap_or_else(unmigrated)))
    }

    fn write(&self, state: &mut OperatorState) -> Result<()> {
        let mut bytes = Vec::new();
        for VersionRange { first_key, version } in &self.0 {
            wire::put_bytes(&mut bytes, Some(first_key));
            wire::put_number(&mut bytes, *version);
        }
        state.for_all_keys(|state| state.put(&keys::STATE_VERSIONS, &bytes))
    }
}
