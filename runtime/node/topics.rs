//! Finds the topics that an application reads, and makes the ones that it writes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::Application;
use crate::codec::Registry;
use crate::log::{Log, Purpose, TopicInfo, Topics};
use crate::quota::Tab;
use crate::record::time::SystemClock;
use crate::sandbox::Usage;
use crate::state::{StateDb, Tuning};
use crate::task::{Codecs, DEFAULT_BATCH_SIZE, Ending, GlobalTable, Setup};
use crate::topology::{Declared, KeyFormat, Manifest, Node, Plan, Sink, Subtopology};

/// Describes a topic that must be there.
pub fn existing(log: &dyn Topics, topic: &str) -> Result<TopicInfo> {
    match log.describe(topic)? {
        Some(info) => Ok(info),
        None => Err(no_topic(topic, log.topics()?.iter().map(|(name, _)| name.as_str()))),
    }
}

fn no_topic<'a>(topic: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    match crate::format::nearest(topic, known) {
        Some(near) => anyhow!(
            "there is no topic `{topic}`; did you mean `{near}`? If not, make it with `weir topic create {topic}`"
        ),
        None => anyhow!(
            "there is no topic `{topic}`; make it with `weir topic create {topic}` or `weir produce {topic} FILE`"
        ),
    }
}

/// Describes a topic, and says whether it had to be created.
pub fn describe_or_create(
    log: &dyn Topics,
    topic: &str,
    partitions: u32,
    purpose: Purpose,
) -> Result<(TopicInfo, bool)> {
    if let Some(info) = log.describe(topic)? {
        return Ok((info, false));
    }
    let created = log.create(topic, partitions, purpose)?;
    Ok((log.describe(topic)?.ok_or_else(|| no_topic(topic, []))?, created))
}

/// Makes the topics whose partitions a manifest states, if they are missing.
pub fn provide_declared(log: &dyn Topics, manifest: &Manifest) -> Result<()> {
    manifest.declared_topics().try_for_each(|declared| {
        let (info, _) =
            describe_or_create(log, declared.topic, declared.partitions, declared.purpose)?;
        check_declared(&declared, info.partitions)
    })
}

pub fn check_declared(&Declared { topic, partitions, .. }: &Declared, actual: u32) -> Result<()> {
    ensure!(
        actual == partitions,
        "topic `{topic}` has {actual} partition(s), but the application says {partitions}; correct that, or leave it out"
    );
    Ok(())
}

/// Plans an application for the partitions that its topics have, and describes those that it reads.
pub fn plan(
    log: &dyn Log,
    application: &Application,
) -> Result<(Plan, HashMap<String, TopicInfo>)> {
    let Application { manifest, components, .. } = application;
    let mut topics = HashMap::new();
    for (topic, reader) in manifest.read_topics() {
        // Another tenant's topic is not to be suggested.
        let info = match manifest.edition.version {
            0 => existing(log, topic),
            _ => log.describe(topic)?.ok_or_else(|| no_topic(topic, [])),
        };
        topics.insert(topic.to_owned(), info.with_context(|| format!("{reader} cannot start"))?);
    }
    let plan =
        Plan::new(manifest, |file| components[file].functions(), |topic| topics[topic].partitions)?;
    Ok((plan, topics))
}

/// Makes the topics that an application writes, and sets it up for an endless run.
pub(super) fn provide(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    tab: &Arc<Tab>,
) -> Result<Setup> {
    let mut setup = provide_for_tasks(log, state, application, tuning, tab)?;
    let globals = setup.plan.globals.iter().filter_map(|input| Some((input, input.source()?)));
    let globals = globals.map(|table| GlobalTable::open(state, log, &setup, table));
    setup.globals = globals.collect::<Result<_>>()?;
    Ok(setup)
}

