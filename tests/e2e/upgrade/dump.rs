//! All of a broker's topics and committed offsets, as gzipped lines of JSON.
//!
//! Weir stores offsets inside records, so loading gives every record the offset that it had: where
//! a transaction marker lay, the loader commits a transaction. A broker chooses its topics' ids, so
//! the ids in the offsets' metadata are replaced with the new ones.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::kafka::rig::{self, broker};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A broker judges records' timestamps by its own clock, both as they come and as they age.
const ON_ANY_DATE: [(&str, &str); 2] =
    [("retention.ms", "-1"), ("message.timestamp.after.max.ms", "9223372036854775807")];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Topic(Topic),
    Offset(Committed),
}

#[derive(Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    id: String,
    /// The settings that are the topic's own, and not the broker's defaults.
    settings: BTreeMap<String, String>,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize, Deserialize)]
pub struct Partition {
    offsets: Range<i64>,
    /// What a `read_committed` consumer sees.
    pub records: Vec<Record>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    offset: i64,
    timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "hex")] pub Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Committed {
    group: String,
    topic: String,
    partition: i32,
    offset: i64,
    metadata: String,
}

/// Dumps this thread's broker, on which nothing may be running. Returns the topics.
pub fn save(path: &Path) -> Vec<Topic> {
    let topics = read_topics();
    // A dump that cannot be loaded should fail now, while it can still be made again.
    topics.iter().flat_map(|topic| &topic.partitions).for_each(|it| drop(it.split_at_markers()));
    let mut file = GzEncoder::new(File::create_new(path).unwrap(), Compression::best());
    let offsets = read_offsets(&topics).into_iter().map(Line::Offset);
    let mut saved = Vec::new();
    for line in topics.into_iter().map(Line::Topic).chain(offsets) {
        writeln!(file, "{}", serde_json::to_string(&line).unwrap()).unwrap();
        if let Line::Topic(topic) = line {
            saved.push(topic);
        }
    }
    file.finish().unwrap();
    saved
}

/// Fills this thread's broker from a dump.
pub fn load(path: &Path) {
    let (mut topics, mut offsets) = (Vec::new(), Vec::new());
    for line in BufReader::new(GzDecoder::new(File::open(path).unwrap())).lines() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Line::Topic(topic) => topics.push(topic),
            Line::Offset(committed) => offsets.push(committed),
        }
    }
    create_topics(&topics);
    write_records(&topics);
    commit_offsets(&topics, &offsets);
}

fn read_topics() -> Vec<Topic> {
    let consumer: BaseConsumer = client(&[("group.id", "dump"), ("enable.partition.eof", "true")]);
    let admin: AdminClient<DefaultClientContext> = client(&[]);
    let (mut topics, mut starts) = (BTreeMap::new(), TopicPartitionList::new());
    let metadata = consumer.fetch_metadata(None, TIMEOUT).unwrap();
    for name in metadata.topics().iter().map(|it| it.name()).filter(|it| !it.starts_with("__")) {
        let described =
            block_on(admin.describe_configs([&ResourceSpecifier::Topic(name)], &options()));
        let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
        let own = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let settings = own.map(|entry| (entry.name, entry.value.unwrap())).collect();
        let mut partitions = Vec::new();
        for (number, offsets) in (0..).zip(ranges(name)) {
            starts.add_partition_offset(name, number, Offset::Offset(offsets.start)).unwrap();
            partitions.push(Partition { offsets, records: Vec::new() });
        }
        topics.insert(name, Topic { name: name.into(), id: topic_id(name), settings, partitions });
    }
    consumer.assign(&starts).unwrap();
    let mut unfinished = starts.count();
    while unfinished > 0 {
        match consumer.poll(TIMEOUT).expect("the broker did not answer") {
            Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
            Err(error) => panic!("{error}"),
            Ok(message) => {
                let partitions = &mut topics.get_mut(message.topic()).unwrap().partitions;
                partitions[message.partition() as usize].records.push(Record::read(&message));
            }
        }
    }
    topics.into_values().collect()
}

fn read_offsets(topics: &[Topic]) -> Vec<Committed> {
    let mut all = TopicPartitionList::new();
    for topic in topics {
        all.add_partition_range(&topic.name, 0, topic.partitions.len() as i32 - 1);
    }
    let groups = client::<BaseConsumer>(&[]).fetch_group_list(None, TIMEOUT).unwrap();
    let mut offsets = Vec::new();
    for group in groups.groups().iter().map(|group| group.name()) {
        let consumer: BaseConsumer = client(&[("group.id", group)]);
        for found in consumer.committed_offsets(all.clone(), TIMEOUT).unwrap().elements() {
            if let Offset::Offset(offset) = found.offset() {
                offsets.push(Committed {
                    group: group.into(),
                    topic: found.topic().into(),
                    partition: found.partition(),
                    offset,
                    metadata: found.metadata().into(),
                });
            }
        }
    }
    offsets
}

fn create_topics(topics: &[Topic]) {
    let new = Vec::from_iter(topics.iter().map(|topic| {
        let own = topic.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let settings = BTreeMap::from_iter(own.chain(ON_ANY_DATE));
        let count = topic.partitions.len() as i32;
        let new = NewTopic::new(&topic.name, count, TopicReplication::Fixed(1));
        NewTopic { config: settings.into_iter().collect(), ..new }
    }));
    let admin: AdminClient<DefaultClientContext> = client(&[]);
    for created in block_on(admin.create_topics(&new, &options())).unwrap() {
        created.unwrap();
    }
    for topic in topics {
        // This waits until each partition has its leader.
        ranges(&topic.name);
    }
}

