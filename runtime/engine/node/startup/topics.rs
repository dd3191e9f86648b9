//! Finds the topics that an application reads, and makes the ones that it writes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};

use weir_log::{Log, Purpose, TopicInfo, Topics, describe_or_create};
use weir_model::codec::Registry;
use weir_model::quota::AppContext;
use weir_model::record::time::SystemClock;
use weir_plan::{Declared, KeyFormat, Manifest, OperatorSpec, Plan, Sink, Subtopology};
use weir_sandbox::Usage;
use weir_state::{StateDb, Tuning};

use crate::node::application::Application;
use crate::task::{Codecs, DEFAULT_BATCH_SIZE, Ending, GlobalTable, Setup};

/// Describes a topic that must be there.
pub fn existing(log: &dyn Topics, topic: &str) -> Result<TopicInfo> {
    match log.describe(topic)? {
        Some(info) => Ok(info),
        None => Err(no_topic(topic, log.topics()?.iter().map(|(name, _)| name.as_str()))),
    }
}

fn no_topic<'a>(topic: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    match weir_model::diagnostic::nearest(topic, known) {
        Some(near) => anyhow!(
            "there is no topic `{topic}`; did you mean `{near}`? If not, make it with `weir topic create {topic}`"
        ),
        None => anyhow!(
            "there is no topic `{topic}`; make it with `weir topic create {topic}` or `weir produce {topic} FILE`"
        ),
    }
}

/// Makes the topics whose partitions a manifest states, if they are missing.
pub fn provide_declared(
    log: &dyn Topics,
    manifest: &Manifest,
    app_context: &AppContext,
) -> Result<()> {
    manifest.declared_topics().try_for_each(|declared| {
        let (info, created) =
            describe_or_create(log, declared.topic, declared.partitions, declared.purpose)?;
        if created {
            app_context.created_topics.lock().insert(declared.topic.to_owned());
        }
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
        let info = match manifest.app_version.is_standalone {
            true => existing(log, topic),
            false => log.describe(topic)?.ok_or_else(|| no_topic(topic, [])),
        };
        topics.insert(topic.to_owned(), info.with_context(|| format!("{reader} cannot start"))?);
    }
    let plan =
        Plan::new(manifest, |file| components[file].functions(), |topic| topics[topic].partitions)?;
    Ok((plan, topics))
}

/// Makes the topics that an application writes, and sets it up for an endless run.
pub(crate) fn provide(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    app_context: &Arc<AppContext>,
) -> Result<Setup> {
    let mut setup = provide_for_tasks(log, state, application, tuning, app_context)?;
    let globals = setup.plan.globals.iter().filter_map(|input| Some((input, input.source()?)));
    let globals = globals.map(|table| GlobalTable::open(state, log, &setup, table));
    setup.globals = globals.collect::<Result<_>>()?;
    Ok(setup)
}

/// As [`provide`], but leaves the global tables alone, which may be in use.
pub(crate) fn provide_for_tasks(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    app_context: &Arc<AppContext>,
) -> Result<Setup> {
    let (plan, mut topics) = plan(log, application)?;
    for (input, _) in plan.read_topics().filter(|(_, source)| source.is_table) {
        topics[&input.topic].check_settings_known(&input.topic)?;
    }
    for subtopology in &plan.subtopologies {
        provide_written(log, subtopology, &mut topics)?;
    }
    if let Some(topic) = plan.late_topic() {
        let (info, _) = describe_or_create(log, &topic, 1, Purpose::LateRecords)?;
        info.check_internal(&topic, Purpose::LateRecords)?;
        topics.insert(topic, info);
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
        ..set_up((plan, topics), application, &application.registry, tuning, app_context)?
    })
}

/// Given every topic of its plan.
pub(crate) fn set_up(
    (plan, topics): (Plan, HashMap<String, TopicInfo>),
    application: &Application,
    registry: &Registry,
    tuning: &Tuning,
    app_context: &Arc<AppContext>,
) -> Result<Setup> {
    let usage = |(name, ..): (&str, _, _)| {
        (name.to_owned(), Arc::new(Usage::new(app_context.account.clone())))
    };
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
        wall_clock: Arc::new(SystemClock),
        tuning: tuning.clone(),
        node_id: String::new(),
        address: None,
        app_context: app_context.clone(),
        debug_hooks: Arc::default(),
        commit_limit: Arc::new(usize::MAX.into()),
    })
}

fn provide_written(
    log: &dyn Log,
    subtopology: &Subtopology,
    topics: &mut HashMap<String, TopicInfo>,
) -> Result<()> {
    let Subtopology { inputs, operators, tasks, .. } = subtopology;
    let repartitions = inputs.iter().filter(|input| input.receiver().is_some());
    let repartitions =
        repartitions.map(|input| (&input.topic, input.partitions, Purpose::Repartition));
    let changelogs = operators
        .iter()
        .filter_map(|operator| Some((operator.changelog.as_ref()?, *tasks, Purpose::Changelog)));
    for (topic, partitions, purpose) in repartitions.chain(changelogs) {
        let (info, _) = describe_or_create(log, topic, partitions, purpose)?;
        check_internal(topic, &info, partitions, purpose)?;
        topics.insert(topic.clone(), info);
    }
    for topic in subtopology.written_topics() {
        let sink = operators.iter().filter_map(OperatorSpec::sink).find(|sink| sink.topic == topic);
        let purpose = match sink {
            Some(sink) if sink.is_compacted => Purpose::Table,
            Some(_) => Purpose::Records,
            None => Purpose::DeadLetters,
        };
        let (info, created) = describe_or_create(log, topic, *tasks, purpose)?;
        if created {
            tracing::info!("created topic {topic} with {tasks} partition(s)");
        }
        info.check_settings_known(topic)?;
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
         which would part keys from their state; start its step afresh with --reset STEP, or on a server \
         with `weir reset`",
        info.partitions
    );
    info.check_internal(topic, purpose)
}

/// Whether any of a plan's changelogs exists, as after the application has first been started.
pub fn has_state(log: &dyn Log, plan: &Plan) -> Result<bool> {
    for changelog in plan.operators().filter_map(|operator| operator.changelog.as_ref()) {
        if log.identify(changelog)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fixes where a bounded run ends, and estimates how many records lie before that.
pub(crate) fn ending(log: &dyn Log, setup: &Setup, for_good: bool) -> Result<(Ending, u64)> {
    let partitions =
        Vec::from_iter(setup.plan.sources().flat_map(|(topic, _)| setup.partitions(topic)));
    let committed = log.last_committed(&setup.plan.group, &partitions)?;
    let (mut offsets, mut records) = (HashMap::new(), 0);
    for (partition, committed) in partitions.into_iter().zip(committed) {
        let range = log.offset_range(&partition)?;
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
pub(crate) fn is_all_committed(log: &dyn Log, setup: &Setup, ending: &Ending) -> Result<bool> {
    let partitions = Vec::from_iter(
        setup.tasks().flat_map(|id| setup.inputs(id)).map(|(_, partition)| partition),
    );
    let Some(committed) = log.committed(&setup.plan.group, &partitions)? else { return Ok(false) };
    for (partition, committed) in partitions.iter().zip(committed) {
        let end = match ending.offsets.get(partition) {
            Some(&end) => end,
            None => log.offset_range(partition)?.end,
        };
        if committed.is_none_or(|committed| committed.offset < end) {
            return Ok(false);
        }
    }
    Ok(true)
}
