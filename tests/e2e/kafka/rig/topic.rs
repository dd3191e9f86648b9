//! What tests do to a topic, and ask about it.

use std::ops::Range;
use std::path::Path;

use rdkafka::admin::{
    AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::broker::{TIMEOUT, admin, block_on, broker, client, unique};
use super::{Message, Reader, Writer};
use crate::support::wait_for;

/// A name, whether or not the topic exists yet.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
}

/// From the header of a record batch.
#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    pub codec: &'static str,
    /// The producer's id, if it is part of a transaction.
    pub transaction: Option<i64>,
}

impl Topic {
    /// With the brokers' default replication.
    /// Unless `settings` say otherwise it keeps records for 200 years, since tests stamp theirs near 1970.
    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let lasting = [("retention.ms", "6311520000000")];
        let has_own = settings.iter().any(|(name, _)| *name == "retention.ms");
        self.create_as_is(partitions, &[settings, if has_own { &[] } else { &lasting }].concat());
    }

    /// With the broker's defaults for all but `settings`.
    pub fn create_as_is(&self, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(-1));
        let topic = NewTopic { config: settings.to_vec(), ..topic };
        block_on(admin().create_topics([&topic], &options())).unwrap().remove(0).unwrap();
        self.ranges();
    }

    pub fn grow_to(&self, partitions: usize) {
        let more = NewPartitions::new(&self.name, partitions);
        block_on(admin().create_partitions([&more], &options())).unwrap().remove(0).unwrap();
        wait_for("the partitions", || (self.ranges().len() == partitions).then_some(()));
    }

    /// Replaces all of its own settings.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        let mut config = AlterConfig::new(ResourceSpecifier::Topic(&self.name));
        config.entries.extend(settings.iter().copied());
        block_on(admin().alter_configs([&config], &options())).unwrap().remove(0).unwrap();
        let is_set = || settings.iter().all(|(name, value)| self.setting(name) == *value);
        wait_for("the settings to show", || is_set().then_some(()));
        // A broker shows a change before its logs obey it, but ends one before it shows the next.
        Self { name: unique("after-settings") }.create(1, &[]);
    }

    pub fn delete(&self) {
        block_on(admin().delete_topics(&[&self.name], &options())).unwrap().remove(0).unwrap();
        wait_for("the topic to go", || self.replicas().is_empty().then_some(()));
    }

    pub fn delete_before(&self, offsets: &[i64]) {
        let deleted = block_on(admin().delete_records(&self.list(offsets), &options())).unwrap();
        deleted.elements().iter().try_for_each(|partition| partition.error()).unwrap();
    }

    /// [`Self::delete_before`] for a changelog, which must first allow that.
    pub fn cut_before(&self, offsets: &[i64]) {
        self.configure(&[("cleanup.policy", "compact,delete")]);
        self.delete_before(offsets);
    }

    /// How many each partition has.
    pub fn replicas(&self) -> Vec<usize> {
        let metadata = admin().inner().fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
        metadata.topics()[0].partitions().iter().map(|each| each.replicas().len()).collect()
    }

    /// The id of the broker that leads each partition. Waits until each has a leader.
    pub fn leaders(&self) -> Vec<usize> {
        wait_for(&format!("the leaders of {}", self.name), || {
            let metadata = admin().inner().fetch_metadata(Some(&self.name), TIMEOUT).ok()?;
            let partitions = metadata.topics()[0].partitions().iter();
            partitions.map(|each| each.leader().try_into().ok()).collect()
        })
    }

    pub fn setting(&self, name: &str) -> String {
        let topic = ResourceSpecifier::Topic(&self.name);
        let described = block_on(admin().describe_configs([&topic], &options()));
        described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Each partition's offsets, open transactions included. Waits for the topic to exist.
    pub fn ranges(&self) -> Vec<Range<i64>> {
        let range = |partition| {
            let marks = admin().inner().fetch_watermarks(&self.name, partition, TIMEOUT);
            marks.ok().map(|(start, end)| start..end)
        };
        wait_for(&format!("topic {}", self.name), || {
            let ranges: Option<Vec<_>> = (0..self.replicas().len() as i32).map(range).collect();
            ranges.filter(|ranges| !ranges.is_empty())
        })
    }

    pub fn ends(&self) -> Vec<i64> {
        self.ranges().iter().map(|range| range.end).collect()
    }

    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        Writer::new(&[]).send(self, messages);
    }

    /// Sends in small batches, which a consumer can fetch a few at a time.
    pub fn send_piecemeal(&self, messages: impl IntoIterator<Item = Message>) {
        Writer::new(&[("batch.num.messages", "200")]).send(self, messages);
    }

    /// Deals lines to the partitions in turn.
    pub fn send_lines(&self, text: &str) {
        let lines = text.lines().zip((0..self.replicas().len() as i32).cycle());
        self.send(lines.map(|(line, to)| Message { partition: Some(to), ..Message::new(line) }));
    }

    /// All that is committed, once the transactions that are open now have ended.
    pub fn read(&self) -> Vec<Message> {
        let (ends, reader) = (self.ends(), Reader::new(self));
        wait_for("transactions to end", || reader.is_stable_to(&ends).then_some(()));
        reader.read()
    }

    /// Waits for at least this many committed records.
    pub fn wait_for(&self, count: usize) -> Vec<Message> {
        let (reader, mut messages) = (Reader::new(self), Vec::new());
        wait_for(&format!("{count} records in {}", self.name), || {
            messages.extend(reader.read());
            (messages.len() >= count).then_some(())
        });
        messages
    }

    pub fn texts(&self) -> Vec<String> {
        self.read().iter().map(|message| message.text().to_owned()).collect()
    }

    /// A group's offset in each partition; 0 where it has none.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        // It asks again for as long as a transaction holds one of them.
        let eager = [("retry.backoff.ms", "5"), ("retry.backoff.max.ms", "20")];
        let consumer: BaseConsumer = client(&[("group.id", group), eager[0], eager[1]]);
        let partitions = self.list(&vec![0; self.replicas().len()]);
        let offsets = consumer.committed_offsets(partitions, TIMEOUT).unwrap();
        offsets.elements().iter().map(|each| each.offset().to_raw().unwrap().max(0)).collect()
    }

    /// Sets a group's offsets in the first partitions.
    pub fn commit(&self, group: &str, offsets: &[i64]) {
        let consumer: BaseConsumer = client(&[("group.id", group)]);
        consumer.commit(&self.list(offsets), CommitMode::Sync).unwrap();
    }

    /// Reads partition 0 from the broker's disk, since clients do not show how records were sent.
    pub fn first_batch(&self) -> Batch {
        let folder = Path::new(&broker().ca).with_file_name("data");
        let log = std::fs::read(folder.join(format!("{}-0/{:020}.log", self.name, 0))).unwrap();
        let (attributes, producer) = (log[22], i64::from_be_bytes(log[43..51].try_into().unwrap()));
        Batch {
            codec: ["none", "gzip", "snappy", "lz4", "zstd"][usize::from(attributes & 7)],
            transaction: (attributes & 16 != 0).then_some(producer),
        }
    }

    pub(super) fn list(&self, offsets: &[i64]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, &offset) in (0..).zip(offsets) {
            list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        }
        list
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}
