//! Tells from the log whether an application has finished processing what it has read.
//!
//! In a **drain**, tasks stop reading their sources, and go on until their repartition topics are empty. A
//! version that no longer has one of those topics can then take over without losing records.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_log::{Log, ScanTo, TopicPartition, scan};
use weir_model::record::time::Millis;
use weir_plan::{Input, Plan, WatermarkReset};

use crate::operators::repartition::{MessageEntry, MessageReader};
use crate::task::{InputPosition, ResumePoint};

fn partitions_of(input: &Input) -> impl Iterator<Item = TopicPartition> {
    (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
}

/// Returns each partition of an input, with what has been committed there. Returns `None` while an open
/// transaction may still change the offsets.
fn committed_offsets(
    log: &dyn Log,
    plan: &Plan,
    input: &Input,
) -> Result<Option<Vec<(TopicPartition, ResumePoint)>>> {
    let partitions = Vec::from_iter(partitions_of(input));
    let Some(offsets) = log.committed(&plan.group, &partitions)? else { return Ok(None) };
    let mut found = Vec::new();
    for (partition, offset) in partitions.into_iter().zip(offsets) {
        let committed = ResumePoint::new(&plan.app_version, &partition, offset.as_ref())?;
        found.push((partition, committed));
    }
    Ok(Some(found))
}

/// Whether every task has stopped reading its sources for the drain with this id, and has committed since.
pub fn has_acknowledged_drain(log: &dyn Log, plan: &Plan, drain: u64) -> Result<bool> {
    for input in plan.inputs().filter(|input| input.source().is_some()) {
        let Some(offsets) = committed_offsets(log, plan, input)? else { return Ok(false) };
        for (_, committed) in offsets {
            if committed.stamp.and_then(|stamp| stamp.drain) != Some(drain) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Returns a repartition that still has records to process, among `retired` and those that lead to them.
///
/// No task may be reading the sources. Repartitions are looked at in the order that records pass them, so a
/// record that moves on meanwhile is found in the next repartition.
pub fn unfinished_repartition<'a>(
    log: &dyn Log,
    plan: &'a Plan,
    retired: &[&Input],
) -> Result<Option<&'a Input>> {
    let upstream_topics = |input: &'a Input| {
        input
            .receiver()
            .into_iter()
            .flat_map(|receiver| &receiver.upstream_topics)
            .map(|(topic, _)| topic)
    };
    let is_retired = |input: &&Input| retired.iter().any(|retired| retired.topic == input.topic);
    let retired = Vec::from_iter(plan.repartitions().filter(is_retired));
    let leads_to_retired = |input: &&Input| {
        retired.iter().any(|retired| {
            retired.topic == input.topic
                || upstream_topics(retired).any(|topic| *topic == input.topic)
        })
    };
    let mut inputs = Vec::from_iter(plan.repartitions().filter(leads_to_retired));
    inputs.sort_by_key(|input| upstream_topics(input).count());
    for input in inputs {
        let Some((_, partition_count)) = log.identify(&input.topic)? else { continue };
        let Some(offsets) = committed_offsets(log, plan, input)? else { return Ok(Some(input)) };
        for (partition, committed) in offsets.iter().take(partition_count as usize) {
            let progress = committed.recorded.map(|recorded| recorded.progress).unwrap_or_default();
            let has_timers_due = progress.watermark != progress.settled;
            if has_timers_due || has_records(log, partition, progress.position)? {
                return Ok(Some(input));
            }
        }
    }
    Ok(None)
}

/// Whether a partition of a repartition topic has any record, and not only watermarks, at or after `from`.
fn has_records(log: &dyn Log, partition: &TopicPartition, from: InputPosition) -> Result<bool> {
    let range = log.offset_range(partition)?;
    let unread = from.offset.max(range.start)..range.end;
    let mut has_record = false;
    scan(log, (partition, unread), ScanTo::End, |offset, message| {
        let mut message = MessageReader::open(message.value.unwrap_or_default())?;
        // A commit can fall inside a message, whose first entries are then done.
        let mut entries_to_skip = if offset == from.offset { from.within } else { 0 };
        while !has_record && !message.is_finished() {
            has_record = matches!(message.next_entry()?, MessageEntry::Record { .. })
                && entries_to_skip == 0;
            entries_to_skip = entries_to_skip.saturating_sub(1);
        }
        Ok(if has_record { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(has_record)
}

/// Returns the reset with which `version` sets watermarks back to `time`. The reset notes the end offsets of
/// the repartition topics, whose messages so far carry the old watermarks. No task may be reading the sources.
pub fn watermark_reset(
    log: &dyn Log,
    plan: &Plan,
    version: u32,
    time: Millis,
) -> Result<WatermarkReset> {
    let mut reset = WatermarkReset { version, time, sent_before: Default::default() };
    for input in plan.repartitions() {
        if log.identify(&input.topic)?.is_some() {
            let end_offsets =
                partitions_of(input).map(|partition| Ok(log.offset_range(&partition)?.end));
            reset.sent_before.insert(input.topic.clone(), end_offsets.collect::<Result<_>>()?);
        }
    }
    Ok(reset)
}
