//! Records a transcript while its instance runs.

use std::collections::HashSet;

use anyhow::Error;

use super::{Bytes, Call, RecordedScan, StoreEntry, Transcript};
use crate::host::Page;
use crate::instance_binding::InstanceBinding;
use crate::seed::Seed;

/// The largest transcript that is kept. It has room for the largest record, and half as much state.
const MAX_BYTES: usize = 6 << 20;

/// What an entry or a call counts beside its bytes.
const OVERHEAD: usize = 100;

pub struct TranscriptRecorder {
    transcript: Transcript,
    /// The store and key of each entry that has been read or written.
    seen: HashSet<(usize, Vec<u8>)>,
    /// The size of all that has been offered for recording, which may be over the limit.
    bytes: usize,
}

impl TranscriptRecorder {
    pub fn new(binding: &InstanceBinding, seed: Seed) -> Self {
        let transcript = Transcript {
            function: String::new(),
            config: (*binding.config).clone(),
            limits: binding.limits,
            partition: binding.partition,
            now: binding.env.now(),
            seed,
            calls: Vec::new(),
            state: Vec::new(),
            scans: Vec::new(),
            timers: Vec::new(),
            refused: None,
            error: String::new(),
        };
        Self { transcript, seen: HashSet::new(), bytes: 0 }
    }

    /// Counts an item towards the limit, and returns whether it fits. After one does not, none does.
    fn reserve(&mut self, bytes: usize) -> bool {
        self.bytes += bytes + OVERHEAD;
        self.bytes <= MAX_BYTES
    }

    fn store_name(&self, store: usize) -> String {
        self.transcript.config.stores[store].clone()
    }

    fn entry(&self, store: usize, key: &[u8], value: Option<&[u8]>) -> StoreEntry {
        StoreEntry { store: self.store_name(store), key: key.into(), value: value.map(Bytes::from) }
    }

    /// Marks a key as seen. Returns false if it was seen before, or if there is no room for it.
    fn mark_seen(&mut self, store: usize, key: &[u8]) -> bool {
        if self.seen.contains(&(store, key.into())) || !self.reserve(key.len()) {
            return false;
        }
        self.seen.insert((store, key.into()))
    }

    /// Records a call into the guest, whose arguments have about `bytes` bytes.
    pub fn on_call(&mut self, bytes: usize, call: Call) {
        if self.reserve(bytes) {
            self.transcript.calls.push(call);
        }
    }

    /// Cuts the last call down to the inputs that the guest handled. The rest come again in a later call.
    pub fn on_handled(&mut self, count: usize) {
        if let Some(
            Call::Records(inputs) | Call::EventTimers(inputs) | Call::ProcessingTimers(inputs),
        ) = self.transcript.calls.last_mut()
        {
            inputs.truncate(count);
        }
    }

    /// Records what the guest read, unless it has read or written the key before.
    pub fn on_read(&mut self, store: usize, key: &[u8], value: Option<&[u8]>) {
        if self.mark_seen(store, key) && self.reserve(value.map_or(0, <[u8]>::len)) {
            self.transcript.state.push(self.entry(store, key, value));
        }
    }

    pub fn on_scan(&mut self, store: usize, start: &[u8], end: Option<&[u8]>, page: &Page) {
        for (key, value) in page.entries() {
            self.on_read(store, key, Some(value));
        }
        let bounds = [Some(start), end, page.next.as_deref()];
        if self.reserve(bounds.iter().flatten().map(|key| key.len()).sum()) {
            self.transcript.scans.push(RecordedScan {
                store: self.store_name(store),
                start: start.into(),
                end: end.map(Bytes::from),
                next: page.next.clone().map(Bytes),
            });
        }
    }

    /// Notes a write. Its value is recorded only if the host refused it, since a replay makes it again.
    pub fn on_write(
        &mut self,
        store: usize,
        key: &[u8],
        value: Option<&[u8]>,
        refusal: Option<&Error>,
    ) {
        self.mark_seen(store, key);
        self.transcript.refused =
            refusal.map(|error| (self.entry(store, key, value), error.root_cause().to_string()));
    }

    /// Records the host's answer when the guest set or cancelled a timer.
    pub fn on_timer(&mut self, allowed_inputs: usize) {
        if self.reserve(0) {
            self.transcript.timers.push(allowed_inputs);
        }
    }

    /// Returns the transcript of a failure, unless it was too large to record.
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
