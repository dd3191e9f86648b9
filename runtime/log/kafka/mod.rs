//! Kafka as a [`Log`]. This is the only folder that names rdkafka.

mod admin;
mod consumer;
mod offsets;
mod producer;
mod raw;
mod sender;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use self::admin::{Admin, GLANCE, TIMEOUT};
use self::consumer::KafkaConsumer;
use self::offsets::Offsets;

pub use self::settings::KafkaSettings;
use super::*;

pub struct KafkaLog {
    settings: KafkaSettings,
    admin: Admin,
    offsets: Offsets,
}

impl KafkaLog {
    /// Returns once a broker has answered.
    pub fn connect(settings: KafkaSettings) -> Result<Self> {
        Ok(Self { admin: Admin::connect(&settings)?, offsets: Offsets::default(), settings })
    }

    /// The controller answers before the brokers have heard.
    fn wait_to_show(&self, topic: &str, partitions: u32) -> Result<()> {
        let began = Instant::now();
        while self.admin.describe(topic)?.is_none_or(|info| info.partitions < partitions) {
            ensure!(
                began.elapsed() < TIMEOUT,
                "topic `{topic}` was created, but the brokers do not show it"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// The topic whose partitions the group deals out. No source would do: nodes that chose different
    /// ones, as when one of them grows, would each be given the same tasks.
    fn provide_anchor(&self, member: &Member) -> Result<String> {
        let anchor = format!("{}.tasks", member.group);
        let found = self.admin.identify(&anchor, TIMEOUT)?.map(|(_, width)| width);
        let is_new =
            found.is_none() && self.create(&anchor, member.partitions, Purpose::Records)?;
        if !is_new && found < Some(member.partitions) {
            self.admin.grow(&anchor, member.partitions)?;
            self.wait_to_show(&anchor, member.partitions)?;
        }
        Ok(anchor)
    }
}

impl Topics for KafkaLog {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        let metadata = self
            .admin
            .client()
            .fetch_metadata(None, TIMEOUT)
            .map_err(admin::failed)
            .context("cannot list topics")?;
        let topics = metadata
            .topics()
            .iter()
            .map(|topic| (topic.name().to_owned(), topic.partitions().len() as u32));
        let mut topics: Vec<_> = topics.collect();
        topics.sort();
        Ok(topics)
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        let allowed =
            self.settings.property("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        Ok(self.admin.describe(topic)?.map(|info| TopicInfo {
            max_message_bytes: info.max_message_bytes.min(allowed.unwrap_or(usize::MAX)),
            ..info
        }))
    }

    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool> {
        check_topic_name(topic)?;
        let created =
            self.admin.create(topic, partitions, self.settings.replication_factor, purpose)?;
        self.wait_to_show(topic, 1).map(|()| created)
    }

    fn watermarks(&self, at: &TopicPartition) -> Result<Range<i64>> {
        // A partition that is new, or whose leader has just moved, is refused for a moment.
        let began = Instant::now();
        loop {
            match self.admin.client().fetch_watermarks(&at.topic, at.partition as i32, TIMEOUT) {
                Ok((low, high)) => return Ok(low..high),
                Err(_) if began.elapsed() < TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                Err(error) => {
                    let error = admin::failed(error);
                    return Err(error.context(format!("cannot find the end of {at}")));
                }
            }
        }
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(KafkaConsumer::new(&self.settings.reader(), signal)?))
    }

    fn writer(&self, max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        let config = self.settings.producer(None, max_message_bytes);
        producer::open(config, Guarantee::AtLeastOnce, None)
    }
}

impl Log for KafkaLog {
    fn offset_at(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        let found = self.admin.search([(partition, Offset::Offset(time))], TIMEOUT);
        Ok(found.with_context(|| format!("cannot search {partition} by time"))?.remove(partition))
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.admin.delete(topic)
    }

    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        self.admin.identify(topic, GLANCE)
    }

    fn ends(&self, partitions: BTreeSet<TopicPartition>) -> Result<HashMap<TopicPartition, i64>> {
        self.admin.search(partitions.iter().map(|at| (at, Offset::End)), GLANCE)
    }

    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<Committed>>>> {
        self.offsets.read(&self.settings, group, partitions, true)
    }

    fn last_committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<Committed>>> {
        self.offsets.read(&self.settings, group, partitions, false)?.context(Unavailable)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        self.admin.purge(before)
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        let consumer = KafkaConsumer::new(&self.settings.member(member), signal)?;
        consumer.client.subscribe(&[&self.provide_anchor(member)?])?;
        let config = self.settings.producer(Some(member), member.max_message_bytes);
        let producer = producer::open(config, member.guarantee, Some(consumer.client.clone()))?;
        Ok((Box::new(consumer), producer))
    }
}
