//! Runs one query, on a throwaway log that is filled from the server's topics or from a store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use parking_lot::Mutex;
use tracing::subscriber::{NoSubscriber, with_default};

use weir_engine::node::{Application, DataDir, TestDriver, TestEnvironment};
use weir_engine::task::{DEFAULT_BATCH_SIZE, RecordLocator};
use weir_log::{Output, TopicPartition, Topics};
use weir_model::codec::Window;
use weir_model::record::{Batch, HeadersBuf, Record, time};
use weir_plan::sql::{PreparedQuery, StoreLookup};

use super::merge::{MergedReader, NO_END, PartitionBatch};
use super::rows::RowPrinter;
use crate::api::hosted::RemoteTopics;
use crate::api::{Client, QueryText};
use crate::cli::query::page_with_retries;
use crate::cli::signals::Interruptible;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const PAGE_ROWS: usize = 1000;

/// The most memory that the buffered rows of one query may take.
const MAX_BUFFERED_BYTES: usize = 256 << 20;

/// An estimate of the memory that a buffered row takes beyond its key and value.
const ROW_OVERHEAD_BYTES: usize = 100;

/// Maps each partition's offsets in the throwaway log to its offsets on the server, for error messages.
type ServerOffsets = Arc<Mutex<HashMap<TopicPartition, LastBatch>>>;

/// The batch that was last written to a partition. Earlier batches are fully processed.
#[derive(Default)]
struct LastBatch {
    /// The offset of the batch's first record in the throwaway log.
    local_start: usize,
    /// The offset that each record of the batch has on the server.
    server_offsets: Vec<i64>,
}

/// A query that is running.
struct Execution<'a> {
    query: &'a PreparedQuery,
    driver: TestDriver,
    rows: RowPrinter,
    /// How many more rows the query's `LIMIT` allows.
    remaining: usize,
    /// The latest row of each key and window. A query whose rows update, and that is not a push query,
    /// prints only these, at its end.
    buffered: IndexMap<(Vec<u8>, Option<Window>), Vec<u8>>,
    buffered_bytes: usize,
    interrupt: &'a Interruptible<'a>,
}

/// Runs a query and prints its rows, until its input ends, it reaches its limit, or it is interrupted.
pub fn run(
    query: &PreparedQuery,
    application: &Application,
    client: &Client,
    interrupt: &Interruptible,
    is_json: bool,
) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
    let bench = TestEnvironment::open(&DataDir::open(scratch.path())?)?;
    let topics = RemoteTopics::new(client.clone());
    let offsets = ServerOffsets::default();
    let mut reader = MergedReader::new(&topics);
    let mut sources = Vec::from_iter(application.plan.read_topics());
    // Tables come first, so that a table's row is read before a stream's record with the same timestamp.
    sources.sort_by_key(|(_, source)| !source.is_table);
    // A lookup reads a store in place of the topics.
    if query.lookup.is_none() {
        for (input, source) in &sources {
            let info = topics
                .describe(&input.topic)?
                .with_context(|| format!("there is no topic `{}`", input.topic))?;
            bench.create_topic(&input.topic, info.partitions)?;
            // A table that is joined with another source is needed whole.
            let starts_at_end = query.starts_at_end && !(source.is_table && sources.len() > 1);
            for at in
                (0..info.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
            {
                let range = topics.offset_range(&at)?;
                let start = if starts_at_end { range.end } else { range.start };
                let end = if query.is_push { NO_END } else { range.end };
                reader.add(at, start..end);
            }
        }
    }
    let start = || {
        TestDriver::start(
            application,
            bench,
            DEFAULT_BATCH_SIZE,
            Some(locate(offsets.clone())),
            time::now(),
        )
    };
    let mut execution = Execution {
        query,
        driver: with_default(NoSubscriber::new(), start)?,
        rows: RowPrinter::new(query.columns.clone(), is_json),
        remaining: query.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX)),
        buffered: IndexMap::new(),
        buffered_bytes: 0,
        interrupt,
    };
    match (&query.lookup, &sources[..]) {
        (Some(lookup), [(input, _)]) => execution.read_store(client, lookup, &input.topic)?,
        _ => execution.read_topics(reader, &offsets)?,
    }
    execution.finish()
}

/// Returns a function that names a record of the throwaway log by its offset on the server.
fn locate(offsets: ServerOffsets) -> RecordLocator {
    Arc::new(move |at, local_offset| {
        let batches = offsets.lock();
        let batch = batches.get(at)?;
        let index = usize::try_from(local_offset).ok()?.checked_sub(batch.local_start)?;
        Some(format!("{at} offset {}", batch.server_offsets.get(index)?))
    })
}

