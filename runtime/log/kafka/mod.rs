//! Kafka as a [`Log`]. This is the only folder that names rdkafka.
//!
//! | File | What it does |
//! |---|---|
//! | `settings.rs` | Configures each kind of client |
//! | `admin.rs`, `groups.rs` | Send requests about topics, and about consumer groups |
//! | `consumer.rs` | Reads records, and takes part in a group |
//! | `producer.rs`, `sender.rs` | Order the parts of a commit, and send its records |
//! | `closer.rs` | Bounds the wait for a client to be destroyed |
//! | `errors.rs` | Tells an outage from other errors |
//! | `raw/` | Wraps librdkafka's C API, where the `rdkafka` crate is not enough |

mod admin;
mod closer;
mod consumer;
mod errors;
mod groups;
mod producer;
mod raw;
mod sender;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use weir_model::record::time::Millis;

use self::admin::{Admin, REQUEST_TIMEOUT, ResourceKind, SHORT_TIMEOUT};
use self::consumer::KafkaConsumer;
use self::groups::GroupReader;
use crate::{
    CommittedOffset, Consumer, Guarantee, Log, Member, Producer, Signal, TopicInfo, TopicPartition,
    TopicPurpose, Topics, Unavailable, WithOffsetsTopic, anchor_topic, check_topic_name,
};

pub use self::settings::KafkaSettings;

/// The timeouts of a request to partitions' leaders. The timeout doubles whenever an attempt uses all of it,
/// so that a slow link gets long enough.
const LEADER_TIMEOUTS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1500))
    .with_factor(2.0)
    .without_max_delay()
    .without_max_times();

// The pauses before asking the brokers again.
const LEADER_RETRY_PAUSE: Duration = Duration::from_millis(50);
const LOOKUP_RETRY_PAUSE: Duration = Duration::from_millis(20);
const METADATA_RETRY_PAUSE: Duration = Duration::from_millis(10);

/// How long it may take every broker to hear of a new topic.
const TOPIC_PROPAGATION_TIME: Duration = Duration::from_secs(10);

/// A Kafka cluster. Each consumer and producer that it opens has a client of its own.
pub struct KafkaLog {
    settings: KafkaSettings,
    admin: Admin,
    groups: GroupReader,
    /// When this node created each topic that some brokers may not have heard of yet.
    created: Mutex<HashMap<String, Instant>>,
}

impl KafkaLog {
    /// Returns once a broker has answered.
    pub fn connect(settings: KafkaSettings) -> Result<WithOffsetsTopic<Self>> {
        let admin = Admin::connect(&settings)?;
        Ok(WithOffsetsTopic::new(Self {
            admin,
            groups: GroupReader::default(),
            created: Mutex::default(),
            settings,
        }))
    }

    /// Fails if the cluster could never start a member's coordinators, or could not fence the member.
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
        // Only topics that are known not to exist are checked. Weir may lack the right to see them.
        needed.retain(|(topic, _)| matches!(self.admin.identify(topic, SHORT_TIMEOUT), Ok(None)));
        let Some((topic, _)) = needed.first() else { return Ok(()) };
        let metadata = self
            .admin
            .client()
            .fetch_metadata(Some(topic), REQUEST_TIMEOUT)
            .map_err(errors::from_kafka_error)?;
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

    /// Sends a request to partitions' leaders, and retries it until `time_limit` has passed. A partition that
    /// is new, or whose leader has just moved or died, fails requests for a moment. So the topics' metadata
    /// is refreshed before each retry. `ask` is given the timeout of one attempt.
    fn ask_leaders<T>(
        &self,
        topics: &BTreeSet<&str>,
        time_limit: Duration,
        ask: impl Fn(Duration) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let mut timeouts = LEADER_TIMEOUTS.build();
        let mut next_timeout = || timeouts.next().context("the timeouts of a request ran out");
        let mut timeout = next_timeout()?;
        loop {
            let asked_at = Instant::now();
            match ask(timeout) {
                Err(_) if began.elapsed() < time_limit => {}
                outcome => return outcome,
            }
            if asked_at.elapsed() >= timeout {
                timeout = next_timeout()?;
            }
            std::thread::sleep(LEADER_RETRY_PAUSE);
            self.admin.refresh_leaders(topics, time_limit.saturating_sub(began.elapsed()));
        }
    }

    /// Looks a topic up. Each broker hears of a new topic in its own time, so a lookup that does not find a
    /// newly created topic is retried.
    fn look_up<T>(&self, topic: &str, ask: impl Fn() -> Result<Option<T>>) -> Result<Option<T>> {
        loop {
            let found = ask()?;
            self.created.lock().retain(|_, at| at.elapsed() < TOPIC_PROPAGATION_TIME);
            if found.is_some() || !self.created.lock().contains_key(topic) {
                return Ok(found);
            }
            std::thread::sleep(LOOKUP_RETRY_PAUSE);
        }
    }

    /// Waits until the brokers show a change to a topic. The controller answers before the brokers have
    /// heard.
    fn wait_for_metadata(
        &self,
        topic: &str,
        is_up_to_date: impl Fn(&TopicInfo) -> bool,
    ) -> Result<()> {
        let began = Instant::now();
        while !self.admin.describe(topic)?.is_some_and(|info| is_up_to_date(&info)) {
            ensure!(
                began.elapsed() < REQUEST_TIMEOUT,
                "topic `{topic}` was created or changed, but the brokers do not show that"
            );
            std::thread::sleep(METADATA_RETRY_PAUSE);
        }
        Ok(())
    }

