//! Prints what some topics get from now on, in the background.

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

use super::formats::Screen;

/// How often to look for a topic that does not exist yet.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Tail {
    log: Arc<dyn Log>,
    topics: Arc<Mutex<Followed>>,
    _printer: BackgroundThread,
}

#[derive(Default)]
struct Followed {
    /// Where each partition of a topic ended when it was first followed. None once it is being read.
    ends: IndexMap<String, Option<Vec<i64>>>,
    screen: Screen,
}

struct Printer {
    log: Arc<dyn Log>,
    topics: Arc<Mutex<Followed>>,
    signal: Arc<Signal>,
    reader: Box<dyn Consumer>,
}

impl Tail {
    pub fn start(log: Arc<dyn Log>) -> Result<Self> {
        let (topics, signal) = (Arc::<Mutex<_>>::default(), Arc::<Signal>::default());
        let reader = log.reader(signal.clone())?;
        let printer = Printer { log: log.clone(), topics: topics.clone(), signal, reader };
        Ok(Self { log, topics, _printer: BackgroundThread::start("weir-tail", printer)? })
    }

    /// A topic that does not exist yet is read from its start, once it does.
    pub fn follow(
        &self,
        topics: impl Iterator<Item = TopicCoding>,
        registry: &SchemaRegistry,
    ) -> Result<()> {
        let mut followed = self.topics.lock();
        for coding in topics {
            followed.screen.add(&coding, registry)?;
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

impl Printer {
    /// Returns whether there was anything to print.
    fn print(&mut self) -> Result<bool> {
        let mut topics = self.topics.lock();
        for (topic, unread) in &mut topics.ends {
            if let Some(ends) = unread
                && let Some(info) = self.log.describe(topic)?
            {
                let start = |partition: u32| {
                    let end = ends.get(partition as usize).copied();
                    (TopicPartition::new(topic, partition), end.unwrap_or(0))
                };
                self.reader.assign(&Vec::from_iter((0..info.partitions).map(start)))?;
                *unread = None;
            }
        }
        let (events, mut text) = (self.reader.poll()?, Vec::new());
        for event in &events {
            let ConsumerEvent::Fetched(at, fetched) = event else { continue };
            for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
                let place = RecordLocation {
                    topic: &at.topic,
                    partition: at.partition,
                    offset: Some(offset),
                };
                topics.screen.print(&mut text, place, record)?;
            }
        }
        drop(topics);
        // Whoever was reading may have seen enough, which is no reason to stop the server.
        let _ = std::io::stdout().write_all(&text);
        Ok(!events.is_empty())
    }
}

impl Steppable for Printer {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, _: &dyn Fn() -> bool) -> Duration {
        match self.print() {
            Ok(true) => Duration::ZERO,
            Ok(false) => LOOK_EVERY,
            Err(error) => {
                tracing::warn!("cannot read the application's output: {error:#}");
                Duration::from_secs(5)
            }
        }
    }
}
