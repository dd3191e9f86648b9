//! A `read_committed` consumer that follows one topic from its start.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::broker::{TIMEOUT, client};
use super::{Message, Topic};

pub struct Reader {
    consumer: BaseConsumer,
    /// Its requests do not queue behind fetches.
    asker: BaseConsumer,
    topic: Topic,
    /// The first offset of each partition.
    starts: Vec<i64>,
}

impl Reader {
    pub fn new(topic: &Topic) -> Self {
        let consumer: BaseConsumer = client(&[
            ("group.id", "reader"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        let starts = Vec::from_iter(topic.ranges().iter().map(|range| range.start));
        consumer.assign(&topic.list(&starts)).unwrap();
        let asker = client(&[("isolation.level", "read_committed")]);
        Self { consumer, asker, topic: topic.clone(), starts }
    }

    /// Where each partition's first open transaction begins, or else its end.
    fn stable_ends(&self) -> Vec<i64> {
        let end = |partition| self.asker.fetch_watermarks(&self.topic.name, partition, TIMEOUT);
        (0..self.starts.len() as i32).map(|partition| end(partition).unwrap().1).collect()
    }

    /// Whether no transaction that began before these offsets is open.
    pub fn is_stable_to(&self, ends: &[i64]) -> bool {
        self.stable_ends().iter().zip(ends).all(|(stable, end)| stable >= end)
    }

    /// What has become visible since the last call.
    pub fn read(&self) -> Vec<Message> {
        let (ends, began, mut messages) = (self.stable_ends(), Instant::now(), Vec::new());
        while !self.has_reached(&self.consumer.position().unwrap(), &ends) {
            assert!(began.elapsed() < TIMEOUT, "cannot read {} to {ends:?}", self.topic.name);
            messages.extend(self.arrivals());
        }
        messages
    }

    /// What has been fetched, up to the first pause.
    pub fn arrivals(&self) -> impl Iterator<Item = Message> {
        std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(5)))
            .map(|message| Message::read(&message.unwrap()))
    }

    fn has_reached(&self, positions: &TopicPartitionList, ends: &[i64]) -> bool {
        positions.elements().iter().all(|position| {
            let partition = position.partition() as usize;
            match position.offset() {
                Offset::Offset(offset) => offset >= ends[partition],
                _ => self.starts[partition] >= ends[partition],
            }
        })
    }
}
