//! Brings a processor's stores up to its state version, a batch at a time.
//!
//! Entries are taken in order, and how far that has come is committed with them. A later version
//! may arrive before the last migration is over, so entries can be of several versions at once.

use anyhow::{Context, Result, ensure};

use weir_model::record::{Batch, after_prefix, wire};
use weir_sandbox::{Instance, Strings};
use weir_state::keys;

use crate::operators::base::blame::Fatal;
use crate::operators::state::{OperatorState, SharedState};

const BATCH_ENTRIES: usize = 256;

pub struct Migration {
    step: String,
    state: SharedState,
    version: u32,
    /// After a failure, entries go one at a time to find the one at fault.
    batch: usize,
}

/// Runs of entries in order, each with its first key and its version. Versions only fall.
struct Runs(Vec<(Vec<u8>, u32)>);

impl Migration {
    /// None if there is nothing to migrate.
    pub fn begin(step: &str, state: &SharedState, version: u32) -> Result<Option<Self>> {
        let Runs(runs) = Runs::read(&mut state.lock())?;
        let newest = runs[0].1;
        ensure!(
            newest <= version,
            "step `{step}` has state of version {newest}, which its processor, of state version \
             {version}, would misread; run the later component"
        );
        let is_due = runs.iter().any(|run| run.1 < version);
        Ok(is_due.then(|| Self {
            step: step.into(),
            state: state.clone(),
            version,
            batch: BATCH_ENTRIES,
        }))
    }

    /// Migrates some entries, and returns whether any are left. An error that is not [`Fatal`]
    /// calls for another try.
    pub fn advance(&mut self, guest: &mut Instance) -> Result<bool> {
        let mut runs = Runs::read(&mut self.state.lock())?;
        let Some(index) = runs.0.iter().position(|run| run.1 < self.version) else {
            return Ok(false);
        };
        let (start, from) = runs.0[index].clone();
        let end = runs.0.get(index + 1).map(|run| run.0.clone()).or(after_prefix(&keys::STORES));
        let mut found = Batch::default();
        let has_more =
            self.state.lock().scan(&start, &end.unwrap_or_default(), self.batch, &mut found)?;
        let entries = Vec::from_iter(found.iter().filter_map(|entry| entry.key.zip(entry.value)));
        let store_of = |key| keys::split_store(key).ok().map(|(store, _)| store);
        for entries in entries.chunk_by(|a, b| store_of(a.0) == store_of(b.0)) {
            if let Err(error) = self.convert(guest, entries, from) {
                let was_alone = std::mem::replace(&mut self.batch, 1) == 1;
                return Err(if was_alone {
                    error.context(self.blame(entries[0].0, from)?)
                } else {
                    error
                });
            }
        }
        match entries.last().filter(|_| has_more) {
            Some((last, _)) => runs.0[index].0 = [last, &[0][..]].concat(),
            None => drop(runs.0.remove(index)),
        }
        runs.0.splice(..index, [(keys::STORES.to_vec(), self.version)]);
        self.batch = (2 * self.batch).min(BATCH_ENTRIES);
        runs.write(&mut self.state.lock())?;
        Ok(runs.0.len() > 1)
    }

    /// The entries are of one store. Each keeps the time at which it was written.
    fn convert(&self, guest: &mut Instance, entries: &[(&[u8], &[u8])], from: u32) -> Result<()> {
        let (mut names, mut values) = (Strings::default(), Strings::default());
        for (key, value) in entries {
            names.push(keys::split_store(key)?.1);
            values.push(keys::split_time(value)?.1);
        }
        let (values, kept) =
            guest.migrate(keys::split_store(entries[0].0)?.0, from, names, values)?;
        let mut state = self.state.lock();
        for (number, ((key, old), is_kept)) in (0..).zip(entries.iter().zip(kept)) {
            if is_kept {
                let written_at = keys::split_time(old)?.0.to_be_bytes();
                state.put(key, &[&written_at, values.get(number)].concat())?;
            } else {
                state.delete(key);
            }
        }
        Ok(())
    }

    fn blame(&self, key: &[u8], from: u32) -> Result<Fatal> {
        let (store, key) = keys::split_store(key)?;
        Ok(Fatal(format!(
            "step `{}` cannot migrate key {:?} of store `{store}` from state version {from} to {}",
            self.step,
            String::from_utf8_lossy(&key[..key.len().min(64)]),
            self.version
        )))
    }
}

impl Runs {
    /// There is always one at least.
    fn read(state: &mut OperatorState) -> Result<Self> {
        let stored = state.get(&keys::STATE_VERSIONS, |bytes| {
            let (mut rest, mut runs) = (wire::Reader(bytes), Vec::new());
            while runs.is_empty() || !rest.is_empty() {
                runs.push((rest.bytes()?.context("a run has no key")?.to_vec(), rest.number()?));
            }
            Ok(runs)
        })?;
        Ok(Self(stored.unwrap_or_else(|| vec![(keys::STORES.to_vec(), 1)])))
    }

    fn write(&self, state: &mut OperatorState) -> Result<()> {
        let mut bytes = Vec::new();
        for (first, version) in &self.0 {
            wire::put_bytes(&mut bytes, Some(first));
            wire::put_number(&mut bytes, *version);
        }
        state.put(&keys::STATE_VERSIONS, &bytes)
    }
}
