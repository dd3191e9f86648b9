//! Refuses to start an application whose position in its inputs cannot be known.
//!
//! An input with no committed offset is normally new. That is certain only while the offsets topic exists,
//! which has a copy of every offset. The topic is missing after an upgrade from format 1, or once someone
//! has deleted it.

use anyhow::{Result, bail};

use weir_log::{Log, anchor_topic, offsets_topic};

use crate::task::{ResumePoint, Setup};

/// Fails if the application has run before, and an input with records has neither an offset nor a copy.
pub fn check(log: &dyn Log, setup: &Setup) -> Result<()> {
    let group = &setup.plan.group;
    let has_copies = || anyhow::Ok(log.identify(&offsets_topic(group))?.is_some());
    // The offsets topic is looked for again after `has_run`. Another node may be starting for the first
    // time, and such a node creates the offsets topic before it leaves any other sign of a run.
    if !log.lets_offsets_expire() || has_copies()? || !has_run(log, setup)? || has_copies()? {
        return Ok(());
    }
    for input in setup.plan.inputs() {
        let partitions = Vec::from_iter(setup.partitions(&input.topic));
        let committed = log.last_committed(group, &partitions)?;
        let mut offsets = Vec::new();
        for (partition, committed) in partitions.iter().zip(&committed) {
            offsets.push(ResumePoint::new(&setup.plan.app_version, partition, committed.as_ref())?);
        }
        // How many partitions the topic had when the application began to read it.
        let first_count =
            offsets.iter().filter_map(|offset| Some(offset.stamp.as_ref()?.partitions)).max();
        for (at, offset) in partitions.iter().zip(&offsets) {
            let was_added = first_count.is_some_and(|count| at.partition >= count);
            if offset.recorded.is_some() || was_added || log.offset_range(at)?.end == 0 {
                continue;
            }
            let afresh = if setup.plan.app_version.is_standalone {
                "run under another --name to start afresh".to_owned()
            } else {
                format!("use `weir reset {}`", setup.plan.name)
            };
            bail!(
                "the application has run before, but group `{group}` has no offset in {at}, and there is no \
                 topic `{}` with a copy. The offset has expired or been deleted, so reading on could repeat or \
                 skip records. Set the group's offsets with kafka-consumer-groups --reset-offsets, or {afresh}",
                offsets_topic(group)
            );
        }
    }
    Ok(())
}

/// Whether the application's group has ever had a member, or one of its changelogs has had records.
fn has_run(log: &dyn Log, setup: &Setup) -> Result<bool> {
    if log.identify(&anchor_topic(&setup.plan.group))?.is_some() {
        return Ok(true);
    }
    for changelog in setup.tasks().flat_map(|id| setup.changelog_partitions(id)) {
        if log.offset_range(&changelog)?.end > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
