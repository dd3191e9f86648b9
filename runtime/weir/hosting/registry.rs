//! Follows the control topic, and adds to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use weir_log::{
    Commit, Consumer, Event, Log, MAX_MESSAGE_BYTES, Output, Producer, Purpose, Signal,
    TopicPartition, Unavailable, describe_or_create,
};
use weir_model::record::{self, Batch, time};

use super::Denial;
use super::catalog::{Catalog, Change, FORMAT, Record, Tenant};

const TOPIC: &str = "weir.control";
const MAX_RECORD_BYTES: usize = 512 << 10;

/// How long the topic may give nothing before its end is reached.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// How often one change may lose to others.
const MAX_TRIES: usize = 100;

pub struct Registry {
    log: Arc<dyn Log>,
    at: TopicPartition,
    catalog: RwLock<Catalog>,
    line: Mutex<Line>,
    /// Raised when there is more to read, or a change has been made here.
    pub signal: Arc<Signal>,
    pub trouble: Mutex<Option<String>>,
}

struct Line {
    /// Or when it failed.
    reader: Result<Box<dyn Consumer>, Instant>,
    writer: Box<dyn Producer>,
    next: i64,
    /// The id of the record that this node is waiting to read back, until that has won.
    awaited: Option<String>,
    /// The catalog has changed since [`Registry::poll`] last said so.
    has_news: bool,
}

impl Registry {
    /// Returns once it has read all that there is.
    pub fn open(log: Arc<dyn Log>) -> Result<Self> {
        let (at, signal) = (TopicPartition::new(TOPIC, 0), Arc::<Signal>::default());
        let (info, _) = describe_or_create(&*log, TOPIC, 1, Purpose::Changelog)?;
        ensure!(
            info.compacted && log.offset_range(&at)?.start == 0,
            "topic `{TOPIC}` must have cleanup.policy=compact, and all its records"
        );
        let (reader, writer) = (Ok(follow(&*log, &signal, 0)?), log.writer(MAX_MESSAGE_BYTES)?);
        let line = Mutex::new(Line { reader, writer, next: 0, awaited: None, has_news: true });
        let registry = Self {
            log,
            at,
            catalog: Catalog::new().into(),
            line,
            signal,
            trouble: Mutex::default(),
        };
        registry.sync()?;
        Ok(registry)
    }

    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Reads what has come, and returns whether the catalog has changed.
    pub fn poll(&self) -> bool {
        let mut line = self.line.lock();
        while self.read(&mut line).unwrap_or(false) {}
        std::mem::take(&mut line.has_news)
    }

    /// Makes the change that `decide` gives for a tenant as it stands, and asks again if another
    /// change gets in first. Once this returns, the catalog has the change.
    pub fn change<T>(
        &self,
        (tenant, by): (&str, &str),
        mut decide: impl FnMut(&Tenant) -> Result<(Option<Change>, T)>,
    ) -> Result<T> {
        let made = (|| {
            for _ in 0..MAX_TRIES {
                self.sync()?;
                let task_progress = self.catalog().tenant(tenant);
                let (change, outcome) = decide(&task_progress)?;
                let Some(change) = change else { return Ok(outcome) };
                let record = Record {
                    format: FORMAT,
                    id: uuid::Uuid::new_v4().simple().to_string(),
                    tenant: tenant.to_owned(),
                    parent: task_progress.revision,
                    by: by.to_owned(),
                    at: time::now(),
                    change,
                };
                if self.propose(&record)? {
                    return Ok(outcome);
                }
            }
            bail!(Denial::Busy("too many other changes are being made; try again".into()))
        })();
        self.signal.raise();
        made
    }

    /// Returns whether it has won.
    fn propose(&self, record: &Record) -> Result<bool> {
        let json = serde_json::to_vec(record)?;
        let message = "the manifest and the names of its functions are over the limit of 512 KiB";
        ensure!(json.len() <= MAX_RECORD_BYTES, Denial::Invalid(message.into()));
        let mut line = self.line.lock();
        if self.catalog().tenant(&record.tenant).revision != record.parent {
            return Ok(false);
        }
        let (key, value) = (Some(record.id.as_bytes()), Some(&json[..]));
        let written = record::Record { key, value, timestamp: record.at, ..Default::default() };
        let outputs = vec![Output { to: self.at.clone(), records: Batch::from_iter([written]) }];
        line.awaited = Some(record.id.clone());
        let sent = line.writer.commit(&mut Commit { outputs, ..Commit::default() });
        sent.map_err(anyhow::Error::from).and_then(|_| self.catch_up(&mut line)).map_err(
            |error| anyhow::anyhow!("the change may or may not have been made: {error:#}"),
        )?;
        Ok(line.awaited.take().is_none())
    }

    fn catch_up(&self, line: &mut Line) -> Result<()> {
        let (end, mut heard_at) = (self.log.offset_range(&self.at)?.end, Instant::now());
        while line.next < end {
            if self.read(line)? {
                heard_at = Instant::now();
            } else {
                self.trouble.lock().iter().try_for_each(|trouble| bail!("{trouble}"))?;
                ensure!(heard_at.elapsed() < PATIENCE, Unavailable);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    /// Reads all that has been written so far.
    pub fn sync(&self) -> Result<()> {
        let synced = self.catch_up(&mut self.line.lock());
        self.signal.raise();
        synced
    }

    /// Returns whether anything had come. After a failure it begins again at the record that failed,
    /// since what follows one that is not understood cannot be either.
    fn read(&self, line: &mut Line) -> Result<bool> {
        let read = self.try_read(line).with_context(|| format!("cannot read topic `{TOPIC}`"));
        let mut trouble = self.trouble.lock();
        match &read {
            Ok(has_read) => drop(trouble.take_if(|_| *has_read)),
            Err(error) => {
                line.reader = Err(Instant::now());
                if trouble.replace(format!("{error:#}")).is_none() {
                    tracing::error!("{error:#}; applications go on as they are meanwhile");
                }
            }
        }
        read
    }

    fn try_read(&self, line: &mut Line) -> Result<bool> {
        let reader = match &mut line.reader {
            Ok(reader) => reader,
            Err(failed_at) if failed_at.elapsed() < RETRY_AFTER => return Ok(false),
            Err(_) => {
                line.reader = Ok(follow(&*self.log, &self.signal, line.next)?);
                return Ok(false);
            }
        };
        let events = reader.poll()?;
        for event in &events {
            let Event::Fetched(_, fetched) = event else { continue };
            for (stored, offset) in fetched.records.iter().zip(&fetched.offsets) {
                line.next = *offset;
                let record = Record::decode(stored.value.unwrap_or_default());
                let Some(record) = record.with_context(|| format!("offset {offset}"))? else {
                    tracing::warn!(
                        "offset {offset} of topic {TOPIC} is not Weir's, and is passed over"
                    );
                    continue;
                };
                let is_awaited = line.awaited.as_ref() == Some(&record.id);
                if self.catalog.write().apply(record) {
                    line.has_news = true;
                    line.awaited.take_if(|_| is_awaited);
                }
            }
            line.next = fetched.next_offset().unwrap_or(line.next);
        }
        Ok(!events.is_empty())
    }
}

fn follow(log: &dyn Log, signal: &Arc<Signal>, offset: i64) -> Result<Box<dyn Consumer>> {
    let mut reader = log.reader(signal.clone())?;
    reader.assign(&[(TopicPartition::new(TOPIC, 0), offset)]).map(|()| reader)
}
