//! Sends each dead letter back, once, to the source or repartition topic from which it failed.
//!
//! A separate consumer group reads the dead-letter topics, and commits its offsets in the transaction that
//! sends the letters back. The group's offsets topic keeps those offsets from expiring.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::operators::repartition::single_record_message;
use weir_log::{
    Commit, CommittedOffset, Consumer, ConsumerEvent, Fetched, Guarantee, Log, Member, Output,
    ScanTo, Signal, TopicInfo, TopicPartition, scan,
};
use weir_model::record::{Batch, HeadersBuf, Record, time};
use weir_plan::Plan;

use super::{Access, AppId, Denial, Host};

/// How long one request sends letters. The letters that are left then wait for the next request.
const TIME_LIMIT: Duration = Duration::from_secs(25);

/// How long to wait after a poll that gave nothing.
const POLL_WAIT: Duration = Duration::from_millis(50);

/// How long to wait while the tenant is over its output rate.
const THROTTLE_WAIT: Duration = Duration::from_millis(20);

/// The producer's size limit if none of the application's input topics exists.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The `weir-*` headers that were added to a record when it became a dead letter, by name.
type ErrorHeaders<'a> = BTreeMap<&'a str, &'a str>;

/// What a redrive has done.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Redriven {
    /// The dead letters that were sent back.
    pub sent: u64,
    /// The dead letters that cannot be sent back, or whose records are read again after a reset.
    pub passed_over: u64,
    /// Whether the redrive ran out of time. Send the request again for the remaining dead letters.
    pub has_more: bool,
}

/// Turns dead letters back into records, and groups those by the partition that they return to.
struct LetterRouter<'a> {
    log: &'a dyn Log,
    plan: &'a Plan,
    /// The application's input topics that exist, by name.
    inputs: BTreeMap<&'a str, TopicInfo>,
    outputs: BTreeMap<TopicPartition, Batch>,
    outcome: Redriven,
}

/// The consumer group that redrives for the application whose own group is `group`.
pub(super) fn redrive_group(group: &str) -> String {
    format!("{group}.redrive")
}