    /// Creates or widens the topic whose partitions the group assigns, and returns its name. A source topic
    /// would not do: nodes that chose different sources, as when one source grows, would each be given the
    /// same tasks.
    fn ensure_anchor_topic(&self, member: &Member) -> Result<String> {
        let anchor = anchor_topic(&member.group);
        let found =
            self.admin.identify(&anchor, REQUEST_TIMEOUT)?.map(|(_, partitions)| partitions);
        let is_new =
            found.is_none() && self.create(&anchor, member.partitions, TopicPurpose::Anchor)?;
        if !is_new && found < Some(member.partitions) {
            self.admin.add_partitions(&anchor, member.partitions)?;
            self.wait_for_metadata(&anchor, |info| info.partitions >= member.partitions)?;
        }
        Ok(anchor)
    }
}

impl Topics for KafkaLog {
    fn topics(&self) -> Result<Vec<(String, u32)>> {
        let metadata = self
            .admin
            .client()
            .fetch_metadata(None, REQUEST_TIMEOUT)
            .map_err(errors::from_kafka_error)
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

    fn create(&self, topic: &str, partitions: u32, purpose: TopicPurpose) -> Result<bool> {
        check_topic_name(topic)?;
        let settings = self.settings.topic_settings(topic, purpose);
        let created =
            self.admin.create(topic, partitions, self.settings.replication_factor, &settings)?;
        self.wait_for_metadata(topic, |_| true)?;
        self.created.lock().insert(topic.to_owned(), Instant::now());
        Ok(created)
    }

    fn keep_forever(&self, topic: &str) -> Result<()> {
        let settings =
            self.admin.settings(ResourceKind::RD_KAFKA_RESOURCE_TOPIC, topic)?.unwrap_or_default();
        ensure!(
            settings.values().all(|setting| !setting.is_topic_override),
            "topic `{topic}` has settings of its own"
        );
        self.admin.replace_settings(topic, "retention.ms", "-1")?;
        self.wait_for_metadata(topic, |info| info.retention.is_none())
    }

    fn offset_range(&self, at: &TopicPartition) -> Result<Range<i64>> {
        let offsets = self.ask_leaders(&[&*at.topic].into(), REQUEST_TIMEOUT, |timeout| {
            self.admin
                .client()
                .fetch_watermarks(&at.topic, at.partition as i32, timeout)
                .map_err(errors::from_kafka_error)
        });
        offsets
            .map(|(start, end)| start..end)
            .with_context(|| format!("cannot find the end of {at}"))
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
    fn offset_for_time(&self, partition: &TopicPartition, time: Millis) -> Result<Option<i64>> {
        let found = self.ask_leaders(&[&*partition.topic].into(), REQUEST_TIMEOUT, |timeout| {
            self.admin.offsets_for_times([(partition, Offset::Offset(time))], timeout)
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

    fn member_count(&self, group: &str) -> Result<usize> {
        Ok(self.groups.members(&self.settings, group)?.len())
    }

    /// Fences the node only if every member of the group is known to be another node. Only a static member
    /// shows its node's id to the group.
    fn abort_if_gone(&self, member: &Member) -> Result<()> {
        if member.guarantee != Guarantee::ExactlyOnce || self.settings.has("group.instance.id") {
            return Ok(());
        }
        let members = self.groups.members(&self.settings, &member.group)?;
        if members.iter().all(|id| id.as_ref().is_some_and(|id| *id != member.node)) {
            producer::take_over_transactional_id(
                &self.settings.producer(Some(member), member.max_message_bytes),
            )?;
            tracing::info!("fenced node {}, which has left group {}", member.node, member.group);
        }
        Ok(())
    }

    fn identify(&self, topic: &str) -> Result<Option<(String, u32)>> {
        self.look_up(topic, || self.admin.identify(topic, SHORT_TIMEOUT))
    }

    fn end_offsets(
        &self,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<HashMap<TopicPartition, i64>> {
        let topics = partitions.iter().map(|at| &*at.topic).collect();
        self.ask_leaders(&topics, SHORT_TIMEOUT, |timeout| {
            self.admin.offsets_for_times(partitions.iter().map(|at| (at, Offset::End)), timeout)
        })
    }

    fn committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Option<Vec<Option<CommittedOffset>>>> {
        self.groups.committed(&self.settings, group, partitions, true)
    }

    fn last_committed(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<CommittedOffset>>> {
        self.groups.committed(&self.settings, group, partitions, false)?.context(Unavailable)
    }

    fn purge(&self, before: &[(TopicPartition, i64)]) -> Result<()> {
        let purged = self.admin.purge(before);
        if purged.is_err() {
            // A leader may have moved, which would fail the next purge too.
            let topics = before.iter().map(|(partition, _)| &*partition.topic).collect();
            self.admin.refresh_leaders(&topics, SHORT_TIMEOUT);
        }
        purged
    }

    fn join(
        &self,
        member: &Member,
        signal: Arc<Signal>,
    ) -> Result<(Box<dyn Consumer>, Box<dyn Producer>)> {
        self.check_cluster(member.guarantee)?;
        let consumer = KafkaConsumer::new(&self.settings.member(member), signal)?;
        consumer.client.subscribe(&[&self.ensure_anchor_topic(member)?])?;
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
