//! Bounds what waits in repartitions, by holding back the tasks that write them.
//!
//! Without this a backfill would be read whole before much of it came out at the other end.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_log::{Commit, Log, Signal};
use weir_plan::{Input, Plan};

use crate::task::Setup;

/// How many messages may wait in one repartition: 64 MiB if all are full.
const MOST_MESSAGES: i64 = 1024;

/// Each commit may write a watermark from every sender to every receiver. So many commits' worth
/// come on top of the bound.
const MARKER_COMMITS: i64 = 8;

/// A node asks about backlogs once it has written this many messages.
const ASK_AFTER: usize = 256;

const ASK_EVERY: Duration = Duration::from_millis(100);

/// A receiver that has not moved for this long may be waiting for its senders.
const STANDSTILL: Duration = Duration::from_secs(1);

/// Counts what a node writes to repartitions, so that an idle one asks the log nothing.
#[derive(Default)]
pub struct Sent {
    messages: AtomicUsize,
    /// Raised once it is time to ask.
    pub signal: Arc<Signal>,
}

#[derive(Default)]
pub struct Backlogs {
    /// By repartition: the sum of its committed offsets, and when that was last seen to rise.
    read: HashMap<String, (i64, Instant)>,
    /// The repartitions that are over their bound.
    full: BTreeSet<String>,
    next_at: Option<Instant>,
}

impl Sent {
    pub fn note(&self, commit: &Commit) {
        let sent = commit.outputs.iter().filter(|output| output.to.topic.ends_with(".repartition"));
        let count = sent.map(|output| output.records.len()).sum();
        if self.messages.fetch_add(count, Relaxed) + count >= ASK_AFTER {
            self.signal.raise();
        }
    }
}

impl Backlogs {
    /// How long until it is time to ask.
    pub fn wait(&self, sent: &Sent, now: Instant) -> Duration {
        match !self.full.is_empty() || sent.messages.load(Relaxed) >= ASK_AFTER {
            true => self.next_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now)),
            false => Duration::MAX,
        }
    }

    /// Returns the subtopologies to hold back.
    pub fn ask(&mut self, log: &dyn Log, setup: &Setup, sent: &Sent) -> BTreeSet<usize> {
        sent.messages.store(0, Relaxed);
        // With no answer, nothing is held back.
        let held = self.measure(log, setup).inspect_err(|_| self.full.clear()).unwrap_or_default();
        self.next_at = Some(setup.wall_clock.instant() + ASK_EVERY);
        held
    }

    fn measure(&mut self, log: &dyn Log, setup: &Setup) -> Result<BTreeSet<usize>> {
        let plan = &setup.plan;
        let all =
            Vec::from_iter(plan.repartitions().flat_map(|input| setup.partitions(&input.topic)));
        let committed = log.last_committed(&plan.group, &all)?;
        let (ends, now) = (log.ends(all.iter().cloned().collect())?, setup.wall_clock.instant());
        let mut sums = HashMap::<&str, (i64, i64)>::new();
        for (at, committed) in all.iter().zip(committed) {
            let (read, written) = sums.entry(&at.topic).or_default();
            *read += committed.map_or(0, |committed| committed.offset);
            *written += ends.get(at).copied().unwrap_or(0);
        }
        let (was_full, mut held) = (std::mem::take(&mut self.full), BTreeSet::new());
        for (receiver, own) in plan.subtopologies.iter().enumerate() {
            let repartitions = Vec::from_iter(
                own.inputs.iter().filter_map(|input| Some((input, input.receiver()?.senders))),
            );
            for &(input, senders) in &repartitions {
                let (read, written) = sums[&*input.topic];
                let last = self.read.entry(input.topic.clone()).or_insert((read, now));
                if read != last.0 {
                    *last = (read, now);
                }
                let markers = MARKER_COMMITS * i64::from(senders) * i64::from(input.partitions);
                let messages =
                    if was_full.contains(&input.topic) { MOST_MESSAGES / 2 } else { MOST_MESSAGES };
                let Some(sender) =
                    sender_of(plan, input).filter(|_| written - read > messages + markers)
                else {
                    continue;
                };
                self.full.insert(input.topic.clone());
                // A join may wait for one repartition while another piles up. Its senders must then go on.
                let may_wait = repartitions.len() > 1 || feeds(plan, receiver, sender);
                if sender != receiver && (!may_wait || now - last.1 < STANDSTILL) {
                    held.insert(sender);
                }
            }
        }
        Ok(held)
    }
}

/// The subtopology that writes a repartition.
fn sender_of(plan: &Plan, input: &Input) -> Option<usize> {
    let (sender, _) = plan.sender(&input.topic)?;
    plan.subtopologies.iter().position(|own| std::ptr::eq(own, sender))
}

/// Whether one subtopology's records reach another, through any number of repartitions.
fn feeds(plan: &Plan, from: usize, to: usize) -> bool {
    let (mut upstream, mut queue) = (BTreeSet::new(), vec![to]);
    while let Some(next) = queue.pop() {
        let senders =
            plan.subtopologies[next].inputs.iter().filter_map(|input| sender_of(plan, input));
        queue.extend(senders.filter(|&sender| upstream.insert(sender)));
    }
    upstream.contains(&from)
}