impl Host {
    /// Sends the application's dead letters back. Unless the administrator asks, the tenant must be allowed
    /// to read the dead-letter topics, and to write the source topics that the letters return to.
    pub fn redrive(&self, id: &AppId, is_administrator: bool) -> Result<Redriven> {
        let tenant = self.tenant(&id.tenant)?;
        let tenant_state = self.tenant_state(&id.tenant);
        let log = &*self.node.log;
        let busy = || Denial::Busy("another redrive is under way".into());
        let _redriving = tenant_state.redrive_lock.try_lock().ok_or_else(busy)?;
        let (_, plan) = tenant.app(&id.name)?.current.plan(&id.name)?;
        let policies = plan
            .inputs()
            .map(|input| &input.on_error)
            .chain(plan.operators().map(|operator| &operator.on_error));
        let topics = BTreeSet::from_iter(policies.filter_map(|policy| policy.topic()));
        ensure!(
            !topics.is_empty(),
            Denial::Conflict(format!("{} has no `on-error` with a dead-letter topic", id.name))
        );
        if !is_administrator {
            tenant.check_topics(Access::Read, topics.iter().copied())?;
        }
        let mut router = LetterRouter {
            log,
            plan: &plan,
            inputs: BTreeMap::new(),
            outputs: BTreeMap::new(),
            outcome: Redriven::default(),
        };
        for input in plan.inputs() {
            if let Some(info) = log.describe(&input.topic)? {
                router.inputs.insert(&input.topic, info);
            }
        }
        let member = Member {
            group: redrive_group(&plan.group),
            node: self.node.data.node_id().to_owned(),
            partitions: 1,
            guarantee: Guarantee::ExactlyOnce,
            is_hosted: false,
            max_message_bytes: router
                .inputs
                .values()
                .map(|info| info.max_message_bytes)
                .min()
                .unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
        };
        let signal = Arc::<Signal>::default();
        let deadline = Instant::now() + TIME_LIMIT;
        let (mut consumer, mut producer) = log.join(&member, signal.clone())?;
        let poll = |consumer: &mut dyn Consumer| {
            let events = consumer.poll()?;
            signal.wait(if events.is_empty() { POLL_WAIT } else { Duration::ZERO });
            anyhow::Ok(events)
        };
        // The group has one partition to assign, so only one node redrives the application at a time.
        while !poll(&mut *consumer)?
            .iter()
            .any(|event| matches!(event, ConsumerEvent::Assigned(own) if own.contains(&0)))
        {
            ensure!(Instant::now() < deadline, busy());
        }
        let mut ends = self.assign_dead_letters(&member.group, &topics, &mut *consumer)?;
        while !ends.is_empty() && Instant::now() < deadline {
            if tenant_state.account.output_paid_at() > time::now() {
                std::thread::sleep(THROTTLE_WAIT);
                continue;
            }
            for event in poll(&mut *consumer)? {
                let ConsumerEvent::Fetched(at, fetched) = event else { bail!(busy()) };
                let Some(&end) = ends.get(&at) else { continue };
                let Some(next) = fetched.next_offset() else { continue };
                router.add_letters(&fetched, end)?;
                let outputs = std::mem::take(&mut router.outputs).into_iter();
                let outputs = Vec::from_iter(outputs.map(|(to, records)| Output { to, records }));
                let sources =
                    outputs.iter().filter(|output| !is_administrator && !output.to.is_internal());
                tenant.check_topics(Access::Write, sources.map(|output| &*output.to.topic))?;
                tenant_state.account.charge_output(
                    outputs.iter().map(|it| it.records.size() as u64).sum(),
                    time::now(),
                );
                let offsets = vec![(
                    at.clone(),
                    CommittedOffset { offset: next.min(end), metadata: String::new() },
                )];
                let group_metadata = Some(consumer.group_metadata().ok_or_else(busy)?);
                producer.commit(&mut Commit {
                    outputs,
                    offsets,
                    group_metadata,
                    ..Commit::default()
                })?;
                if next >= end || fetched.caught_up_at.is_some() {
                    ends.remove(&at);
                }
            }
        }
        Ok(Redriven { has_more: !ends.is_empty(), ..router.outcome })
    }

    /// Assigns the consumer each partition that has letters to send, and returns their present end offsets.
    fn assign_dead_letters(
        &self,
        group: &str,
        topics: &BTreeSet<&str>,
        consumer: &mut dyn Consumer,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let log = &*self.node.log;
        let mut partitions = Vec::new();
        for topic in topics {
            let count = log.identify(topic)?.map_or(0, |(_, count)| count);
            partitions.extend((0..count).map(|partition| TopicPartition::new(topic, partition)));
        }
        let committed = if partitions.is_empty() {
            Some(Vec::new())
        } else {
            log.committed(group, &partitions)?
        };
        let committed = committed
            .ok_or_else(|| Denial::Busy("the last redrive is still being committed".into()))?;
        let mut ends = BTreeMap::new();
        for (at, committed) in partitions.into_iter().zip(committed) {
            let range = log.offset_range(&at)?;
            let start = committed.map_or(range.start, |it| it.offset.clamp(range.start, range.end));
            if start < range.end {
                consumer.assign(&[(at.clone(), start)])?;
                ends.insert(at, range.end);
            }
        }
        Ok(ends)
    }
}

