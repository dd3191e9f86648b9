//! A server's topics, for commands that would otherwise open the log themselves.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;

use weir_log::{
    Commit, CommitError, Consumer, Event, Fence, Fetched, Output, Producer, Purpose, Signal,
    TopicInfo, TopicPartition, Topics,
};

use super::topics::{
    Created, MAX_RECORDS, NewTopic, Place, RecordPage, RecordText, TopicReport, TopicSummary,
};
use crate::api::Client;

/// How often a reader that has caught up asks again.
const ASK_EVERY: Duration = Duration::from_millis(200);

pub struct RemoteTopics {
    client: Client,
    /// Each topic's offsets, as they were when it was last described.
    offsets: Mutex<HashMap<String, Vec<[i64; 2]>>>,
}

struct Reader {
    client: Client,
    signal: Arc<Signal>,
    /// The next offset of each, and whether it was caught up there.
    positions: BTreeMap<TopicPartition, (i64, bool)>,
}

struct Writer(Client);

impl RemoteTopics {
    pub fn new(client: Client) -> Self {
        Self { client, offsets: Mutex::default() }
    }

    /// Some records from an offset on, and the offset to ask for next.
    pub fn page(&self, at: &TopicPartition, offset: i64) -> Result<(Fetched, i64)> {
        page(&self.client, at, offset)
    }
}

fn page(client: &Client, at: &TopicPartition, offset: i64) -> Result<(Fetched, i64)> {
    let place = Place { partition: at.partition, offset };
    let page: RecordPage = client.get(&["topics", &at.topic, "records"], place)?;
    let mut fetched =
        Fetched { caught_up_at: page.caught_up.then_some(page.next), ..Fetched::default() };
    for text in &page.records {
        text.decode(|record| {
            fetched.records.push(record);
            Ok(())
        })?;
        fetched.offsets.push(text.offset.context("the server gave a record no offset")?);
    }
    Ok((fetched, page.next))
}

impl Topics for RemoteTopics {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        let topics: Vec<TopicSummary> = self.client.get(&["topics"], ())?;
        Ok(topics.into_iter().map(|topic| (topic.name, topic.partitions)).collect())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        let report: TopicReport = match self.client.get(&["topics", topic], ()) {
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => return Ok(None),
            answer => answer?,
        };
        let TopicReport {
            id,
            compacted,
            max_message_bytes,
            max_future_millis: max_future,
            retention_millis: retention,
            offsets,
        } = report;
        let partitions = offsets.len().try_into()?;
        self.offsets.lock().insert(topic.to_owned(), offsets);
        Ok(Some(TopicInfo {
            compacted,
            max_message_bytes,
            max_future,
            retention,
            ..TopicInfo::unlimited(id, partitions)
        }))
    }

    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool> {
        let asked = NewTopic { partitions: Some(partitions), compact: purpose == Purpose::Table };
        Ok(self.client.send::<Created>(Method::PUT, &["topics", topic], &asked)?.created)
    }

    fn offset_range(&self, at: &TopicPartition) -> Result<Range<i64>> {
        let known = self
            .offsets
            .lock()
            .get(&*at.topic)
            .and_then(|all| all.get(at.partition as usize).copied());
        known.map(|[start, end]| start..end).with_context(|| format!("there is no {at}"))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(Reader { client: self.client.clone(), signal, positions: BTreeMap::new() }))
    }

    fn writer(&self, _max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(Writer(self.client.patient())))
    }
}

impl Consumer for Reader {
    /// Unlike others, it waits for the server.
    fn poll(&mut self) -> Result<Vec<Event>> {
        for (at, (next, is_caught_up)) in self.positions.iter_mut().filter(|(_, it)| !it.1) {
            let (fetched, after) = page(&self.client, at, *next)?;
            *is_caught_up = fetched.caught_up_at.is_some();
            if std::mem::replace(next, after) != after {
                return Ok(vec![Event::Fetched(at.clone(), fetched)]);
            }
        }
        std::thread::sleep(ASK_EVERY);
        self.positions.values_mut().for_each(|(_, is_caught_up)| *is_caught_up = false);
        self.signal.raise();
        Ok(Vec::new())
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        self.positions.extend(partitions.iter().map(|(at, offset)| (at.clone(), (*offset, false))));
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.positions.retain(|at, _| !partitions.contains(at));
        Ok(())
    }

    fn set_paused(&mut self, _: &TopicPartition, _: bool) -> Result<()> {
        anyhow::bail!("a server's topics cannot be paused")
    }

    fn pause_cost(&self) -> Duration {
        Duration::ZERO
    }

    fn fence(&self) -> Option<Fence> {
        None
    }
}

impl Producer for Writer {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        for runs in commit.outputs.chunk_by(|a, b| a.to.topic == b.to.topic) {
            let texts = runs.iter().flat_map(|Output { to, records }| {
                records.iter().map(|record| RecordText {
                    partition: Some(to.partition),
                    ..RecordText::new(record)
                })
            });
            for texts in Vec::from_iter(texts).chunks(MAX_RECORDS) {
                let sent = self.0.send::<()>(
                    Method::POST,
                    &["topics", &runs[0].to.topic, "records"],
                    &texts,
                );
                sent.map_err(|refusal| CommitError::Refused(refusal.into()))?;
            }
        }
        Ok(Vec::new())
    }
}