impl Execution<'_> {
    fn should_continue(&self) -> bool {
        self.remaining > 0 && !self.interrupt.is_interrupted()
    }

    fn read_topics(&mut self, mut reader: MergedReader, offsets: &ServerOffsets) -> Result<()> {
        while self.should_continue() && !reader.has_ended() {
            let batches = reader.next()?;
            let is_idle = batches.is_empty();
            let mut outputs = Vec::new();
            for PartitionBatch { output, offsets: server_offsets } in batches {
                let mut last_batches = offsets.lock();
                let last = last_batches.entry(output.to.clone()).or_default();
                last.local_start += last.server_offsets.len();
                last.server_offsets = server_offsets;
                outputs.push(output);
            }
            self.feed(outputs)?;
            if is_idle && self.query.is_push {
                // This prints the header, if no row has done so yet.
                self.rows.print(std::iter::empty())?;
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// Feeds the query with the rows of a deployed store, as if they were the records of `topic`.
    fn read_store(&mut self, client: &Client, lookup: &StoreLookup, topic: &str) -> Result<()> {
        let key = lookup.key.as_ref().map(|key| BASE64_STANDARD.encode(key));
        let mut request =
            QueryText { key, limit: Some(PAGE_ROWS), base64: Some(true), ..QueryText::default() };
        while self.should_continue() {
            let page = page_with_retries(client, &lookup.app, &lookup.store, &request)?;
            let mut records = Batch::default();
            let mut headers = HeadersBuf::default();
            request.page.clone_from(&page.next);
            for row in page.parse()?.0 {
                headers.clear();
                if let Some((start, end)) = row.window {
                    Window { start, end }.add_to_headers(&mut headers);
                }
                records.push(Record {
                    key: Some(&row.key[..]),
                    value: Some(&row.value[..]),
                    headers: headers.headers(),
                    timestamp: row.timestamp.unwrap_or(0),
                });
            }
            self.feed(vec![Output { to: TopicPartition::new(topic, 0), records }])?;
            if request.page.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Runs the query on some input records, and prints or buffers the resulting rows. If a record fails,
    /// the rows that came before the failure are still handled.
    fn feed(&mut self, outputs: Vec<Output>) -> Result<()> {
        let mut written = Vec::new();
        self.driver.now = time::now();
        self.driver.write_all(outputs)?;
        let settled = self
            .driver
            .run_until_idle(&mut written)
            .and_then(|()| self.driver.purge_processed_input());
        let records = written.iter().flat_map(|output| output.records.iter());
        if self.query.updates && !self.query.is_push {
            for record in records {
                self.buffer(record)?;
            }
        } else {
            let shown = Vec::from_iter(
                records
                    .filter(|record| record.value.is_some() || self.query.updates)
                    .take(self.remaining),
            );
            self.remaining -= shown.len();
            if !shown.is_empty() {
                self.rows.print(shown.into_iter())?;
            }
        }
        settled
    }

    /// Keeps a record as the latest row of its key and window. A tombstone removes the row.
    fn buffer(&mut self, record: Record<'_>) -> Result<()> {
        let id = (record.key.unwrap_or_default().to_vec(), Window::from_headers(record.headers));
        let overhead = id.0.len() + ROW_OVERHEAD_BYTES;
        let old = match record.value {
            Some(value) => self.buffered.insert(id, value.to_vec()),
            None => self.buffered.swap_remove(&id),
        };
        self.buffered_bytes += record.value.map_or(0, |value| value.len() + overhead);
        self.buffered_bytes -= old.map_or(0, |value| value.len() + overhead);
        ensure!(
            self.buffered_bytes <= MAX_BUFFERED_BYTES,
            "the result is over the limit of 256 MiB; filter it, or deploy it as a table"
        );
        Ok(())
    }

    /// Prints the buffered rows in key order, and then the query's warnings.
    fn finish(mut self) -> Result<()> {
        ensure!(
            self.query.is_push || !self.interrupt.is_interrupted(),
            "the query was stopped before its end"
        );
        self.buffered.sort_keys();
        let rows = self
            .buffered
            .values()
            .take(self.remaining)
            .map(|row| Record { value: Some(row), ..Record::default() });
        self.rows.print(rows)?;
        for (_, warning) in self.driver.counts().warnings.messages(true) {
            tracing::warn!("{warning}");
        }
        Ok(())
    }
}
