//! Deletes the state of reset steps from shared changelog topics, which other steps still use.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use weir_log::{Commit, Log, Output, ScanTo, TopicPartition, scan};
use weir_model::record::{Batch, Record, time};
use weir_plan::Plan;
use weir_state::changelog::shared;

/// Writes a tombstone for each block of a store that a reset has replaced. No task may still have such a store.
pub fn delete_obsolete_stores(log: &dyn Log, plan: &Plan) -> Result<()> {
    if plan.app_version.generations.is_empty() {
        return Ok(());
    }
    let topics = plan.operators().filter_map(|operator| operator.shared_changelog.as_deref());
    for topic in BTreeSet::from_iter(topics) {
        let Some(info) = log.describe(topic)? else { continue };
        for partition in 0..info.partitions {
            let at = TopicPartition::new(topic, partition);
            delete_in(log, plan, &at, info.max_message_bytes)
                .with_context(|| format!("cannot delete the state of reset steps from {at}"))?;
        }
    }
    Ok(())
}

fn delete_in(
    log: &dyn Log,
    plan: &Plan,
    at: &TopicPartition,
    max_message_bytes: usize,
) -> Result<()> {
    let mut keys = BTreeSet::new();
    scan(log, (at, log.offset_range(at)?), ScanTo::End, |_, record| {
        let changelog = format!("{}.{}", plan.group, shared::split(record)?.0);
        let key = record.key.unwrap_or_default();
        if record.value.is_none() {
            keys.remove(key);
        } else if plan.app_version.is_obsolete_topic(&plan.name, &changelog) {
            keys.insert(key.to_vec());
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if !keys.is_empty() {
        let timestamp = time::now();
        let tombstones =
            keys.iter().map(|key| Record { key: Some(key), timestamp, ..Record::default() });
        let outputs = vec![Output { to: at.clone(), records: Batch::from_iter(tombstones) }];
        log.writer(max_message_bytes)?.commit(&mut Commit { outputs, ..Commit::default() })?;
    }
    Ok(())
}
