//! Backpressure: bounds the backlog of each repartition topic, by suspending the tasks that write it.
//!
//! Without this, a backfill would read all of its input before much of it came out at the other end.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_log::{Commit, Log, Signal};
use weir_plan::{Input, Plan};

use crate::task::Setup;

/// How many messages may wait in one repartition topic. That is 64 MiB if all of the messages are full.
const MAX_BACKLOG_MESSAGES: i64 = 1024;

/// Each commit may write a small message from every sender to every receiver. Those of this many commits are
/// allowed on top of the bound.
const SMALL_MESSAGE_COMMITS: i64 = 8;

/// A node checks the backlogs once it has written this many messages to repartition topics.
const CHECK_AFTER_MESSAGES: usize = 256;

/// The least time between two checks.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A receiver that has not moved for this long may be waiting for its senders.
const STANDSTILL: Duration = Duration::from_secs(1);

/// Counts the messages that a node writes to repartition topics, so that an idle node asks the log nothing.
#[derive(Default)]
pub struct RepartitionWrites {
    messages_since_check: AtomicUsize,
    /// Raised once enough messages have been written for a check.
    pub signal: Arc<Signal>,
}

#[derive(Default)]
pub struct BacklogMonitor {
    /// How far the receivers have read, by repartition topic.
    progress: HashMap<String, ReceiverProgress>,
    /// The repartition topics that are over their bound.
    full_topics: BTreeSet<String>,
    next_check_at: Option<Instant>,
}

struct ReceiverProgress {
    /// The sum of the topic's committed offsets.
    committed: i64,
    /// When that sum was last seen to change.
    moved_at: Instant,
}

/// The sums of the committed offsets and of the end offsets, over the partitions of one topic.
#[derive(Clone, Copy, Default)]
struct OffsetSums {
    committed: i64,
    end: i64,
}

impl RepartitionWrites {
    /// Counts the messages of a commit that has succeeded.
    pub fn add_commit(&self, commit: &Commit) {
        let sent = commit.outputs.iter().filter(|output| output.to.topic.ends_with("repartition"));
        let count = sent.map(|output| output.records.len()).sum();
        if self.messages_since_check.fetch_add(count, Relaxed) + count >= CHECK_AFTER_MESSAGES {
            self.signal.raise();
        }
    }
}

impl BacklogMonitor {
    /// Returns how long until the next check is due.
    pub fn until_due(&self, writes: &RepartitionWrites, now: Instant) -> Duration {
        if self.full_topics.is_empty()
            && writes.messages_since_check.load(Relaxed) < CHECK_AFTER_MESSAGES
        {
            return Duration::MAX;
        }
        self.next_check_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }

    /// Measures the backlogs, and returns the subtopologies to suspend.
    pub fn check(
        &mut self,
        log: &dyn Log,
        setup: &Setup,
        writes: &RepartitionWrites,
    ) -> BTreeSet<usize> {
        writes.messages_since_check.store(0, Relaxed);
        let to_suspend = match read_offset_sums(log, setup) {
            Ok(sums) => self.choose_senders(&setup.plan, &sums, setup.wall_clock.instant()),
            // If the log does not answer, nothing is suspended.
            Err(_) => {
                self.full_topics.clear();
                BTreeSet::new()
            }
        };
        self.next_check_at = Some(setup.wall_clock.instant() + CHECK_INTERVAL);
        to_suspend
    }

    /// Finds the topics that are over their bound, and returns those of their senders that can be suspended.
    fn choose_senders(
        &mut self,
        plan: &Plan,
        sums: &HashMap<Arc<str>, OffsetSums>,
        now: Instant,
    ) -> BTreeSet<usize> {
        let was_full = std::mem::take(&mut self.full_topics);
        let mut to_suspend = BTreeSet::new();
        for (receiver, subtopology) in plan.subtopologies.iter().enumerate() {
            let inputs = subtopology.inputs.iter();
            let repartitions = Vec::from_iter(
                inputs.filter_map(|input| Some((input, input.receiver()?.sender_count))),
            );
            for &(input, sender_tasks) in &repartitions {
                let OffsetSums { committed, end } = sums[&*input.topic];
                let moved_at = self.note_progress(&input.topic, committed, now);
                // A topic that is full stays so until half of its backlog is gone.
                let max_messages = if was_full.contains(&input.topic) {
                    MAX_BACKLOG_MESSAGES / 2
                } else {
                    MAX_BACKLOG_MESSAGES
                };
                let small_messages =
                    SMALL_MESSAGE_COMMITS * i64::from(sender_tasks) * i64::from(input.partitions);
                if end.saturating_sub(committed) <= max_messages + small_messages {
                    continue;
                }
                let Some(sender) = sender_of(plan, input) else { continue };
                self.full_topics.insert(input.topic.clone());
                // A join may wait for one repartition while another piles up. Its senders must then go on.
                let may_wait = repartitions.len() > 1 || is_upstream_of(plan, receiver, sender);
                if sender != receiver && (!may_wait || now - moved_at < STANDSTILL) {
                    to_suspend.insert(sender);
                }
            }
        }
        to_suspend
    }

    /// Notes the sum of a topic's committed offsets, and returns when that sum last changed.
    fn note_progress(&mut self, topic: &str, committed: i64, now: Instant) -> Instant {
        let progress = self.progress.entry(topic.to_owned());
        let progress = progress.or_insert(ReceiverProgress { committed, moved_at: now });
        if progress.committed != committed {
            *progress = ReceiverProgress { committed, moved_at: now };
        }
        progress.moved_at
    }
}

/// Asks the log for the offsets of every repartition topic, and sums them by topic.
fn read_offset_sums(log: &dyn Log, setup: &Setup) -> Result<HashMap<Arc<str>, OffsetSums>> {
    let plan = &setup.plan;
    let partitions =
        Vec::from_iter(plan.repartitions().flat_map(|input| setup.partitions(&input.topic)));
    let committed = log.last_committed(&plan.group, &partitions)?;
    let end_offsets = log.end_offsets(partitions.iter().cloned().collect())?;
    let mut sums = HashMap::<Arc<str>, OffsetSums>::new();
    for (partition, committed) in partitions.iter().zip(committed) {
        let sum = sums.entry(partition.topic.clone()).or_default();
        // Other tools can set a group's offsets to anything.
        sum.committed = sum.committed.saturating_add(committed.map_or(0, |found| found.offset));
        sum.end += end_offsets.get(partition).copied().unwrap_or(0);
    }
    Ok(sums)
}

/// Returns the number of the subtopology that writes a repartition topic.
fn sender_of(plan: &Plan, input: &Input) -> Option<usize> {
    let (sender, _) = plan.sender(&input.topic)?;
    plan.subtopologies.iter().position(|subtopology| std::ptr::eq(subtopology, sender))
}

/// Whether the records of subtopology `from` reach subtopology `to`, through any number of repartitions.
fn is_upstream_of(plan: &Plan, from: usize, to: usize) -> bool {
    let mut upstream = BTreeSet::new();
    let mut to_visit = vec![to];
    while let Some(next) = to_visit.pop() {
        for input in &plan.subtopologies[next].inputs {
            if let Some(sender) = sender_of(plan, input)
                && upstream.insert(sender)
            {
                to_visit.push(sender);
            }
        }
    }
    upstream.contains(&from)
}
