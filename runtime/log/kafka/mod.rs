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
use parking_lot::Mutex;
use rdkafka::Offset;

use rdkafka::consumer::Consumer as _;

use self::admin::{Admin, GLANCE, ResourceKind, TIMEOUT};
use self::consumer::KafkaConsumer;
use self::offsets::Offsets;
use crate::*;

pub use settings::KafkaSettings;

/// For the first try at a question to a leader. A slow link gets longer on each later try.
const FIRST_TIMEOUT: Duration = Duration::from_millis(1500);

/// How long it may take every broker to hear of a topic.
const NEW_FOR: Duration = Duration::from_secs(10);

pub struct KafkaLog {
    settings: KafkaSettings,
    admin: Admin,
    offsets: Offsets,
    /// When each topic that is new was created.
    created: Mutex<HashMap<String, Instant>>,
}

impl KafkaLog {
    /// Returns once a broker has answered.
    pub fn connect(settings: KafkaSettings) -> Result<WithOffsetsTopic<Self>> {
        let admin = Admin::connect(&settings)?;
        Ok(WithOffsetsTopic::new(Self {
            admin,
            offsets: Offsets::default(),
            created: Mutex::default(),
            settings,
        }))
    }

    /// Refuses a cluster on which a member's coordinators could never start, or could not fence it.
    fn check_cluster(&self, guarantee: Guarantee) -> Result<()> {
        let mut needed = vec![("__consumer_offsets", "offsets.topic.replication.factor")];
        if guarantee == Guarantee::ExactlyOnce {
            ensure!(
                !self.admin.lacks_fencing,
                "these brokers are older than Kafka 2.5, and cannot fence a node that has lost its tasks, \
                 as exactly-once needs; upgrade them, or set `guarantee = \"at-least-once\"`"
            );
            needed.push(("__transaction_state", "transaction.state.log.replication.factor"));
        }
        // Without the right to see these topics, there is nothing to go by.
        needed.retain(|(topic, _)| matches!(self.admin.identify(topic, GLANCE), Ok(None)));
        let Some((topic, _)) = needed.first() else { return Ok(()) };
        let metadata =
            self.admin.client().fetch_metadata(Some(topic), TIMEOUT).map_err(admin::failed)?;
        let brokers = metadata.brokers();
        let Some(first) = brokers.first() else { return Ok(()) };
        let settings = self
            .admin
            .settings(ResourceKind::RD_KAFKA_RESOURCE_BROKER, &first.id().to_string())?
            .unwrap_or_default();
        let too_high = Vec::from_iter(needed.iter().filter_map(|(topic, setting)| {
            let replicas: usize = settings.get(*setting)?.value.parse().ok()?;
            (replicas > brokers.len()).then(|| format!("{topic}, since {setting} is {replicas}"))
        }));
        ensure!(
            too_high.is_empty(),
            "with {} broker(s), Kafka cannot create its topic {}; start more brokers, or lower that in \
             the brokers' settings, and transaction.state.log.min.isr with it",
            brokers.len(),
            too_high.join(", or ")
        );
        Ok(())
    }

    /// Asks partitions' leaders a question. A partition that is new, or whose leader has just moved
    /// or died, fails it for a moment, so its topic is looked up again and the question repeated.
    fn ask_leaders<T>(
        &self,
        topics: &BTreeSet<&str>,
        patience: Duration,
        ask: impl Fn(Duration) -> Result<T>,
    ) -> Result<T> {
        let (began, mut timeout) = (Instant::now(), FIRST_TIMEOUT);
        loop {
            let asked_at = Instant::now();
            match ask(timeout) {
                Err(_) if began.elapsed() < patience => {}
                outcome => return outcome,
            }
            if asked_at.elapsed() >= timeout {
                timeout *= 2;
            }
            std::thread::sleep(Duration::from_millis(50));
            self.admin.refresh_leaders(topics, patience.saturating_sub(began.elapsed()));
        }
    }

