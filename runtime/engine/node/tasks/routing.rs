//! Hands fetched records to their tasks, and stops fetching for a task that cannot keep up.
//!
//! Pausing a Kafka partition throws away what was prefetched for it. So at first a full inbox only holds
//! up polling. Its partition is paused if that lasts, or if the task is not about to make room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_log::{Consumer, Fetched, TopicPartition};

use super::runner::TaskRunner;
use crate::task::Inbox;

/// Knows which task reads each partition.
#[derive(Default)]
pub struct InputRouter {
    routes: BTreeMap<TopicPartition, Route>,
}

struct Route {
    inbox: Arc<Inbox>,
    runner: Arc<TaskRunner>,
    /// Since when the inbox has been full, if it is.
    full_since: Option<Instant>,
    is_paused: bool,
}

impl InputRouter {
    pub fn add(&mut self, partition: TopicPartition, inbox: Arc<Inbox>, runner: Arc<TaskRunner>) {
        self.routes.insert(partition, Route { inbox, runner, full_since: None, is_paused: false });
    }

    /// Gives a partition, with all that has been fetched for it, to the task that a reload has built.
    pub fn redirect(&mut self, partition: &TopicPartition, runner: &Arc<TaskRunner>) {
        if let Some(route) = self.routes.get_mut(partition) {
            route.runner = runner.clone();
        }
    }

    pub fn remove(&mut self, partitions: &[TopicPartition]) {
        self.routes.retain(|partition, _| !partitions.contains(partition));
    }

    /// Puts records in their task's inbox. Records for a task that has been dropped are discarded.
    pub fn deliver(&self, partition: &TopicPartition, fetched: Fetched) {
        if let Some(route) = self.routes.get(partition) {
            route.inbox.push(fetched);
            route.runner.wake();
        }
    }

    /// Pauses and resumes partitions by how full their inboxes are. If a full inbox holds up polling, this
    /// returns the longest that the driver should wait for the task to make room.
    pub fn pause_or_resume(
        &mut self,
        consumer: &mut dyn Consumer,
        now: Instant,
    ) -> Result<Option<Duration>> {
        let mut wait: Option<Duration> = None;
        for (partition, route) in &mut self.routes {
            let mut should_pause = false;
            if route.inbox.is_full() {
                let full_since = *route.full_since.get_or_insert(now);
                let time_left = consumer.pause_cost().saturating_sub(now - full_since);
                should_pause = route.is_paused || time_left.is_zero() || !route.runner.will_read();
                if !should_pause {
                    wait = Some(wait.map_or(time_left, |wait| wait.min(time_left)));
                }
            } else {
                route.full_since = None;
            }
            if should_pause != route.is_paused {
                consumer.set_paused(partition, should_pause)?;
                route.is_paused = should_pause;
            }
        }
        Ok(wait)
    }
}
