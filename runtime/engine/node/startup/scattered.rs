//! Finds the sources whose keys are not where a step needs them, so that they get a repartition.
//!
//! A step with state trusts a source's keys to be each in one partition, which they are not after the
//! topic has grown. A join trusts its inputs to have the same partitioner. The oldest records tell.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use weir_log::{Event, Log, Signal, TopicPartition, Unavailable};
use weir_model::record::{Batch, Record};
use weir_plan::Plan;

const PATIENCE: Duration = Duration::from_secs(60);

/// Looks at the start of each source of a plan whose state is about to start afresh.
pub fn find_scattered(log: &dyn Log, plan: &Plan) -> Result<BTreeSet<String>> {
    let mut scattered = BTreeSet::new();
    for own in plan.subtopologies.iter().filter(|own| own.tasks > 1) {
        for (index, input) in own.inputs.iter().enumerate().filter(|(_, it)| it.partitions > 1) {
            let Some(source) = input.source() else { continue };
            let mut stateful = own.operators.iter().filter(|operator| operator.changelog.is_some());
            let needs_murmur2 = source.murmur2_needed_by.is_some();
            if needs_murmur2 || stateful.any(|operator| operator.watermark.inputs.contains(&index))
            {
                let oldest = oldest_records(log, &input.topic, input.partitions)?;
                if is_scattered(&oldest, input.partitions, needs_murmur2) {
                    scattered.insert(input.topic.clone());
                }
            }
        }
    }
    Ok(scattered)
}

/// The first fetch of each partition that has any records.
fn oldest_records(log: &dyn Log, topic: &str, partitions: u32) -> Result<BTreeMap<u32, Batch>> {
    let mut starts = Vec::new();
    for at in (0..partitions).map(|partition| TopicPartition::new(topic, partition)) {
        let range = log.offset_range(&at)?;
        starts.extend((!range.is_empty()).then_some((at, range.start)));
    }
    let (signal, began, mut found) = (Arc::<Signal>::default(), Instant::now(), BTreeMap::new());
    if starts.is_empty() {
        return Ok(found);
    }
    let mut reader = log.reader(signal.clone())?;
    reader.assign(&starts)?;
    while found.len() < starts.len() {
        ensure!(began.elapsed() < PATIENCE, Unavailable);
        let events = reader.poll()?;
        signal.wait(Duration::from_millis(if events.is_empty() { 50 } else { 0 }));
        for event in events {
            let Event::Fetched(at, fetched) = event else { continue };
            let keys = fetched
                .records
                .iter()
                .filter(|it| it.key.is_some())
                .map(|it| Record { key: it.key, ..Record::default() });
            found.entry(at.partition).or_insert_with(|| keys.collect());
            reader.unassign(&[at])?;
        }
    }
    Ok(found)
}

/// Whether a key is seen in two partitions, or the oldest keys are where Java's partitioner would put
/// them in a smaller topic and not in this one. With `needs_murmur2`, any key that is elsewhere counts.
fn is_scattered(oldest: &BTreeMap<u32, Batch>, partitions: u32, needs_murmur2: bool) -> bool {
    let all = || {
        oldest
            .iter()
            .flat_map(|(&partition, keys)| keys.iter().map(move |record| (partition, record)))
    };
    let mut homes = HashMap::new();
    if all().any(|(partition, record)| *homes.entry(record.key).or_insert(partition) != partition) {
        return true;
    }
    let misplaced = Vec::from_iter(
        all().filter(|(partition, record)| record.partition(partitions, 0) != *partition),
    );
    let fits = |fewer| {
        misplaced.iter().all(|(partition, record)| record.partition(fewer, 0) == *partition)
    };
    !misplaced.is_empty() && (needs_murmur2 || (1..partitions).any(fits))
}
