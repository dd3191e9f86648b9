//! Notices what is done to an application's topics while it runs.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use weir_log::Log;

use crate::task::Setup;

/// The application must be planned again.
#[derive(Debug, thiserror::Error)]
#[error("topic `{0}` has gained partitions")]
pub struct Grown(pub String);

/// Records must be checked against a topic's new limits.
#[derive(Debug, thiserror::Error)]
#[error("the settings of topic `{0}` have changed")]
pub struct Reconfigured(String);

#[derive(Default)]
pub struct Watch {
    /// A broker that is starting may not know of a topic for a moment.
    missed: HashSet<String>,
}

impl Watch {
    pub fn check(&mut self, log: &dyn Log, setup: &Setup) -> Result<()> {
        for (topic, known) in &setup.topics {
            let Some((id, partitions)) = log.identify(topic)? else {
                if self.missed.insert(topic.clone()) {
                    continue;
                }
                bail!("topic `{topic}` was deleted while the application ran");
            };
            self.missed.remove(topic);
            ensure!(
                id == known.id,
                "topic `{topic}` was deleted and made anew while the application ran, and what the \
                 old one held is gone"
            );
            ensure!(partitions <= known.partitions, Grown(topic.clone()));
        }
        Ok(())
    }
}

/// Fails if a topic's settings are not those that the run began with.
pub fn check_settings(log: &dyn Log, setup: &Setup) -> Result<()> {
    setup.topics.iter().try_for_each(|(topic, known)| {
        ensure!(log.describe(topic)?.is_none_or(|now| now == *known), Reconfigured(topic.clone()));
        Ok(())
    })
}
