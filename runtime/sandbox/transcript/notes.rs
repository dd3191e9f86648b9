//! Takes down a transcript while its instance runs.

use std::collections::HashSet;

use anyhow::Error;

use super::{Bytes, Call, Entry, Scan, Transcript, entries};
use crate::guest_env::Seed;
use crate::{Binding, Page};

/// Room for the largest record, and half as much state. Past it, there is no transcript.
const MAX_BYTES: usize = 6 << 20;

/// What an entry or a call costs beside its bytes.
const OVERHEAD: usize = 100;

pub struct Notes {
    transcript: Transcript,
    /// The entries that have been read or written.
    known: HashSet<(usize, Vec<u8>)>,
    bytes: usize,
}

impl Notes {
    pub fn new(binding: &Binding, seed: Seed) -> Self {
        let (function, calls, state, scans, timers, refused, error) = Default::default();
        let transcript = Transcript {
            function,
            config: (*binding.config).clone(),
            limits: binding.limits,
            partition: binding.partition,
            now: binding.env.now(),
            seed,
            calls,
            state,
            scans,
            timers,
            refused,
            error,
        };
        Self { transcript, known: HashSet::new(), bytes: 0 }
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.bytes += bytes + OVERHEAD;
        self.bytes <= MAX_BYTES
    }

    fn entry(&self, store: usize, key: &[u8], value: Option<&[u8]>) -> Entry {
        let store = self.transcript.config.stores[store].clone();
        Entry { store, key: key.into(), value: value.map(Bytes::from) }
    }

    /// Notes an entry, and says whether that is the first that is known of it.
    fn meet(&mut self, store: usize, key: &[u8]) -> bool {
        !self.known.contains(&(store, key.into()))
            && self.has_room(key.len())
            && self.known.insert((store, key.into()))
    }

    pub fn call(&mut self, bytes: usize, call: Call) {
        if self.has_room(bytes) {
            self.transcript.calls.push(call);
        }
    }

    /// What the guest left of its last call comes again in a later one.
    pub fn handled(&mut self, count: usize) {
        if let Some(Call::Records(all) | Call::EventTimers(all) | Call::ProcessingTimers(all)) =
            self.transcript.calls.last_mut()
        {
            all.truncate(count);
        }
    }

    pub fn read(&mut self, store: usize, key: &[u8], value: Option<&[u8]>) {
        if self.meet(store, key) && self.has_room(value.map_or(0, <[u8]>::len)) {
            self.transcript.state.push(self.entry(store, key, value));
        }
    }

    pub fn scan(&mut self, store: usize, start: &[u8], end: Option<&[u8]>, page: &Page) {
        entries(page).for_each(|[key, value]| self.read(store, key, Some(value)));
        if self.has_room(
            [Some(start), end, page.next.as_deref()].iter().flatten().map(|it| it.len()).sum(),
        ) {
            let Entry { store, key: start, value: end } = self.entry(store, start, end);
            self.transcript.scans.push(Scan {
                store,
                start,
                end,
                next: page.next.clone().map(Bytes),
            });
        }
    }

    pub fn write(
        &mut self,
        store: usize,
        key: &[u8],
        value: Option<&[u8]>,
        refusal: Option<&Error>,
    ) {
        self.meet(store, key);
        self.transcript.refused =
            refusal.map(|it| (self.entry(store, key, value), it.root_cause().to_string()));
    }

    pub fn timer(&mut self, allowed: usize) {
        if self.has_room(0) {
            self.transcript.timers.push(allowed);
        }
    }

    pub fn finish(self, function: &str, error: &Error) -> Option<Transcript> {
        if self.bytes > MAX_BYTES {
            tracing::warn!(
                "no capsule is kept of this failure: its guest was given over {} MiB",
                MAX_BYTES >> 20
            );
            return None;
        }
        Some(Transcript {
            function: function.into(),
            error: format!("{error:#}"),
            ..self.transcript
        })
    }
}
