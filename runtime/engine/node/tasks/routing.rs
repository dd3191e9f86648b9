//! Hands fetched records to their tasks, and stops fetching for a task that cannot keep up.
//!
//! Pausing a Kafka partition throws away what was prefetched for it. So a full inbox first just
//! holds up polling, and its partition is paused only if the task is not about to make room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_log::{Consumer, Fetched, TopicPartition};

use super::runner::Runner;
use crate::task::Inbox;

#[derive(Default)]
pub struct Routes(BTreeMap<TopicPartition, Route>);

struct Route {
    inbox: Arc<Inbox>,
    runner: Arc<Runner>,
    full_since: Option<Instant>,
    paused: bool,
}

impl Routes {
    pub fn add(&mut self, partition: TopicPartition, inbox: Arc<Inbox>, runner: Arc<Runner>) {
        self.0.insert(partition, Route { inbox, runner, full_since: None, paused: false });
    }

    /// Gives a partition, with all that has been fetched for it, to its task's successor.
    pub fn redirect(&mut self, partition: &TopicPartition, runner: &Arc<Runner>) {
        if let Some(route) = self.0.get_mut(partition) {
            route.runner = runner.clone();
        }
    }

    pub fn remove(&mut self, partitions: &[TopicPartition]) {
        self.0.retain(|partition, _| !partitions.contains(partition));
    }

    pub fn deliver(&self, partition: &TopicPartition, fetched: Fetched) {
        if let Some(route) = self.0.get(partition) {
            route.inbox.push(fetched);
            route.runner.wake();
        }
    }

    /// Pauses and resumes partitions. Returns how long polling must wait, at most, if it must.
    pub fn regulate(
        &mut self,
        consumer: &mut dyn Consumer,
        now: Instant,
    ) -> Result<Option<Duration>> {
        let mut wait = None;
        for (partition, route) in &mut self.0 {
            route.full_since = route.inbox.is_full().then(|| route.full_since.unwrap_or(now));
            let patience =
                route.full_since.map(|since| consumer.pause_cost().saturating_sub(now - since));
            let pause = patience
                .is_some_and(|left| route.paused || left.is_zero() || !route.runner.will_read());
            if pause != route.paused {
                consumer.set_paused(partition, pause)?;
                route.paused = pause;
            }
            wait = patience.filter(|_| !pause).into_iter().chain(wait).min();
        }
        Ok(wait)
    }
}
