//! Refuses to start an application whose place in its inputs cannot be known.
//!
//! An input with no offset is normally new. That is certain only while the offsets topic is there,
//! which it is not after an upgrade from format 1, or once someone has deleted it.

use anyhow::{Result, bail};

use weir_log::{Log, anchor_topic, offsets_topic};

use crate::task::{Inherited, Setup};

pub fn check(log: &dyn Log, setup: &Setup) -> Result<()> {
    let group = &setup.plan.group;
    // In this order: a node that starts for the first time makes the offsets topic before all else.
    let has_copies = || anyhow::Ok(log.identify(&offsets_topic(group))?.is_some());
    if !log.lets_offsets_expire() || has_copies()? || !has_run(log, setup)? || has_copies()? {
        return Ok(());
    }
    for input in setup.plan.inputs() {
        let partitions = Vec::from_iter(setup.partitions(&input.topic));
        let committed = log.last_committed(group, &partitions)?;
        let found = partitions
            .iter()
            .zip(&committed)
            .map(|(at, committed)| Inherited::new(&setup.plan.app_version, at, committed.as_ref()));
        let found = found.collect::<Result<Vec<_>>>()?;
        let known = found.iter().filter_map(|it| Some(it.stamp.as_ref()?.partitions)).max();
        for (at, found) in partitions.iter().zip(&found) {
            let is_added = known.is_some_and(|known| at.partition >= known);
            if found.recorded.is_some() || is_added || log.offset_range(at)?.end == 0 {
                continue;
            }
            let afresh = match setup.plan.app_version.is_standalone {
                true => "run under another --name to start afresh".to_owned(),
                false => format!("use `weir reset {}`", setup.plan.name),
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

fn has_run(log: &dyn Log, setup: &Setup) -> Result<bool> {
    if log.identify(&anchor_topic(&setup.plan.group))?.is_some() {
        return Ok(true);
    }
    let changelogs = setup.tasks().flat_map(|id| setup.changelogs(id)).map(|(_, at)| at);
    for at in changelogs {
        if log.offset_range(&at)?.end > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
