//! Prints the new records of some topics from a background thread. `weir dev` shows its output this way.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use parking_lot::Mutex;

use weir_engine::node::{BackgroundThread, Steppable};
use weir_log::{Consumer, ConsumerEvent, Log, Signal, TopicPartition};
use weir_model::codec::{SchemaRegistry, TopicCoding};
use weir_model::format::RecordLocation;

use super::printer::RecordPrinter;

/// How often to look for a topic that does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How long to wait after the log has returned an error.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The handle of the printing thread. Dropping it stops the thread.
pub struct Tail {
    log: Arc<dyn Log>,
    topics: Arc<Mutex<FollowedTopics>>,
    _thread: BackgroundThread,
}

#[derive(Default)]
struct FollowedTopics {
    /// For each topic, its partitions' end offsets when it was first followed, which is where printing
    /// starts. The value becomes `None` once the topic is assigned to the reader.
    ends: IndexMap<String, Option<Vec<i64>>>,
    printer: RecordPrinter,
}

struct TailWorker {
    log: Arc<dyn Log>,
    topics: Arc<Mutex<FollowedTopics>>,
    signal: Arc<Signal>,
    reader: Box<dyn Consumer>,
}

impl Tail {
    pub fn start(log: Arc<dyn Log>) -> Result<Self> {
        let topics = Arc::<Mutex<_>>::default();
        let signal = Arc::<Signal>::default();
        let reader = log.reader(signal.clone())?;
        let worker = TailWorker { log: log.clone(), topics: topics.clone(), signal, reader };
        Ok(Self { log, topics, _thread: BackgroundThread::start("weir-tail", worker)? })
    }

    /// Starts printing the records that these topics get from now on. A topic that does not exist yet is
    /// read from its start, once it exists.
    pub fn follow(
        &self,
        topics: impl Iterator<Item = TopicCoding>,
        registry: &SchemaRegistry,
    ) -> Result<()> {
        let mut followed = self.topics.lock();
        for coding in topics {
            followed.printer.add(&coding, registry)?;
            let topic = coding.topic;
            if followed.ends.contains_key(&topic) {
                continue;
            }
            let partitions = self.log.describe(&topic)?.map_or(0, |info| info.partitions);
            let end =
                |partition| Ok(self.log.offset_range(&TopicPartition::new(&topic, partition))?.end);
            let ends = Some((0..partitions).map(end).collect::<Result<_>>()?);
            followed.ends.insert(topic, ends);
        }
        Ok(())
    }
}

impl TailWorker {
    /// Assigns the followed topics that exist by now, polls once, and prints the records. Returns whether the
    /// poll gave anything.
    fn poll_and_print(&mut self) -> Result<bool> {
        let mut topics = self.topics.lock();
        for (topic, unassigned) in &mut topics.ends {
            if let Some(ends) = unassigned
                && let Some(info) = self.log.describe(topic)?
            {
                let start = |partition: u32| {
                    let end = ends.get(partition as usize).copied();
                    (TopicPartition::new(topic, partition), end.unwrap_or(0))
                };
                self.reader.assign(&Vec::from_iter((0..info.partitions).map(start)))?;
                *unassigned = None;
            }
        }
        let events = self.reader.poll()?;
        let mut text = Vec::new();
        for event in &events {
            let ConsumerEvent::Fetched(at, fetched) = event else { continue };
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                let place = RecordLocation {
                    topic: &at.topic,
                    partition: at.partition,
                    offset: Some(offset),
                };
                topics.printer.print(&mut text, place, record)?;
            }
        }
        drop(topics);
        // The program that reads stdout may have closed it, which is no reason to stop the server.
        let _ = std::io::stdout().write_all(&text);
        Ok(!events.is_empty())
    }
}

impl Steppable for TailWorker {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        match self.poll_and_print() {
            Ok(true) => Duration::ZERO,
            Ok(false) => POLL_INTERVAL,
            Err(error) => {
                tracing::warn!("cannot read the application's output: {error:#}");
                RETRY_INTERVAL
            }
        }
    }
}
