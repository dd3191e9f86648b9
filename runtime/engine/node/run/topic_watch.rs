//! Notices when an application's topics are deleted, re-created, grown or reconfigured while it runs.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use weir_log::Log;

use crate::task::Setup;

/// A topic has gained partitions, so the application must be planned again.
#[derive(Debug, thiserror::Error)]
#[error("topic `{0}` has gained partitions")]
pub struct PartitionsAdded(pub String);

/// A topic's settings have changed, so records must be checked against its new limits.
#[derive(Debug, thiserror::Error)]
#[error("the settings of topic `{0}` have changed")]
pub struct TopicReconfigured(String);

#[derive(Default)]
pub struct TopicWatch {
    /// The topics that the last check did not find. A topic counts as deleted only when two checks in a row
    /// miss it, since a broker that is starting may not know of a topic for a moment.
    missing: HashSet<String>,
}

impl TopicWatch {
    /// Fails if one of the application's topics has been deleted or re-created, or has gained partitions.
    pub fn check(&mut self, log: &dyn Log, setup: &Setup) -> Result<()> {
        for (topic, known) in &setup.topics {
            let Some((id, partitions)) = log.identify(topic)? else {
                let is_first_miss = self.missing.insert(topic.clone());
                if is_first_miss {
                    continue;
                }
                bail!("topic `{topic}` was deleted while the application ran");
            };
            self.missing.remove(topic);
            ensure!(
                id == known.id,
                "topic `{topic}` was deleted and re-created while the application ran, and what the \
                 old one held is gone"
            );
            ensure!(partitions <= known.partitions, PartitionsAdded(topic.clone()));
        }
        Ok(())
    }
}

/// Fails if a topic's settings differ from those that the attempt began with.
pub fn check_settings(log: &dyn Log, setup: &Setup) -> Result<()> {
    for (topic, known) in &setup.topics {
        let is_unchanged = log.describe(topic)?.is_none_or(|current| current == *known);
        ensure!(is_unchanged, TopicReconfigured(topic.clone()));
    }
    Ok(())
}
