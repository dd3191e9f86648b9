//! A producer that fails the test if a record is not delivered.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::broker::{TIMEOUT, config, unique};
use super::{Message, Topic};

pub struct Writer(BaseProducer<MustDeliver>);

struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        assert!(result.is_ok() || std::thread::panicking(), "{result:?}");
    }
}

impl Writer {
    /// It partitions keys as Java's clients do.
    pub fn new(properties: &[(&str, &str)]) -> Self {
        let ordered = [("partitioner", "murmur2_random"), ("max.in.flight", "1")];
        Self(config(&[&ordered, properties].concat()).create_with_context(MustDeliver).unwrap())
    }

    /// Writes to a transaction, and leaves it open.
    pub fn begin(topic: &Topic, messages: impl IntoIterator<Item = Message>) -> Self {
        let id = unique("writer");
        let writer = Self::new(&[("transactional.id", &id), ("transaction.timeout.ms", "600000")]);
        writer.0.init_transactions(TIMEOUT).unwrap();
        writer.0.begin_transaction().unwrap();
        writer.send(topic, messages);
        writer
    }

    pub fn commit(self) {
        self.0.commit_transaction(TIMEOUT).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(TIMEOUT).unwrap();
    }

    /// Returns once the broker has them all.
    pub fn send(&self, topic: &Topic, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            let record = BaseRecord {
                partition: message.partition,
                key: message.key.as_ref(),
                payload: message.value.as_ref(),
                timestamp: message.timestamp,
                headers: Some(message.native_headers()),
                ..BaseRecord::to(&topic.name)
            };
            self.0.send(record).map_err(|(error, _)| error).unwrap();
        }
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(2));
        }
    }
}
