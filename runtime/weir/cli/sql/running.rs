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

use super::backlog::Backlog;
use super::rows::Rows;
use crate::api::hosted::RemoteTopics;
use crate::api::{Client, QueryText};
use crate::cli::query::patient_page;
use crate::cli::signals::Interruptible;

const ASK_EVERY: Duration = Duration::from_millis(200);
const PAGE_ROWS: usize = 1000;
const MAX_HELD_BYTES: usize = 256 << 20;

/// Of each partition: how many records were written before the last run of them, and that one's offsets.
type Offsets = Arc<Mutex<HashMap<TopicPartition, (usize, Vec<i64>)>>>;

struct Running<'a> {
    query: &'a PreparedQuery,
    run: TestDriver,
    rows: Rows,
    left: usize,
    /// The latest row of each key and window, if only those are wanted.
    held: IndexMap<(Vec<u8>, Option<Window>), Vec<u8>>,
    held_bytes: usize,
    interrupt: &'a Interruptible<'a>,
}

pub fn run(
    query: &PreparedQuery,
    application: &Application,
    client: &Client,
    interrupt: &Interruptible,
    is_json: bool,
) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
    let (bench, topics, offsets) = (
        TestEnvironment::open(&DataDir::open(scratch.path())?)?,
        RemoteTopics::new(client.clone()),
        Offsets::default(),
    );
    let (mut backlog, mut sources) =
        (Backlog::new(&topics), Vec::from_iter(application.plan.read_topics()));
    sources.sort_by_key(|(_, source)| !source.is_table);
    for (input, source) in sources.iter().filter(|_| query.lookup.is_none()) {
        let info = topics
            .describe(&input.topic)?
            .with_context(|| format!("there is no topic `{}`", input.topic))?;
        bench.create_topic(&input.topic, info.partitions)?;
        // A table that is only looked in is needed whole.
        let skips = query.starts_at_end && !(source.is_table && sources.len() > 1);
        for at in (0..info.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
        {
            let range = topics.offset_range(&at)?;
            backlog.add(
                at,
                if skips { range.end } else { range.start }..if query.is_push {
                    i64::MAX
                } else {
                    range.end
                },
            );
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
    let mut running = Running {
        query,
        run: with_default(NoSubscriber::new(), start)?,
        rows: Rows::new(query.columns.clone(), is_json),
        left: query.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX)),
        held: IndexMap::new(),
        held_bytes: 0,
        interrupt,
    };
    match (&query.lookup, &sources[..]) {
        (Some(lookup), [(input, _)]) => running.read_store(client, lookup, &input.topic)?,
        _ => running.read_topics(backlog, &offsets)?,
    }
    running.finish()
}

/// Gives a record's offset on the server.
fn locate(offsets: Offsets) -> RecordLocator {
    Arc::new(move |at, own| {
        let all = offsets.lock();
        let (before, last) = all.get(at)?;
        Some(format!("{at} offset {}", last.get(usize::try_from(own).ok()?.checked_sub(*before)?)?))
    })
}

impl Running<'_> {
    fn goes_on(&self) -> bool {
        self.left > 0 && !self.interrupt.has_come()
    }

    fn read_topics(&mut self, mut backlog: Backlog, offsets: &Offsets) -> Result<()> {
        while self.goes_on() && !backlog.has_ended() {
            let runs = backlog.next()?;
            let is_idle = runs.is_empty();
            let outputs = runs.into_iter().map(|(output, new)| {
                let mut all = offsets.lock();
                let (before, last) = all.entry(output.to.clone()).or_default();
                *before += std::mem::replace(last, new).len();
                output
            });
            self.feed(outputs.collect())?;
            if is_idle && self.query.is_push {
                self.rows.print(std::iter::empty())?;
                std::thread::sleep(ASK_EVERY);
            }
        }
        Ok(())
    }

    fn read_store(&mut self, client: &Client, lookup: &StoreLookup, topic: &str) -> Result<()> {
        let key = lookup.key.as_ref().map(|key| BASE64_STANDARD.encode(key));
        let mut asked =
            QueryText { key, limit: Some(PAGE_ROWS), base64: Some(true), ..QueryText::default() };
        while self.goes_on() {
            let page = patient_page(client, &lookup.app, &lookup.store, &asked)?;
            let (mut records, mut headers) = (Batch::default(), HeadersBuf::default());
            asked.page.clone_from(&page.next);
            for row in page.parse()?.0 {
                headers.clear();
                row.window
                    .inspect(|&(start, end)| Window { start, end }.add_to_headers(&mut headers));
                let (key, value) = (Some(&row.key[..]), Some(&row.value[..]));
                records.push(Record {
                    key,
                    value,
                    headers: headers.headers(),
                    timestamp: row.timestamp.unwrap_or(0),
                });
            }
            self.feed(vec![Output { to: TopicPartition::new(topic, 0), records }])?;
            if asked.page.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn feed(&mut self, outputs: Vec<Output>) -> Result<()> {
        let mut written = Vec::new();
        self.run.now = time::now();
        self.run.write_all(outputs)?;
        let settled =
            self.run.run_until_idle(&mut written).and_then(|()| self.run.purge_processed_input());
        let records = written.iter().flat_map(|output| output.records.iter());
        if self.query.updates && !self.query.is_push {
            records.into_iter().try_for_each(|record| self.hold(record))?;
        } else {
            let shown = Vec::from_iter(
                records.filter(|it| it.value.is_some() || self.query.updates).take(self.left),
            );
            self.left -= shown.len();
            if !shown.is_empty() {
                self.rows.print(shown.into_iter())?;
            }
        }
        settled
    }

    fn hold(&mut self, record: Record<'_>) -> Result<()> {
        let id = (record.key.unwrap_or_default().to_vec(), Window::from_headers(record.headers));
        let overhead = id.0.len() + 100;
        let old = match record.value {
            Some(value) => self.held.insert(id, value.to_vec()),
            None => self.held.swap_remove(&id),
        };
        self.held_bytes += record.value.map_or(0, |it| it.len() + overhead);
        self.held_bytes -= old.map_or(0, |it| it.len() + overhead);
        ensure!(
            self.held_bytes <= MAX_HELD_BYTES,
            "the result is over the limit of 256 MiB; filter it, or deploy it as a table"
        );
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        ensure!(
            self.query.is_push || !self.interrupt.has_come(),
            "the query was stopped before its end"
        );
        self.held.sort_keys();
        let rows = self
            .held
            .values()
            .take(self.left)
            .map(|row| Record { value: Some(row), ..Record::default() });
        self.rows.print(rows)?;
        self.run
            .counts()
            .warnings
            .messages(true)
            .for_each(|(_, warning)| tracing::warn!("{warning}"));
        Ok(())
    }
}
