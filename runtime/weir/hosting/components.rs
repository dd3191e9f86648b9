//! Stores WebAssembly components in a topic, so that any node can fetch them, and shares the loaded ones.
//!
//! A component is cut into pieces of 512 KiB. Each piece has the key `DIGEST/NUMBER/OFFSET`, where OFFSET is
//! the offset that the catalog records for this copy of the component. Keys of format 1 have no OFFSET.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_log::{
    Commit, Log, MAX_MESSAGE_BYTES, Output, ScanTo, TopicPartition, TopicPurpose,
    describe_or_create, scan,
};
use weir_model::quota::Account;
use weir_model::record::{Batch, Record, time};
use weir_sandbox::{Component, Limits, Sandbox, digest};

use super::version::StoredComponent;

const TOPIC: &str = "weir.components";
const PIECE_BYTES: usize = 512 << 10;

/// The components topic, and the components that this node has loaded from it.
pub struct Components {
    log: Arc<dyn Log>,
    partition: TopicPartition,
    pub sandbox: Sandbox,
    /// The components that some application is using, by digest.
    loaded: Mutex<HashMap<String, Weak<Component>>>,
}

impl Components {
    pub fn open(log: Arc<dyn Log>, sandbox: Sandbox) -> Result<Self> {
        describe_or_create(&*log, TOPIC, 1, TopicPurpose::Changelog)?;
        Ok(Self {
            log,
            partition: TopicPartition::new(TOPIC, 0),
            sandbox,
            loaded: Mutex::default(),
        })
    }

    /// Returns the component with this digest. Unless an application is using it already, this calls `wasm`
    /// for its bytes, and compiles and links them.
    pub fn load<W: AsRef<[u8]>>(
        &self,
        name: &str,
        digest: &str,
        limits: Limits,
        account: &Arc<Account>,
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

    /// Writes a component to the topic. Returns an offset at or before its first piece.
    pub fn store(&self, digest: &str, wasm: &[u8]) -> Result<i64> {
        let offset = self.log.offset_range(&self.partition)?.end;
        let mut writer = self.log.writer(MAX_MESSAGE_BYTES)?;
        for (number, piece) in wasm.chunks(PIECE_BYTES).enumerate() {
            let key = format!("{digest}/{number}/{offset}");
            let records = Batch::from_iter([Record {
                key: Some(key.as_bytes()),
                value: Some(piece),
                timestamp: time::now(),
                ..Record::default()
            }]);
            writer.commit(&mut Commit {
                outputs: vec![Output { to: self.partition.clone(), records }],
                ..Commit::default()
            })?;
        }
        Ok(offset)
    }

    /// Writes tombstones for the copies of a component that the catalog has discarded.
    pub fn remove(&self, digest: &str, bytes: usize, offsets: &BTreeSet<i64>) -> Result<()> {
        let mut records = Batch::default();
        let timestamp = time::now();
        for number in 0..bytes.div_ceil(PIECE_BYTES) {
            let keys = offsets.iter().map(|offset| format!("{digest}/{number}/{offset}"));
            for key in keys.chain([format!("{digest}/{number}")]) {
                records.push(Record { key: Some(key.as_bytes()), timestamp, ..Record::default() });
            }
        }
        let outputs = vec![Output { to: self.partition.clone(), records }];
        self.log.writer(MAX_MESSAGE_BYTES)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        self.log.compact(
            &[(self.partition.clone(), self.log.offset_range(&self.partition)?.end)],
            &|| false,
        )
    }

    /// Reads a component's bytes from the topic, and checks them against its digest.
    pub fn fetch(&self, stored: &StoredComponent) -> Result<Vec<u8>> {
        // Two concurrent uploads, and compaction after them, can leave the pieces in any order.
        let mut pieces = vec![None; stored.bytes.div_ceil(PIECE_BYTES)];
        let offsets = stored.offset..self.log.offset_range(&self.partition)?.end;
        scan(
            &*self.log,
            (&self.partition, offsets),
            ScanTo::End,
            |_, Record { key, value, .. }| {
                if let Some(number) = key.and_then(|key| piece_number(key, &stored.digest))
                    && let Some(piece) = pieces.get_mut(number)
                    && let Some(value) = value
                {
                    *piece = Some(value.to_vec());
                }
                Ok(if pieces.contains(&None) {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            },
        )?;
        let wasm = Vec::from_iter(pieces.into_iter().flatten()).concat();
        ensure!(
            digest(&wasm) == stored.digest,
            "topic `{TOPIC}` has lost part of the component {}",
            stored.digest
        );
        Ok(wasm)
    }
}

/// The number in a piece's key, if the piece belongs to the component with this digest.
fn piece_number(key: &[u8], digest: &str) -> Option<usize> {
    let mut parts = str::from_utf8(key).ok()?.split('/');
    if parts.next()? != digest {
        return None;
    }
    parts.next()?.parse().ok()
}
