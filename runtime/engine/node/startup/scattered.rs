//! Finds the **scattered** sources, whose keys are not partitioned as a step needs, so that they get a
//! repartition.
//!
//! A step with state relies on each key of a source being in one partition, which is not so after the topic
//! has gained partitions. A join relies on its inputs having the same partitioner. The oldest records of a
//! topic show whether these hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use weir_log::{ConsumerEvent, Log, Signal, TopicPartition, Unavailable};
use weir_model::record::{Batch, Record};
use weir_plan::Plan;

/// How long to wait for the oldest records of one topic.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// How long to wait for records before polling again.
const POLL_WAIT: Duration = Duration::from_millis(50);

/// Returns the topics of the scattered sources, for a plan whose state is about to start empty.
pub fn find_scattered_sources(log: &dyn Log, plan: &Plan) -> Result<BTreeSet<String>> {
    let mut scattered = BTreeSet::new();
    for subtopology in plan.subtopologies.iter().filter(|subtopology| subtopology.task_count > 1) {
        let inputs = subtopology.inputs.iter().enumerate();
        for (index, input) in inputs.filter(|(_, input)| input.partitions > 1) {
            let Some(source) = input.source() else { continue };
            let needs_murmur2 = source.murmur2_needed_by.is_some();
            let feeds_state = subtopology.operators.iter().any(|operator| {
                operator.changelog.is_some() && operator.watermark_sources.inputs.contains(&index)
            });
            if needs_murmur2 || feeds_state {
                let oldest = oldest_keys(log, &input.topic, input.partitions)?;
                if is_scattered(&oldest, input.partitions, needs_murmur2) {
                    scattered.insert(input.topic.clone());
                }
            }
        }
    }
    Ok(scattered)
}

/// Returns the keys in the first fetch of each partition that has any records, by partition.
fn oldest_keys(log: &dyn Log, topic: &str, partitions: u32) -> Result<BTreeMap<u32, Batch>> {
    let mut start_offsets = Vec::new();
    for partition in (0..partitions).map(|partition| TopicPartition::new(topic, partition)) {
        let range = log.offset_range(&partition)?;
        if !range.is_empty() {
            start_offsets.push((partition, range.start));
        }
    }
    let mut oldest = BTreeMap::new();
    if start_offsets.is_empty() {
        return Ok(oldest);
    }
    let signal = Arc::<Signal>::default();
    let began = Instant::now();
    let mut reader = log.reader(signal.clone())?;
    reader.assign(&start_offsets)?;
    while oldest.len() < start_offsets.len() {
        ensure!(began.elapsed() < FETCH_TIMEOUT, Unavailable);
        let events = reader.poll()?;
        signal.wait(if events.is_empty() { POLL_WAIT } else { Duration::ZERO });
        for event in events {
            let ConsumerEvent::Fetched(from, fetched) = event else { continue };
            let keyed = fetched.records.iter().filter(|record| record.key.is_some());
            let keys = keyed.map(|record| Record { key: record.key, ..Record::default() });
            oldest.entry(from.partition).or_insert_with(|| keys.collect());
            reader.unassign(&[from])?;
        }
    }
    Ok(oldest)
}

/// Whether a key is in two partitions, or the misplaced keys are all where Java's partitioner would put them
/// in a topic with fewer partitions. A key is misplaced if that partitioner would put it in another partition
/// of this topic. With `needs_murmur2`, any misplaced key makes the topic scattered.
fn is_scattered(oldest: &BTreeMap<u32, Batch>, partitions: u32, needs_murmur2: bool) -> bool {
    let mut partition_of_key = HashMap::new();
    let mut misplaced = Vec::new();
    for (&partition, keys) in oldest {
        for record in keys.iter() {
            if *partition_of_key.entry(record.key).or_insert(partition) != partition {
                return true;
            }
            if record.partition(partitions, 0) != partition {
                misplaced.push((partition, record));
            }
        }
    }
    let fits_topic_of = |fewer| {
        misplaced.iter().all(|(partition, record)| record.partition(fewer, 0) == *partition)
    };
    !misplaced.is_empty() && (needs_murmur2 || (1..partitions).any(fits_topic_of))
}
