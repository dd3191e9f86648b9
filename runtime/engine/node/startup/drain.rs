//! Tells from the log whether an application has finished what it has read.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_log::{Log, ScanTo, TopicPartition, scan};
use weir_model::record::time::Millis;
use weir_plan::{Input, Plan, WatermarkReset};

use crate::operators::repartition::{Entry, Message};
use crate::task::{Inherited, Position};

fn partitions(input: &Input) -> impl Iterator<Item = TopicPartition> {
    (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
}

/// Each partition of an input, with what has been committed there. None while a commit is open.
fn committed(
    log: &dyn Log,
    plan: &Plan,
    input: &Input,
) -> Result<Option<Vec<(TopicPartition, Inherited)>>> {
    let all = Vec::from_iter(partitions(input));
    let Some(offsets) = log.committed(&plan.group, &all)? else { return Ok(None) };
    let found = all.into_iter().zip(offsets).map(|(at, offset)| {
        Inherited::new(&plan.app_version, &at, offset.as_ref()).map(|found| (at, found))
    });
    found.collect::<Result<_>>().map(Some)
}

/// Whether every task has stopped reading its sources for a drain, and has committed since.
pub fn has_acknowledged(log: &dyn Log, plan: &Plan, drain: u64) -> Result<bool> {
    for input in plan.inputs().filter(|input| input.source().is_some()) {
        let Some(found) = committed(log, plan, input)? else { return Ok(false) };
        if !found.iter().all(|(_, it)| it.stamp.as_ref().is_some_and(|it| it.drain == Some(drain)))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// One of `retired`, or of the repartitions that lead to them, that still has records to process.
///
/// Nothing may be reading the sources. Repartitions are looked at in the order that records pass
/// them, so a record that moves on meanwhile is found in the next.
pub fn unfinished_repartition<'a>(
    log: &dyn Log,
    plan: &'a Plan,
    retired: &[&Input],
) -> Result<Option<&'a Input>> {
    let fed_by = |input: &'a Input| {
        input.receiver().into_iter().flat_map(|it| &it.fed_by).map(|(topic, _)| topic)
    };
    let retired = Vec::from_iter(
        plan.repartitions().filter(|own| retired.iter().any(|it| it.topic == own.topic)),
    );
    let matters = |input: &&Input| {
        retired
            .iter()
            .any(|it| it.topic == input.topic || fed_by(it).any(|topic| *topic == input.topic))
    };
    let mut inputs = Vec::from_iter(plan.repartitions().filter(matters));
    inputs.sort_by_key(|input| fed_by(input).count());
    for input in inputs {
        let Some((_, count)) = log.identify(&input.topic)? else { continue };
        let Some(found) = committed(log, plan, input)? else { return Ok(Some(input)) };
        for (at, found) in found.iter().take(count as usize) {
            let progress = found.recorded.map(|recorded| recorded.progress).unwrap_or_default();
            if progress.watermark != progress.settled || has_records(log, at, progress.position)? {
                return Ok(Some(input));
            }
        }
    }
    Ok(None)
}

/// Whether anything but watermarks lies at or after a position.
fn has_records(log: &dyn Log, at: &TopicPartition, from: Position) -> Result<bool> {
    let (range, mut found) = (log.offset_range(at)?, false);
    scan(log, (at, from.offset.max(range.start)..range.end), ScanTo::End, |offset, message| {
        let mut message = Message::open(message.value.unwrap_or_default())?;
        let mut done = if offset == from.offset { from.within } else { 0 };
        while !found && !message.is_finished() {
            found = matches!(message.entry()?, Entry::Record { .. }) && done == 0;
            done = done.saturating_sub(1);
        }
        Ok(if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}

/// Has `version` set watermarks back to `time`. Nothing may be reading the sources.
pub fn watermark_reset(
    log: &dyn Log,
    plan: &Plan,
    version: u32,
    time: Millis,
) -> Result<WatermarkReset> {
    let mut reset = WatermarkReset { version, time, sent_before: Default::default() };
    for input in plan.repartitions() {
        if log.identify(&input.topic)?.is_some() {
            let ends = partitions(input).map(|at| Ok(log.offset_range(&at)?.end));
            reset.sent_before.insert(input.topic.clone(), ends.collect::<Result<_>>()?);
        }
    }
    Ok(reset)
}
