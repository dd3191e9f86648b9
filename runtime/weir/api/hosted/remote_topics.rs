//! Reads and writes topics through a server's API, for commands that would otherwise open the log themselves.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;

use weir_log::{
    Commit, CommitError, Consumer, ConsumerEvent, Fetched, GroupMetadata, Output, Producer, Signal,
    TopicInfo, TopicPartition, TopicPurpose, Topics,
};

use super::topics::{
    Created, MAX_RECORDS, NewTopic, ReadQuery, RecordPage, RecordText, TopicReport, TopicSummary,
};
use crate::api::Client;

/// How often a reader that has caught up asks again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct RemoteTopics {
    client: Client,
    /// The start and end offsets of each topic's partitions, as they were when the topic was last described.
    offsets: Mutex<HashMap<String, Vec<[i64; 2]>>>,
}

struct RemoteConsumer {
    client: Client,
    signal: Arc<Signal>,
    positions: BTreeMap<TopicPartition, ReadPosition>,
}

struct ReadPosition {
    next_offset: i64,
    /// Whether the partition had no more records when it was last read.
    is_caught_up: bool,
}

struct RemoteProducer(Client);

impl RemoteTopics {
    pub fn new(client: Client) -> Self {
        Self { client, offsets: Mutex::default() }
    }

    /// Fetches some records from an offset on. Also returns the offset to ask for next.
    pub fn page(&self, at: &TopicPartition, offset: i64) -> Result<(Fetched, i64)> {
        page(&self.client, at, offset)
    }
}

fn page(client: &Client, at: &TopicPartition, offset: i64) -> Result<(Fetched, i64)> {
    let query = ReadQuery { partition: at.partition, offset };
    let page: RecordPage = client.get(&["topics", &at.topic, "records"], query)?;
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
            Err(error) if error.status == StatusCode::NOT_FOUND => return Ok(None),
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

    fn create(&self, topic: &str, partitions: u32, purpose: TopicPurpose) -> Result<bool> {
        let asked =
            NewTopic { partitions: Some(partitions), compact: purpose == TopicPurpose::Table };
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
        Ok(Box::new(RemoteConsumer {
            client: self.client.clone(),
            signal,
            positions: BTreeMap::new(),
        }))
    }

    fn writer(&self, _max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(RemoteProducer(self.client.with_long_timeout())))
    }
}

impl Consumer for RemoteConsumer {
    /// Unlike the log's own consumers, this one blocks: on the server, and for a while once it has caught up.
    fn poll(&mut self) -> Result<Vec<ConsumerEvent>> {
        for (at, position) in self.positions.iter_mut().filter(|(_, it)| !it.is_caught_up) {
            let (fetched, next_offset) = page(&self.client, at, position.next_offset)?;
            position.is_caught_up = fetched.caught_up_at.is_some();
            if next_offset != position.next_offset {
                position.next_offset = next_offset;
                return Ok(vec![ConsumerEvent::Fetched(at.clone(), fetched)]);
            }
        }
        std::thread::sleep(POLL_INTERVAL);
        for position in self.positions.values_mut() {
            position.is_caught_up = false;
        }
        self.signal.raise();
        Ok(Vec::new())
    }

    fn assign(&mut self, partitions: &[(TopicPartition, i64)]) -> Result<()> {
        for (at, offset) in partitions {
            self.positions
                .insert(at.clone(), ReadPosition { next_offset: *offset, is_caught_up: false });
        }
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

    fn group_metadata(&self) -> Option<GroupMetadata> {
        None
    }
}

impl Producer for RemoteProducer {
    fn commit(&mut self, commit: &mut Commit) -> Result<Vec<Option<i64>>, CommitError> {
        for outputs in commit.outputs.chunk_by(|a, b| a.to.topic == b.to.topic) {
            let texts = outputs.iter().flat_map(|Output { to, records }| {
                records.iter().map(|record| RecordText {
                    partition: Some(to.partition),
                    ..RecordText::new(record)
                })
            });
            for texts in Vec::from_iter(texts).chunks(MAX_RECORDS) {
                let sent = self.0.send::<()>(
                    Method::POST,
                    &["topics", &outputs[0].to.topic, "records"],
                    &texts,
                );
                sent.map_err(|error| CommitError::Refused(error.into()))?;
            }
        }
        Ok(Vec::new())
    }
}
