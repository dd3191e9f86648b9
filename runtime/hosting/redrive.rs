//! Sends dead letters back to where they failed, each once.
//!
//! A group of its own keeps track of which have been sent, in the transaction that sends them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Access, AppId, Denial, Host};
use crate::log::{
    Commit, Committed, Consumer, Event, Fetched, Guarantee, Member, Output, Signal, TopicInfo,
    TopicPartition,
};
use crate::operators::repartition::lone_message;
use crate::record::{Batch, HeadersBuf, Record, time};
use crate::topology::Plan;

/// For one request. What is left then is for the next.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Redriven {
    pub sent: u64,
    /// Letters that cannot go back, and those of records that a reset has had read again.
    pub passed_over: u64,
    /// Whether it stopped before the end of the letters that there were.
    pub has_more: bool,
}

/// Sorts letters by where they go.
struct Sorter<'a> {
    plan: &'a Plan,
    inputs: BTreeMap<&'a str, TopicInfo>,
    outputs: BTreeMap<TopicPartition, Batch>,
    outcome: Redriven,
}

impl Host {
    /// Unless it is for the operator, the tenant must be able to read the letters, and to write
    /// the topics that they go back to.
    pub fn redrive(&self, id: &AppId, is_operator: bool) -> Result<Redriven> {
        let (tenant, seat, log) =
            (self.tenant(&id.tenant)?, self.seat(&id.tenant), &*self.node.log);
        let busy = || Denial::Busy("another redrive is under way".into());
        let _redriving = seat.redriving.try_lock().ok_or_else(busy)?;
        let (_, plan) = tenant.app(&id.name)?.current.plan(&id.name)?;
        let policies = plan
            .inputs()
            .map(|input| &input.on_error)
            .chain(plan.nodes().map(|node| &node.on_error));
        let topics = BTreeSet::from_iter(policies.filter_map(|policy| policy.topic()));
        ensure!(
            !topics.is_empty(),
            Denial::Conflict(format!("{} has no `on-error` with a dead-letter topic", id.name))
        );
        if !is_operator {
            tenant.check_topics(Access::Read, topics.iter().copied())?;
        }
        let mut sorter = Sorter {
            plan: &plan,
            inputs: BTreeMap::new(),
            outputs: BTreeMap::new(),
            outcome: Redriven::default(),
        };
        for input in plan.inputs() {
            sorter.inputs.extend(log.describe(&input.topic)?.map(|info| (&*input.topic, info)));
        }
        let member = Member {
            group: format!("{}.redrive", plan.group),
            node: self.node.data.node_id().to_owned(),
            partitions: 1,
            guarantee: Guarantee::ExactlyOnce,
            is_one_of_many: false,
            max_message_bytes: sorter
                .inputs
                .values()
                .map(|info| info.max_message_bytes)
                .min()
                .unwrap_or(1 << 20),
        };
        let (signal, deadline) = (Arc::<Signal>::default(), Instant::now() + PATIENCE);
        let (mut consumer, mut producer) = log.join(&member, signal.clone())?;
        let poll = |consumer: &mut dyn Consumer| {
            let events = consumer.poll()?;
            signal.wait(Duration::from_millis(if events.is_empty() { 50 } else { 0 }));
            anyhow::Ok(events)
        };
        while !poll(&mut *consumer)?
            .iter()
            .any(|event| matches!(event, Event::Assigned(own) if own.contains(&0)))
        {
            ensure!(Instant::now() < deadline, busy());
        }
        let mut ends = self.begin_reading(&member.group, &topics, &mut *consumer)?;
        while !ends.is_empty() && Instant::now() < deadline {
            if seat.account.output_paid_at() > time::now() {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
            for event in poll(&mut *consumer)? {
                let Event::Fetched(at, fetched) = event else { bail!(busy()) };
                let Some((&end, next)) = ends.get(&at).zip(fetched.next_offset()) else { continue };
                sorter.sort(&fetched, end);
                let outputs = std::mem::take(&mut sorter.outputs).into_iter();
                let outputs = Vec::from_iter(outputs.map(|(to, records)| Output { to, records }));
                let sources =
                    outputs.iter().filter(|output| !is_operator && !output.to.is_internal());
                tenant.check_topics(Access::Write, sources.map(|output| &*output.to.topic))?;
                seat.account.take_output(
                    outputs.iter().map(|it| it.records.size() as u64).sum(),
                    time::now(),
                );
                let offsets = vec![(
                    at.clone(),
                    Committed { offset: next.min(end), metadata: String::new() },
                )];
                let fence = Some(consumer.fence().ok_or_else(busy)?);
                producer.commit(&Commit { outputs, changes: Vec::new(), offsets, fence })?;
                if next >= end || fetched.caught_up_at.is_some() {
                    ends.remove(&at);
                }
            }
        }
        Ok(Redriven { has_more: !ends.is_empty(), ..sorter.outcome })
    }

    /// Returns the present end of each partition that has letters to send.
    fn begin_reading(
        &self,
        group: &str,
        topics: &BTreeSet<&str>,
        consumer: &mut dyn Consumer,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let (log, mut all, mut ends) = (&*self.node.log, Vec::new(), BTreeMap::new());
        for topic in topics {
            let partitions = log.identify(topic)?.map_or(0, |(_, partitions)| partitions);
            all.extend((0..partitions).map(|partition| TopicPartition::new(topic, partition)));
        }
        let committed = if all.is_empty() { Some(Vec::new()) } else { log.committed(group, &all)? };
        let committed = committed
            .ok_or_else(|| Denial::Busy("the last redrive is still being committed".into()))?;
        for (at, committed) in all.into_iter().zip(committed) {
            let range = log.watermarks(&at)?;
            let start = committed.map_or(range.start, |it| it.offset.clamp(range.start, range.end));
            if start < range.end {
                consumer.assign(&[(at.clone(), start)])?;
                ends.insert(at, range.end);
            }
        }
        Ok(ends)
    }
}

impl Sorter<'_> {
    fn sort(&mut self, fetched: &Fetched, end: i64) {
        for (letter, _) in fetched.records.iter().zip(&fetched.offsets).filter(|(_, at)| **at < end)
        {
            let headers = Vec::from_iter(letter.headers.iter());
            let Some(first) = headers.iter().rposition(|(name, _)| *name == b"weir-error") else {
                continue;
            };
            let added = headers[first..].iter().filter_map(|&(name, value)| {
                str::from_utf8(name).ok().zip(str::from_utf8(value?).ok())
            });
            let added = BTreeMap::from_iter(added);
            if added.get("weir-app") != Some(&&*self.plan.name) {
                continue;
            }
            let mut own = HeadersBuf::default();
            headers[..first].iter().for_each(|&(name, value)| own.push(name, value));
            let timestamp = added.get("weir-timestamp").and_then(|time| time.parse().ok());
            let timestamp = timestamp.unwrap_or(letter.timestamp).max(0);
            match self.send(Record { headers: own.headers(), timestamp, ..letter }, &added) {
                Some(()) => self.outcome.sent += 1,
                None => self.outcome.passed_over += 1,
            }
        }
    }