/// As [`provide`], but leaves the global tables alone, which may be in use.
pub(super) fn provide_for_tasks(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    tab: &Arc<Tab>,
) -> Result<Setup> {
    let (plan, mut topics) = plan(log, application)?;
    for subtopology in &plan.subtopologies {
        provide_written(log, subtopology, &mut topics)?;
    }
    let mut renewed = HashSet::new();
    for (topic, _) in plan.sources() {
        if state.note_topic(&format!("{}.{topic}.source", plan.group), &topics[topic].id)? {
            tracing::warn!(
                "topic {topic} was made anew since this node last read it, or the node has moved to another log; what was unread in the old one is left out"
            );
            renewed.insert(topic.to_owned());
        }
    }
    Ok(Setup {
        renewed,
        ..set_up((plan, topics), application, &application.registry, tuning, tab)?
    })
}

/// Given every topic of its plan.
pub(super) fn set_up(
    (plan, topics): (Plan, HashMap<String, TopicInfo>),
    application: &Application,
    registry: &Registry,
    tuning: &Tuning,
    tab: &Arc<Tab>,
) -> Result<Setup> {
    let usage =
        |(name, ..): (&str, _, _)| (name.to_owned(), Arc::new(Usage::new(tab.account.clone())));
    Ok(Setup {
        usage: plan.guests().map(usage).collect(),
        codecs: Codecs::open(&plan, registry)?,
        globals: Arc::default(),
        plan,
        components: application.components.clone(),
        topics,
        renewed: HashSet::new(),
        ending: None,
        is_throwaway: false,
        batch_size: DEFAULT_BATCH_SIZE,
        throttle: None,
        locate: None,
        clock: Arc::new(SystemClock),
        tuning: tuning.clone(),
        address: None,
        tab: tab.clone(),
        lookout: Arc::default(),
    })
}

fn provide_written(
    log: &dyn Log,
    subtopology: &Subtopology,
    topics: &mut HashMap<String, TopicInfo>,
) -> Result<()> {
    let Subtopology { inputs, nodes, tasks, .. } = subtopology;
    let repartitions = inputs.iter().filter(|input| input.receiver().is_some());
    let repartitions =
        repartitions.map(|input| (&input.topic, input.partitions, Purpose::Repartition));
    let changelogs = nodes
        .iter()
        .filter_map(|node| Some((node.changelog.as_ref()?, *tasks, Purpose::Changelog)));
    for (topic, partitions, purpose) in repartitions.chain(changelogs) {
        let (info, _) = describe_or_create(log, topic, partitions, purpose)?;
        check_internal(topic, &info, partitions, purpose)?;
        topics.insert(topic.clone(), info);
    }
    for topic in subtopology.written_topics() {
        let sink = nodes.iter().filter_map(Node::sink).find(|sink| sink.topic == topic);
        let (info, created) = describe_or_create(
            log,
            topic,
            *tasks,
            sink.map_or(Purpose::DeadLetters, |it| {
                if it.is_compacted { Purpose::Table } else { Purpose::Records }
            }),
        )?;
        if created {
            tracing::info!("created topic {topic} with {tasks} partition(s)");
        }
        let loses_windows = |sink: &Sink| {
            sink.feeds
                .iter()
                .any(|feed| feed.windows.is_some() && feed.key_format == KeyFormat::Text)
        };
        ensure!(
            !(info.compacted && sink.is_some_and(loses_windows)),
            "topic `{topic}` is compacted, and would keep only one window of each key; add \
             `key-format = \"windowed\"` to its sink, or in SQL WINDOWED_KEYS=TRUE"
        );
        topics.insert(topic.to_owned(), info);
    }
    Ok(())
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
    let partitions =
        Vec::from_iter(setup.plan.sources().flat_map(|(topic, _)| setup.partitions(topic)));
    let committed = log.last_committed(&setup.plan.group, &partitions)?;
    let (mut offsets, mut records) = (HashMap::new(), 0);
    for (partition, committed) in partitions.into_iter().zip(committed) {
        let range = log.watermarks(&partition)?;
        let start = committed.map_or(range.start, |committed| committed.offset);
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
