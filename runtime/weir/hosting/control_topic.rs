//! Reads the control topic into the catalog, and appends changes to the topic.
//!
//! Changes use optimistic concurrency. A node decides on a change from its own catalog, appends a record
//! that names the tenant's revision, and reads the topic up to that record. If another change to the tenant
//! came first, every node rejects the record, and the node that wrote it decides again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use weir_log::{
    Commit, Consumer, ConsumerEvent, Log, MAX_MESSAGE_BYTES, Output, Producer, Signal,
    TopicPartition, TopicPurpose, Unavailable, describe_or_create,
};
use weir_model::record::{Batch, Record, time};

use super::Denial;
use super::catalog::{Catalog, Change, ControlRecord, FORMAT, Tenant};

const TOPIC: &str = "weir.control";
const MAX_RECORD_BYTES: usize = 512 << 10;

/// Catching up fails if the topic gives no record for this long before its end offset is reached.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How long after a failed read a new consumer is opened.
const REOPEN_DELAY: Duration = Duration::from_secs(2);

/// How many times one change is tried while other changes keep coming first.
const MAX_TRIES: usize = 100;

/// This node's consumer and producer of the control topic, with the catalog that it has read so far.
pub struct ControlTopic {
    log: Arc<dyn Log>,
    partition: TopicPartition,
    catalog: RwLock<Catalog>,
    connection: Mutex<Connection>,
    /// Wakes the catalog watcher. It is raised when there is more to read, and after a sync or a change.
    pub signal: Arc<Signal>,
    /// Why the last read failed. It is cleared when something next arrives from the topic.
    pub read_error: Mutex<Option<String>>,
}

struct Connection {
    /// The consumer, or the time at which it failed.
    consumer: Result<Box<dyn Consumer>, Instant>,
    producer: Box<dyn Producer>,
    /// The offset from which a new consumer would read.
    next_offset: i64,
    /// The id of the record that this node has proposed. It is cleared when the catalog accepts the record.
    proposed_id: Option<String>,
    /// Whether the catalog has changed since [`ControlTopic::poll`] last said so.
    has_changed: bool,
}

impl ControlTopic {
    /// Creates the topic if need be, and returns once all its records have been read.
    pub fn open(log: Arc<dyn Log>) -> Result<Self> {
        let partition = TopicPartition::new(TOPIC, 0);
        let signal = Arc::<Signal>::default();
        let (info, _) = describe_or_create(&*log, TOPIC, 1, TopicPurpose::Changelog)?;
        ensure!(
            info.compacted && log.offset_range(&partition)?.start == 0,
            "topic `{TOPIC}` must have cleanup.policy=compact, and all its records"
        );
        let connection = Mutex::new(Connection {
            consumer: Ok(open_consumer(&*log, &signal, 0)?),
            producer: log.writer(MAX_MESSAGE_BYTES)?,
            next_offset: 0,
            proposed_id: None,
            has_changed: true,
        });
        let topic = Self {
            log,
            partition,
            catalog: Catalog::new().into(),
            connection,
            signal,
            read_error: Mutex::default(),
        };
        topic.sync()?;
        Ok(topic)
    }

    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Applies the records that have arrived, without waiting for more. Returns whether the catalog has
    /// changed since the last call.
    pub fn poll(&self) -> bool {
        let mut connection = self.connection.lock();
        // `read` has logged any error, and a later call retries.
        while self.read(&mut connection).unwrap_or(false) {}
        std::mem::take(&mut connection.has_changed)
    }

    /// Applies all the records that have been written so far.
    pub fn sync(&self) -> Result<()> {
        let synced = self.catch_up(&mut self.connection.lock());
        self.signal.raise();
        synced
    }

    /// Makes the change, if any, that `decide` returns for the tenant's latest revision. If another change
    /// comes first, `decide` is called again. Once this returns, this node's catalog has the change. `by`
    /// is recorded as the change's author.
    pub fn change(
        &self,
        tenant: &str,
        by: &str,
        mut decide: impl FnMut(&Tenant) -> Result<Option<Change>>,
    ) -> Result<()> {
        self.change_returning(tenant, by, |tenant| Ok((decide(tenant)?, ())))
    }

    /// As [`Self::change`], but `decide` also gives a value. The value of its last call is returned.
    pub fn change_returning<T>(
        &self,
        tenant: &str,
        by: &str,
        decide: impl FnMut(&Tenant) -> Result<(Option<Change>, T)>,
    ) -> Result<T> {
        let outcome = self.propose_until_accepted(tenant, by, decide);
        self.signal.raise();
        outcome
    }