    /// Anyone who can write the letters' topic can forge `added`, so it only chooses among the
    /// application's own inputs.
    fn send(&mut self, record: Record<'_>, added: &BTreeMap<&str, &str>) -> Option<()> {
        let number = |name: &str| added.get(name)?.parse::<u32>().ok();
        let origin = || {
            Some((
                TopicPartition::new(added.get("weir-topic")?, number("weir-partition")?),
                added.get("weir-offset")?.parse().ok()?,
            ))
        };
        let (origin, message) = (origin(), &mut Vec::new());
        let version = number("weir-version").unwrap_or(0);
        if added.contains_key("weir-retraction")
            || origin
                .as_ref()
                .is_some_and(|(at, offset)| self.plan.edition.has_disowned(version, (at, *offset)))
        {
            return None;
        }
        let topic = *added.get("weir-repartition").or(added.get("weir-topic"))?;
        let (input, info) =
            (self.plan.inputs().find(|input| input.topic == topic)?, self.inputs.get(topic)?);
        let partition = origin.as_ref().map_or(0, |(at, _)| at.partition % info.partitions);
        let (partition, record) = match input.receiver() {
            None => (partition, record),
            Some(receiver) => {
                let from = added
                    .get("weir-from")
                    .copied()
                    .filter(|from| receiver.sources.iter().any(|own| own == from));
                *message =
                    lone_message(record, origin.as_ref().map(|(at, offset)| (at, *offset)), from);
                let sent =
                    Record { value: Some(message), timestamp: time::now(), ..Record::default() };
                (record.partition(info.partitions, partition), sent)
            }
        };
        info.check(topic, &record, time::now()).ok()?;
        self.outputs.entry(TopicPartition::new(&input.topic, partition)).or_default().push(record);
        Some(())
    }
}
