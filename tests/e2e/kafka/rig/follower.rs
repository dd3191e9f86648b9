//! A `read_committed` consumer that tells how recent an application's output is, whichever brokers
//! come and go.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::Topic;
use super::broker::client;

pub struct Follower {
    consumer: BaseConsumer,
    /// The largest timestamp so far of each topic and partition.
    latest: HashMap<(String, i32), i64>,
    /// When the last record came.
    pub heard_at: Instant,
}

impl Follower {
    /// Waits for the topics to exist.
    pub fn new(topics: &[Topic]) -> Self {
        let consumer: BaseConsumer = client(&[
            ("group.id", "follower"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "200"),
            ("topic.metadata.refresh.interval.ms", "1000"),
            ("reconnect.backoff.max.ms", "1000"),
        ]);
        let (mut partitions, mut latest) = (TopicPartitionList::new(), HashMap::new());
        for topic in topics {
            for partition in 0..topic.ranges().len() as i32 {
                partitions.add_partition_offset(&topic.name, partition, Offset::Beginning).unwrap();
                latest.insert((topic.name.clone(), partition), 0);
            }
        }
        consumer.assign(&partitions).unwrap();
        Self { consumer, latest, heard_at: Instant::now() }
    }

    /// The partitions that have no committed record yet with a timestamp after `time`.
    pub fn behind(&mut self, time: i64) -> Vec<(String, i32)> {
        // The errors say that a broker is away, and the consumer gets over that by itself.
        for message in std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)).flatten() {
            let latest = self.latest.entry((message.topic().into(), message.partition()));
            self.heard_at = Instant::now();
            let timestamp = message.timestamp().to_millis().unwrap_or(0);
            latest.and_modify(|latest| *latest = timestamp.max(*latest));
        }
        let behind = self.latest.iter().filter(|&(_, &latest)| latest <= time);
        behind.map(|(partition, _)| partition.clone()).collect()
    }
}
