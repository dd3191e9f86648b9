//! The limit that Weir is measured against: a transactional copy from one Kafka topic to another,
//! on the same client library, with no sandbox, state or group membership.

use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
const RECORDS_PER_CLOCK_READ: usize = 256;

struct Job {
    brokers: String,
    group: String,
    input: String,
    output: String,
    threads: usize,
    commit_interval: Duration,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Ok([brokers, group, input, output, threads, millis]) = <[String; 6]>::try_from(arguments)
    else {
        bail!("usage: copy-loop BROKERS GROUP INPUT OUTPUT THREADS COMMIT_MS");
    };
    let threads = threads.parse().context("THREADS must be a number")?;
    let commit_interval =
        Duration::from_millis(millis.parse().context("COMMIT_MS must be a number")?);
    let job = &Job { brokers, group, input, output, threads, commit_interval };
    thread::scope(|scope| {
        for index in 0..threads {
            scope.spawn(move || {
                if let Err(error) = Copier::connect(job, index).and_then(Copier::run) {
                    eprintln!("error: {error:#}");
                    process::exit(1);
                }
            });
        }
    });
    Ok(())
}

/// Copies a fixed share of the input's partitions.
struct Copier<'a> {
    job: &'a Job,
    consumer: BaseConsumer,
    producer: BaseProducer,
}

impl<'a> Copier<'a> {
    fn connect(job: &'a Job, index: usize) -> Result<Self> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &job.brokers)
            .set("group.id", &job.group)
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "earliest")
            // By default, fetching stops for a second whenever the prefetch queue is full.
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", &job.brokers)
            .set("transactional.id", format!("{}-{index}", job.group))
            .set("compression.type", "lz4")
            .set("partitioner", "murmur2_random")
            // The client spins while a record has outstayed this behind a request in flight.
            .set("linger.ms", "250")
            .set("retry.backoff.ms", "5")
            .set("socket.nagle.disable", "true")
            // A failed delivery fails the commit, so nothing needs the reports.
            .set("delivery.report.only.error", "true")
            .create()?;
        producer.init_transactions(SETUP_TIMEOUT)?;

        let metadata = consumer.fetch_metadata(Some(&job.input), SETUP_TIMEOUT)?;
        let partitions = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        if partitions == 0 {
            bail!("there is no topic {}", job.input);
        }
        let mut share = TopicPartitionList::new();
        for partition in (index..partitions).step_by(job.threads) {
            share.add_partition_offset(&job.input, partition.try_into()?, Offset::Stored)?;
        }
        consumer.assign(&share)?;
        Ok(Self { job, consumer, producer })
    }

    fn run(self) -> Result<()> {
        let group = self.consumer.group_metadata().context("the consumer has no group")?;
        loop {
            let Some(first) = self.consumer.poll(Timeout::Never) else { continue };
            let deadline = Instant::now() + self.job.commit_interval;
            self.producer.begin_transaction()?;
            self.send(&first?)?;
            self.copy_until(deadline)?;
            let offsets = self.consumer.position()?;
            self.producer.send_offsets_to_transaction(&offsets, &group, Timeout::Never)?;
            // Left to itself, `commit_transaction` waits for deliveries in slices of 100 ms.
            while self.producer.flush(Duration::ZERO).is_err() {
                self.await_deliveries();
            }
            self.producer.commit_transaction(Timeout::Never)?;
        }
    }

    fn copy_until(&self, deadline: Instant) -> Result<()> {
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            // The client spins through waits shorter than a millisecond.
            if remaining < Duration::from_millis(1) {
                break;
            }
            let Some(message) = self.consumer.poll(remaining) else { continue };
            self.send(&message?)?;
            for _ in 1..RECORDS_PER_CLOCK_READ {
                let Some(message) = self.consumer.poll(Duration::ZERO) else { break };
                self.send(&message?)?;
            }
        }
        Ok(())
    }

    fn send(&self, message: &BorrowedMessage<'_>) -> Result<()> {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.job.output);
        record.key = message.key();
        record.payload = message.payload();
        record.timestamp = message.timestamp().to_millis();
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => {
                    record = returned;
                    self.await_deliveries();
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
    }

    fn await_deliveries(&self) {
        // SAFETY: the client is alive. The wrapper's `flush` is over too soon to end a linger.
        unsafe { rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), 1) };
        self.producer.poll(Duration::ZERO);
        thread::sleep(Duration::from_millis(2));
    }
}
