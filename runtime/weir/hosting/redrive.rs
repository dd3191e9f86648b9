//! Sends dead letters back to where they failed, each once.
//!
//! A group of its own keeps track of which have been sent, in the transaction that sends them. Its
//! offsets topic keeps that for good.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::operators::repartition::lone_message;
use weir_log::{
    Commit, Committed, Consumer, Event, Fetched, Guarantee, Log, Member, Output, ScanTo, Signal,
    TopicInfo, TopicPartition, scan,
};
use weir_model::record::{Batch, HeadersBuf, Record, time};
use weir_plan::Plan;

use super::{Access, AppId, Denial, Host};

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
    log: &'a dyn Log,
    plan: &'a Plan,
    inputs: BTreeMap<&'a str, TopicInfo>,
    outputs: BTreeMap<TopicPartition, Batch>,
    outcome: Redriven,
}

pub(super) fn redrive_group(group: &str) -> String {
    format!("{group}.redrive")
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
            .chain(plan.operators().map(|operator| &operator.on_error));
        let topics = BTreeSet::from_iter(policies.filter_map(|policy| policy.topic()));
        ensure!(
            !topics.is_empty(),
            Denial::Conflict(format!("{} has no `on-error` with a dead-letter topic", id.name))
        );
        if !is_operator {
            tenant.check_topics(Access::Read, topics.iter().copied())?;
        }
        let mut sorter = Sorter {
            log,
            plan: &plan,
            inputs: BTreeMap::new(),
            outputs: BTreeMap::new(),
            outcome: Redriven::default(),
        };
        for input in plan.inputs() {
            sorter.inputs.extend(log.describe(&input.topic)?.map(|info| (&*input.topic, info)));
        }
        let member = Member {
            group: redrive_group(&plan.group),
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
                sorter.sort(&fetched, end)?;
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
                producer.commit(&mut Commit { outputs, offsets, fence, ..Commit::default() })?;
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

impl Sorter<'_> {
    fn sort(&mut self, fetched: &Fetched, end: i64) -> Result<()> {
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
            let record = Record { headers: own.headers(), timestamp, ..letter };
            let routed = match added.contains_key("weir-omitted-bytes") {
                true => self
                    .pointed_at(&added)?
                    .and_then(|original| self.route(original.get(0), &added)),
                false => self.route(record, &added),
            };
            let Some((to, routed)) = routed else {
                self.outcome.passed_over += 1;
                continue;
            };
            let record = routed.get(0);
            let is_lasting =
                self.inputs[&*to.topic].check_age(&to.topic, record.timestamp, (time::now(), true));
            is_lasting.map_err(|too_old| Denial::Conflict(too_old.to_string()))?;
            self.outputs.entry(to).or_default().push(record);
            self.outcome.sent += 1;
        }
        Ok(())
    }

    /// The source record of a letter that only points at it, if that is what failed and is still there.
    fn pointed_at(&self, added: &BTreeMap<&str, &str>) -> Result<Option<Batch>> {
        let is_own = |(at, _): &(TopicPartition, i64)| {
            !added.contains_key("weir-repartition")
                && self.inputs.get(&*at.topic).is_some_and(|info| at.partition < info.partitions)
        };
        let Some((at, offset)) = origin(added).filter(is_own) else { return Ok(None) };
        let mut found = None;
        if self.log.offset_range(&at)?.contains(&offset) {
            scan(self.log, (&at, offset..offset + 1), ScanTo::LastStable, |_, record| {
                found = Some(Batch::from_iter([record]));
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(found)
    }

    /// Anyone who can write the letters' topic can forge `added`, so it only chooses among the
    /// application's own inputs.
    fn route(
        &self,
        record: Record<'_>,
        added: &BTreeMap<&str, &str>,
    ) -> Option<(TopicPartition, Batch)> {
        let (origin, message) = (origin(added), &mut Vec::new());
        let version = added.get("weir-version").and_then(|it| it.parse().ok()).unwrap_or(0);
        if added.contains_key("weir-retraction")
            || origin.as_ref().is_some_and(|(at, offset)| {
                self.plan.app_version.has_disowned(version, (at, *offset))
            })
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
        Some((TopicPartition::new(&input.topic, partition), Batch::from_iter([record])))
    }
}

/// The partition and offset of a letter's source record.
fn origin(added: &BTreeMap<&str, &str>) -> Option<(TopicPartition, i64)> {
    let at =
        TopicPartition::new(added.get("weir-topic")?, added.get("weir-partition")?.parse().ok()?);
    Some((at, added.get("weir-offset")?.parse().ok()?))
}