    fn propose_until_accepted<T>(
        &self,
        tenant: &str,
        by: &str,
        mut decide: impl FnMut(&Tenant) -> Result<(Option<Change>, T)>,
    ) -> Result<T> {
        for _ in 0..MAX_TRIES {
            self.sync()?;
            let snapshot = self.catalog().tenant(tenant);
            let (change, outcome) = decide(&snapshot)?;
            let Some(change) = change else { return Ok(outcome) };
            let record = ControlRecord {
                format: FORMAT,
                id: uuid::Uuid::new_v4().simple().to_string(),
                tenant: tenant.to_owned(),
                parent: snapshot.revision,
                by: by.to_owned(),
                at: time::now(),
                change,
            };
            if self.propose(&record)? {
                return Ok(outcome);
            }
        }
        bail!(Denial::Busy("too many other changes are being made; try again".into()))
    }

    /// Appends a record and reads it back. Returns whether the catalog has accepted it.
    fn propose(&self, record: &ControlRecord) -> Result<bool> {
        let json = serde_json::to_vec(record)?;
        let message = "the manifest and the names of its functions are over the limit of 512 KiB";
        ensure!(json.len() <= MAX_RECORD_BYTES, Denial::Invalid(message.into()));
        let mut connection = self.connection.lock();
        if self.catalog().tenant(&record.tenant).revision != record.parent {
            return Ok(false);
        }
        let records = Batch::from_iter([Record {
            key: Some(record.id.as_bytes()),
            value: Some(&json[..]),
            timestamp: record.at,
            ..Record::default()
        }]);
        let outputs = vec![Output { to: self.partition.clone(), records }];
        connection.proposed_id = Some(record.id.clone());
        let sent = connection.producer.commit(&mut Commit { outputs, ..Commit::default() });
        let in_doubt = |error: anyhow::Error| {
            anyhow::anyhow!("the change may or may not have been made: {error:#}")
        };
        sent.map_err(|error| in_doubt(error.into()))?;
        self.catch_up(&mut connection).map_err(in_doubt)?;
        Ok(connection.proposed_id.take().is_none())
    }

    /// Reads up to the topic's present end offset.
    fn catch_up(&self, connection: &mut Connection) -> Result<()> {
        let end_offset = self.log.offset_range(&self.partition)?.end;
        let mut last_read_at = Instant::now();
        while connection.next_offset < end_offset {
            if self.read(connection)? {
                last_read_at = Instant::now();
                continue;
            }
            if let Some(error) = &*self.read_error.lock() {
                bail!("{error}");
            }
            ensure!(last_read_at.elapsed() < READ_TIMEOUT, Unavailable);
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Polls once, and returns whether anything arrived. After a failure, reading starts again at the
    /// record that failed: the records after it cannot be understood without it.
    fn read(&self, connection: &mut Connection) -> Result<bool> {
        let outcome =
            self.try_read(connection).with_context(|| format!("cannot read topic `{TOPIC}`"));
        let mut read_error = self.read_error.lock();
        match &outcome {
            Ok(true) => *read_error = None,
            Ok(false) => {}
            Err(error) => {
                connection.consumer = Err(Instant::now());
                if read_error.replace(format!("{error:#}")).is_none() {
                    tracing::error!("{error:#}; applications go on as they are meanwhile");
                }
            }
        }
        outcome
    }

    fn try_read(&self, connection: &mut Connection) -> Result<bool> {
        let consumer = match &mut connection.consumer {
            Ok(consumer) => consumer,
            Err(failed_at) if failed_at.elapsed() < REOPEN_DELAY => return Ok(false),
            Err(_) => {
                connection.consumer =
                    Ok(open_consumer(&*self.log, &self.signal, connection.next_offset)?);
                return Ok(false);
            }
        };
        let events = consumer.poll()?;
        for event in &events {
            let ConsumerEvent::Fetched(_, fetched) = event else { continue };
            for (stored, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                debug_assert!(
                    offset >= connection.next_offset,
                    "the control topic went back from offset {} to {offset}",
                    connection.next_offset
                );
                // If this record cannot be decoded, a new consumer starts at it.
                connection.next_offset = offset;
                let record = ControlRecord::decode(stored.value.unwrap_or_default());
                let Some(record) = record.with_context(|| format!("offset {offset}"))? else {
                    tracing::warn!(
                        "offset {offset} of topic {TOPIC} is not Weir's, and is passed over"
                    );
                    continue;
                };
                let is_own_proposal = connection.proposed_id.as_ref() == Some(&record.id);
                if self.catalog.write().apply(record) {
                    connection.has_changed = true;
                    if is_own_proposal {
                        connection.proposed_id = None;
                    }
                }
            }
            connection.next_offset = fetched.next_offset().unwrap_or(connection.next_offset);
        }
        Ok(!events.is_empty())
    }
}

fn open_consumer(log: &dyn Log, signal: &Arc<Signal>, offset: i64) -> Result<Box<dyn Consumer>> {
    let mut consumer = log.reader(signal.clone())?;
    consumer.assign(&[(TopicPartition::new(TOPIC, 0), offset)])?;
    Ok(consumer)
}