fn write_records(topics: &[Topic]) {
    let transactional: BaseProducer =
        client(&[("transactional.id", "dump"), ("retry.backoff.ms", "5")]);
    let plain: BaseProducer = client(&[("enable.idempotence", "true")]);
    transactional.init_transactions(TIMEOUT).unwrap();
    let mut all = Vec::new();
    for topic in topics {
        let numbered = (0..).zip(&topic.partitions);
        all.extend(numbered.map(|(number, it)| (&topic.name, number, it.split_at_markers())));
    }
    // The nth transaction writes every partition's nth run of records, and the marker after it.
    for nth in 0..all.iter().map(|(_, _, (runs, _))| runs.len()).max().unwrap() {
        transactional.begin_transaction().unwrap();
        for (topic, partition, (runs, _)) in &all {
            runs.get(nth)
                .into_iter()
                .flatten()
                .for_each(|it| it.send(&transactional, topic, *partition));
        }
        flush(&transactional);
        transactional.commit_transaction(TIMEOUT).unwrap();
    }
    // A commit is answered before its markers are written, and the next producer waits for those.
    drop(transactional);
    client::<BaseProducer>(&[("transactional.id", "dump")]).init_transactions(TIMEOUT).unwrap();
    for (topic, partition, (_, rest)) in &all {
        rest.iter().for_each(|record| record.send(&plain, topic, *partition));
    }
    flush(&plain);

    for topic in topics {
        let expected = Vec::from_iter(topic.partitions.iter().map(|it| it.offsets.clone()));
        let loaded = rig::Topic { name: topic.name.clone() };
        if expected.iter().any(|offsets| offsets.start > 0) {
            loaded.delete_before(&Vec::from_iter(expected.iter().map(|offsets| offsets.start)));
        }
        assert_eq!(loaded.ranges(), expected, "{}", topic.name);
    }
}

fn commit_offsets(topics: &[Topic], offsets: &[Committed]) {
    // How format 1 names a topic in an offset's `lineage`.
    let digest = |text: &str| BASE64_STANDARD.encode(&Sha256::digest(text)[..3]);
    let mut replacements = Vec::new();
    for Topic { name, id: old, .. } in topics {
        let new = topic_id(name);
        replacements.push((digest(name) + &digest(old), digest(name) + &digest(&new)));
        replacements.push((old.clone(), new));
    }
    for offsets in offsets.chunk_by(|one, next| one.group == next.group) {
        let mut list = TopicPartitionList::new();
        for Committed { topic, partition, offset, metadata, .. } in offsets {
            let mut element = list.add_partition(topic, *partition);
            element.set_offset(Offset::Offset(*offset)).unwrap();
            let replace = |text: String, (old, new): &(String, String)| text.replace(old, new);
            element.set_metadata(replacements.iter().fold(metadata.clone(), replace));
        }
        let consumer: BaseConsumer = client(&[("group.id", &offsets[0].group)]);
        consumer.commit(&list, CommitMode::Sync).unwrap();
    }
}

impl Partition {
    /// Returns the runs of records that a transaction marker follows, and the records after the last
    /// marker. Placeholders take the offsets that had been purged.
    fn split_at_markers(&self) -> (Vec<Vec<Record>>, Vec<Record>) {
        let (mut runs, mut run) =
            (Vec::new(), vec![Record::default(); self.offsets.start as usize]);
        let mut records = self.records.iter().peekable();
        for offset in self.offsets.clone() {
            if let Some(record) = records.next_if(|record| record.offset == offset) {
                run.push(record.clone());
            } else {
                assert!(!run.is_empty(), "the record at offset {offset} was aborted or compacted");
                runs.push(std::mem::take(&mut run));
            }
        }
        (runs, run)
    }
}

impl Record {
    fn read(message: &BorrowedMessage) -> Self {
        let bytes = |bytes: Option<&[u8]>| bytes.map(|bytes| Bytes(bytes.into()));
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or(-1),
            key: bytes(message.key()),
            value: bytes(message.payload()),
            headers: headers.map(|header| (header.key.into(), bytes(header.value))).collect(),
        }
    }

    fn send(&self, producer: &BaseProducer, topic: &str, partition: i32) {
        let headers = self.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key, value: value.as_ref().map(|bytes| &bytes.0) })
        });
        let record = BaseRecord {
            partition: Some(partition),
            key: self.key.as_ref().map(|bytes| &bytes.0),
            payload: self.value.as_ref().map(|bytes| &bytes.0),
            timestamp: Some(self.timestamp),
            headers: Some(headers),
            ..BaseRecord::to(topic)
        };
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
}

/// The producer's own `flush` polls for a tenth of a second at a time.
fn flush(producer: &BaseProducer) {
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(2));
    }
}

fn ranges(topic: &str) -> Vec<Range<i64>> {
    rig::Topic { name: topic.into() }.ranges()
}

/// Reads a topic's id from the broker's disk, and spells it as librdkafka does.
fn topic_id(topic: &str) -> String {
    let file = Path::new(&broker().ca).with_file_name(format!("data/{topic}-0/partition.metadata"));
    let text = crate::support::wait_for("the topic's id", || fs::read_to_string(&file).ok());
    text.split_once("topic_id: ").unwrap().1.trim().replace('-', "+").replace('_', "/")
}

fn client<C: FromClientConfig>(properties: &[(&str, &str)]) -> C {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &broker().plaintext).set("enable.auto.commit", "false");
    for (name, value) in properties {
        config.set(*name, *value);
    }
    config.create().unwrap()
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