    /// Each broker hears of a new topic in its own time, so one that knows none is not believed at first.
    fn look_up<T>(&self, topic: &str, ask: impl Fn() -> Result<Option<T>>) -> Result<Option<T>> {
        loop {
            let found = ask()?;
            self.created.lock().retain(|_, at| at.elapsed() < NEW_FOR);
            if found.is_some() || !self.created.lock().contains_key(topic) {
                return Ok(found);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The controller answers before the brokers have heard.
    fn wait_to_show(&self, topic: &str, is_as_asked: impl Fn(&TopicInfo) -> bool) -> Result<()> {
        let began = Instant::now();
        while !self.admin.describe(topic)?.is_some_and(|info| is_as_asked(&info)) {
            ensure!(
                began.elapsed() < TIMEOUT,
                "topic `{topic}` was created or changed, but the brokers do not show that"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// The topic whose partitions the group deals out. No source would do: nodes that chose different
    /// ones, as when one of them grows, would each be given the same tasks.
    fn provide_anchor(&self, member: &Member) -> Result<String> {
        let anchor = anchor_topic(&member.group);
        let found = self.admin.identify(&anchor, TIMEOUT)?.map(|(_, width)| width);
        let is_new = found.is_none() && self.create(&anchor, member.partitions, Purpose::Anchor)?;
        if !is_new && found < Some(member.partitions) {
            self.admin.grow(&anchor, member.partitions)?;
            self.wait_to_show(&anchor, |info| info.partitions >= member.partitions)?;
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
        Ok(self.look_up(topic, || self.admin.describe(topic))?.map(|info| TopicInfo {
            max_message_bytes: info.max_message_bytes.min(allowed.unwrap_or(usize::MAX)),
            ..info
        }))
    }

    fn create(&self, topic: &str, partitions: u32, purpose: Purpose) -> Result<bool> {
        check_topic_name(topic)?;
        let shape = (partitions, self.settings.replication_factor);
        let created =
            self.admin.create(topic, shape, &self.settings.topic_settings(topic, purpose))?;
        self.wait_to_show(topic, |_| true)?;
        self.created.lock().insert(topic.to_owned(), Instant::now());
        Ok(created)
    }

    fn keep_forever(&self, topic: &str) -> Result<()> {
        let settings =
            self.admin.settings(ResourceKind::RD_KAFKA_RESOURCE_TOPIC, topic)?.unwrap_or_default();
        ensure!(
            settings.values().all(|it| !it.is_topics_own),
            "topic `{topic}` has settings of its own"
        );
        self.admin.configure(topic, ("retention.ms", "-1"))?;
        self.wait_to_show(topic, |info| info.retention.is_none())
    }

    fn offset_range(&self, at: &TopicPartition) -> Result<Range<i64>> {
        let marks = self.ask_leaders(&[&*at.topic].into(), TIMEOUT, |timeout| {
            self.admin
                .client()
                .fetch_watermarks(&at.topic, at.partition as i32, timeout)
                .map_err(admin::failed)
        });
        marks.map(|(low, high)| low..high).with_context(|| format!("cannot find the end of {at}"))
    }

    fn reader(&self, signal: Arc<Signal>) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(KafkaConsumer::new(&self.settings.reader(), signal)?))
    }

    fn writer(&self, max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        let config = self.settings.producer(None, max_message_bytes);
        producer::open(config, &self.settings, Guarantee::AtLeastOnce, None)
    }
}

impl Log for KafkaLog {
    fn offset_at(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        let found = self.ask_leaders(&[&*partition.topic].into(), TIMEOUT, |timeout| {
            self.admin.search([(partition, Offset::Offset(time))], timeout)
        });
        Ok(found.with_context(|| format!("cannot search {partition} by time"))?.remove(partition))
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.created.lock().remove(topic);
        self.admin.delete(topic)
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.admin.delete_group(group)
    }

    fn members(&self, group: &str) -> Result<usize> {
        Ok(self.offsets.members(&self.settings, group)?.len())
    }

    /// Only a static member shows its node's id to the group, so any other might be that node.
    fn fence_if_gone(&self, member: &Member) -> Result<()> {
        if member.guarantee != Guarantee::ExactlyOnce || self.settings.has("group.instance.id") {
            return Ok(());
        }
        let members = self.offsets.members(&self.settings, &member.group)?;
        if members.iter().all(|id| id.as_ref().is_some_and(|id| *id != member.node)) {
            producer::fence(&self.settings.producer(Some(member), member.max_message_bytes))?;
            tracing::info!("fenced node {}, which has left group {}", member.node, member.group);
        }
        Ok(())
    }

    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        self.look_up(topic, || self.admin.identify(topic, GLANCE))
    }

    fn ends(&self, partitions: BTreeSet<TopicPartition>) -> Result<HashMap<TopicPartition, i64>> {
        let topics = partitions.iter().map(|at| &*at.topic).collect();
        self.ask_leaders(&topics, GLANCE, |timeout| {
            self.admin.search(partitions.iter().map(|at| (at, Offset::End)), timeout)
        })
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
        self.admin.purge(before).inspect_err(|_| {
            self.admin.refresh_leaders(&before.iter().map(|(at, _)| &*at.topic).collect(), GLANCE);
        })
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        self.check_cluster(member.guarantee)?;
        let consumer = KafkaConsumer::new(&self.settings.member(member), signal)?;
        consumer.client.subscribe(&[&self.provide_anchor(member)?])?;
        let config = self.settings.producer(Some(member), member.max_message_bytes);
        let producer = producer::open(
            config,
            &self.settings,
            member.guarantee,
            Some(consumer.client.clone()),
        )?;
        Ok((Box::new(consumer), producer))
    }
}