impl LetterRouter<'_> {
    /// Adds the fetched letters before the offset `end` to the outputs. Records that are not this
    /// application's dead letters are ignored.
    fn add_letters(&mut self, fetched: &Fetched, end: i64) -> Result<()> {
        for (letter, _) in fetched.records.iter().zip(&fetched.offsets).filter(|(_, at)| **at < end)
        {
            // The record's own headers come first. Weir's begin at the last `weir-error`.
            let headers = Vec::from_iter(letter.headers.iter());
            let Some(split) = headers.iter().rposition(|(name, _)| *name == b"weir-error") else {
                continue;
            };
            let added = headers[split..].iter().filter_map(|&(name, value)| {
                str::from_utf8(name).ok().zip(str::from_utf8(value?).ok())
            });
            let added = ErrorHeaders::from_iter(added);
            if added.get("weir-app") != Some(&&*self.plan.name) {
                continue;
            }
            let mut original_headers = HeadersBuf::default();
            for &(name, value) in &headers[..split] {
                original_headers.push(name, value);
            }
            let timestamp = added.get("weir-timestamp").and_then(|time| time.parse().ok());
            let timestamp = timestamp.unwrap_or(letter.timestamp).max(0);
            let record = Record { headers: original_headers.headers(), timestamp, ..letter };
            let routed = if added.contains_key("weir-omitted-bytes") {
                self.fetch_original(&added)?
                    .and_then(|original| self.route(original.get(0), &added))
            } else {
                self.route(record, &added)
            };
            let Some((to, routed)) = routed else {
                self.outcome.passed_over += 1;
                continue;
            };
            let record = routed.get(0);
            // A record that is too old for the topic's retention could be deleted before it is read.
            let age_check =
                self.inputs[&*to.topic].check_age(&to.topic, record.timestamp, (time::now(), true));
            age_check.map_err(|too_old| Denial::Conflict(too_old.to_string()))?;
            self.outputs.entry(to).or_default().push(record);
            self.outcome.sent += 1;
        }
        Ok(())
    }

    /// Fetches the source record of a letter that was too large to hold a copy. Returns `None` if the record
    /// that failed was not the source record itself, or if the source topic no longer has it.
    fn fetch_original(&self, added: &ErrorHeaders<'_>) -> Result<Option<Batch>> {
        let Some((at, offset)) = origin(added) else { return Ok(None) };
        let is_own_input =
            self.inputs.get(&*at.topic).is_some_and(|info| at.partition < info.partitions);
        if added.contains_key("weir-repartition") || !is_own_input {
            return Ok(None);
        }
        let mut found = None;
        if self.log.offset_range(&at)?.contains(&offset) {
            scan(self.log, (&at, offset..offset + 1), ScanTo::LastStable, |_, record| {
                found = Some(Batch::from_iter([record]));
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(found)
    }

    /// Returns the partition that a letter goes back to, and a batch with the one record to write there. Returns
    /// `None` if the letter is to be passed over. Anyone who can write the dead-letter topic can forge the
    /// `added` headers, so they only choose among the application's own inputs.
    fn route(
        &self,
        record: Record<'_>,
        added: &ErrorHeaders<'_>,
    ) -> Option<(TopicPartition, Batch)> {
        let origin = origin(added);
        let version = added.get("weir-version").and_then(|it| it.parse().ok()).unwrap_or(0);
        if added.contains_key("weir-retraction")
            || origin.as_ref().is_some_and(|(at, offset)| {
                self.plan.app_version.is_obsolete_record(version, (at, *offset))
            })
        {
            return None;
        }
        let topic = *added.get("weir-repartition").or(added.get("weir-topic"))?;
        let input = self.plan.inputs().find(|input| input.topic == topic)?;
        let info = self.inputs.get(topic)?;
        let partition = origin.as_ref().map_or(0, |(at, _)| at.partition % info.partitions);
        // A record for a repartition topic is wrapped in that topic's message format.
        let message;
        let (partition, record) = match input.receiver() {
            None => (partition, record),
            Some(receiver) => {
                let from = added
                    .get("weir-from")
                    .copied()
                    .filter(|from| receiver.sources.iter().any(|own| own.name == *from));
                if from.is_none() && receiver.shared_in_version.is_some() {
                    return None;
                }
                message = single_record_message(
                    record,
                    origin.as_ref().map(|(at, offset)| (at, *offset)),
                    from,
                );
                let sent =
                    Record { value: Some(&message), timestamp: time::now(), ..Record::default() };
                (record.partition(info.partitions, partition), sent)
            }
        };
        info.check(topic, &record, time::now()).ok()?;
        Some((TopicPartition::new(&input.topic, partition), Batch::from_iter([record])))
    }
}

/// The partition and offset of a letter's source record.
fn origin(added: &ErrorHeaders<'_>) -> Option<(TopicPartition, i64)> {
    let at =
        TopicPartition::new(added.get("weir-topic")?, added.get("weir-partition")?.parse().ok()?);
    Some((at, added.get("weir-offset")?.parse().ok()?))
}
