//! Finds the topics that an application reads, and makes the ones that it writes.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::log::{Log, Purpose, TopicInfo, TopicPartition};
use crate::task::{Ending, Setup};
use crate::topology::{Layout, Plan};

/// Describes a topic that must be there.
pub fn existing(log: &dyn Log, topic: &str) -> Result<TopicInfo> {
    if let Some(info) = log.describe(topic)? {
        return Ok(info);
    }
    let topics = log.topics()?;
    match crate::format::nearest(topic, topics.iter().map(|(name, _)| name.as_str())) {
        Some(near) => bail!(
            "there is no topic `{topic}`; did you mean `{near}`? If not, make it with `weir topic create {topic}`"
        ),
        None => bail!(
            "there is no topic `{topic}`; make it with `weir topic create {topic}` or `weir produce {topic} FILE`"
        ),
    }
}

/// Describes a topic, and says whether it had to be created.
pub fn describe_or_create(
    log: &dyn Log,
    topic: &str,
    partitions: u32,
    purpose: Purpose,
) -> Result<(TopicInfo, bool)> {
    if let Some(info) = log.describe(topic)? {
        return Ok((info, false));
    }
    let created = log.create(topic, partitions, purpose)?;
    Ok((existing(log, topic)?, created))
}

pub(super) fn provide(log: &dyn Log, plan: &Plan) -> Result<(Layout, HashMap<String, TopicInfo>)> {
    let mut topics = HashMap::new();
    for input in plan.inputs().filter(|input| input.source().is_some()) {
        let info = existing(log, &input.topic)
            .with_context(|| format!("source `{}` cannot start", input.name))?;
        topics.insert(input.topic.clone(), info);
    }
    let layout = Layout::new(plan, |topic| topics[topic].partitions)?;

    for (subtopology, &tasks) in plan.subtopologies.iter().zip(&layout.tasks) {
        let repartitions = subtopology.inputs.iter().filter(|input| input.source().is_none());
        let repartitions = repartitions.map(|input| (&input.topic, Purpose::Repartition));
        let changelogs = subtopology
            .nodes
            .iter()
            .filter_map(|node| Some((node.changelog.as_ref()?, Purpose::Changelog)));
        for (topic, purpose) in repartitions.chain(changelogs) {
            let (info, _) = describe_or_create(log, topic, tasks, purpose)?;
            check_internal(topic, &info, tasks, purpose)?;
            topics.insert(topic.clone(), info);
        }
        for (topic, _) in subtopology.written_topics() {
            let is_sink = subtopology.nodes.iter().any(|node| node.sink_topic() == Some(topic));
            let purpose = if is_sink { Purpose::Records } else { Purpose::DeadLetters };
            let (info, created) = describe_or_create(log, topic, tasks, purpose)?;
            if created {
                tracing::info!("created topic {topic} with {tasks} partition(s)");
            }
            topics.insert(topic.to_owned(), info);
        }
    }
    Ok((layout, topics))
}

fn check_internal(topic: &str, info: &TopicInfo, tasks: u32, purpose: Purpose) -> Result<()> {
    ensure!(
        info.partitions == tasks,
        "topic `{topic}` has {} partitions, but the application's sources now call for {tasks}, \
         which would part keys from their state; run under another --name to start afresh",
        info.partitions
    );
    if info.compacted != (purpose == Purpose::Changelog) {
        let policy = if info.compacted { "delete" } else { "compact" };
        tracing::warn!(
            "topic {topic} should have cleanup.policy={policy}, or it may lose or pile up records"
        );
    }
    Ok(())
}

/// Fixes where a bounded run ends, and estimates how many records lie before that.
pub(super) fn ending(log: &dyn Log, setup: &Setup, for_good: bool) -> Result<(Ending, u64)> {
    let partitions = setup.plan.sources().flat_map(|(topic, _)| {
        (0..setup.topics[topic].partitions).map(|partition| TopicPartition::new(topic, partition))
    });
    let partitions = Vec::from_iter(partitions);
    let committed = log.committed(&setup.plan.group, &partitions)?.unwrap_or_default();
    let (mut offsets, mut records) = (HashMap::new(), 0);
    for (index, partition) in partitions.into_iter().enumerate() {
        let range = log.watermarks(&partition)?;
        let start = committed
            .get(index)
            .and_then(Option::as_ref)
            .map_or(range.start, |committed| committed.offset);
        records += u64::try_from(range.end - start).unwrap_or(0);
        offsets.insert(partition, range.end);
    }
    Ok((Ending { offsets, for_good }, records))
}

/// Whether the whole group, on whichever nodes, has committed all the input of a bounded run.
///
/// Offsets are read before the ends of repartitions, so a commit that moved the first has already
/// moved the second.
pub(super) fn is_all_committed(log: &dyn Log, setup: &Setup, ending: &Ending) -> Result<bool> {
    let partitions = Vec::from_iter(
        setup.tasks().flat_map(|id| setup.inputs(id)).map(|(_, partition)| partition),
    );
    let Some(committed) = log.committed(&setup.plan.group, &partitions)? else { return Ok(false) };
    for (partition, committed) in partitions.iter().zip(committed) {
        let end = match ending.offsets.get(partition) {
            Some(&end) => end,
            None => log.watermarks(partition)?.end,
        };
        if committed.is_none_or(|committed| committed.offset < end) {
            return Ok(false);
        }
    }
    Ok(true)
}
