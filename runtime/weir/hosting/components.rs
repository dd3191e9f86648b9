//! Keeps components in the log, so that any node can get them, and shares those that are loaded.
//!
//! A component is cut into pieces of 512 KiB, each under the key `DIGEST/NUMBER/OFFSET`, where OFFSET
//! is that which the catalog has for this copy. Format 1 has no OFFSET.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_log::{
    Commit, Log, MAX_MESSAGE_BYTES, Output, Purpose, ScanTo, TopicPartition, describe_or_create,
    scan,
};
use weir_model::quota::Account;
use weir_model::record::{Batch, Record, time};
use weir_sandbox::{Component, Limits, Sandbox, digest};

use super::version::Stored;

const TOPIC: &str = "weir.components";
const PIECE_BYTES: usize = 512 << 10;

pub struct Components {
    log: Arc<dyn Log>,
    at: TopicPartition,
    pub sandbox: Sandbox,
    /// By digest.
    loaded: Mutex<HashMap<String, Weak<Component>>>,
}

impl Components {
    pub fn open(log: Arc<dyn Log>, sandbox: Sandbox) -> Result<Self> {
        describe_or_create(&*log, TOPIC, 1, Purpose::Changelog)?;
        Ok(Self { log, at: TopicPartition::new(TOPIC, 0), sandbox, loaded: Mutex::default() })
    }

    /// Loads the component of a digest, unless some application is using it already.
    pub fn load<W: AsRef<[u8]>>(
        &self,
        (name, digest): (&str, &str),
        (limits, account): (Limits, &Arc<Account>),
        wasm: impl FnOnce() -> Result<W>,
    ) -> Result<Arc<Component>> {
        if let Some(component) = self.loaded.lock().get(digest).and_then(Weak::upgrade) {
            return Ok(component);
        }
        let component = Arc::new(self.sandbox.link(name, wasm()?.as_ref(), limits, account)?);
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, other| other.strong_count() > 0);
        loaded.insert(digest.to_owned(), Arc::downgrade(&component));
        Ok(component)
    }

    /// Returns an offset at or before its first piece.
    pub fn store(&self, digest: &str, wasm: &[u8]) -> Result<i64> {
        let offset = self.log.offset_range(&self.at)?.end;
        let mut writer = self.log.writer(MAX_MESSAGE_BYTES)?;
        for (number, piece) in wasm.chunks(PIECE_BYTES).enumerate() {
            let key = format!("{digest}/{number}/{offset}");
            let (key, value) = (Some(key.as_bytes()), Some(piece));
            let records = Batch::from_iter([Record {
                key,
                value,
                timestamp: time::now(),
                ..Record::default()
            }]);
            writer.commit(&mut Commit {
                outputs: vec![Output { to: self.at.clone(), records }],
                ..Commit::default()
            })?;
        }
        Ok(offset)
    }

    /// Writes tombstones for the copies of a component that the catalog has discarded.
    pub fn remove(&self, digest: &str, bytes: usize, offsets: &BTreeSet<i64>) -> Result<()> {
        let (mut records, timestamp) = (Batch::default(), time::now());
        for number in 0..bytes.div_ceil(PIECE_BYTES) {
            let keys = offsets.iter().map(|offset| format!("{digest}/{number}/{offset}"));
            for key in keys.chain([format!("{digest}/{number}")]) {
                records.push(Record { key: Some(key.as_bytes()), timestamp, ..Record::default() });
            }
        }
        let outputs = vec![Output { to: self.at.clone(), records }];
        self.log.writer(MAX_MESSAGE_BYTES)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        self.log.compact(&[(self.at.clone(), self.log.offset_range(&self.at)?.end)], &|| false)
    }

    pub fn fetch(&self, stored: &Stored) -> Result<Vec<u8>> {
        // Two uploads at once, and compaction after them, can leave the pieces in any order.
        let mut pieces = vec![None; stored.bytes.div_ceil(PIECE_BYTES)];
        let offsets = stored.offset..self.log.offset_range(&self.at)?.end;
        scan(&*self.log, (&self.at, offsets), ScanTo::End, |_, Record { key, value, .. }| {
            let number = || {
                let mut parts = str::from_utf8(key?).ok()?.split('/');
                parts.next().filter(|digest| *digest == stored.digest)?;
                parts.next()?.parse::<usize>().ok()
            };
            if let Some((piece, value)) =
                number().and_then(|number| pieces.get_mut(number)).zip(value)
            {
                *piece = Some(value.to_vec());
            }
            Ok(if pieces.contains(&None) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        let wasm = Vec::from_iter(pieces.into_iter().flatten()).concat();
        ensure!(
            digest(&wasm) == stored.digest,
            "topic `{TOPIC}` has lost part of the component {}",
            stored.digest
        );
        Ok(wasm)
    }
}

/// Does a tenant's slow work on a thread that gives way to the node's others, as does any compiler
/// that it starts.
pub fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let span = tracing::Span::current();
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("weir-prepare".into()).spawn_scoped(scope, || {
                // Elsewhere it would slow the whole process.
                #[cfg(target_os = "linux")]
                let _ = rustix::process::nice(15);
                span.in_scope(work)
            })?;
        thread.join().map_err(|_| anyhow::anyhow!("loading it panicked, which is a bug in Weir"))?
    })
}
