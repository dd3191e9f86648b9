//! Finds the topics that an application reads, creates the topics that it writes, and builds its `Setup`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};

use weir_log::{Log, TopicInfo, TopicPurpose, Topics, describe_or_create};
use weir_model::codec::SchemaRegistry;
use weir_model::quota::AppContext;
use weir_model::record::time::SystemClock;
use weir_plan::{DeclaredTopic, KeyFormat, Manifest, OperatorSpec, Plan, Sink, Subtopology};
use weir_sandbox::Usage;
use weir_state::{StateDb, Tuning};

use crate::node::application::Application;
use crate::task::{Codecs, DEFAULT_BATCH_SIZE, GlobalTable, RunBounds, Setup, cache_budget};

/// Describes a topic that must exist. The error for a missing topic suggests a similar name.
pub fn describe_existing(log: &dyn Topics, topic: &str) -> Result<TopicInfo> {
    if let Some(info) = log.describe(topic)? {
        return Ok(info);
    }
    let known = log.topics()?;
    let others = known.iter().map(|(name, _)| name.as_str()).filter(|&name| name != topic);
    // A broker may only now have heard of a new topic.
    log.describe(topic)?.ok_or_else(|| missing_topic_error(topic, others))
}

fn missing_topic_error<'a>(topic: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    match weir_model::diagnostic::nearest(topic, known) {
        Some(near) => anyhow!(
            "there is no topic `{topic}`; did you mean `{near}`? If not, make it with `weir topic create {topic}`"
        ),
        None => anyhow!(
            "there is no topic `{topic}`; make it with `weir topic create {topic}` or `weir produce {topic} FILE`"
        ),
    }
}

/// Creates the missing topics among those whose partition counts a manifest declares, and checks the others.
pub fn create_declared_topics(
    log: &dyn Topics,
    manifest: &Manifest,
    app_context: &AppContext,
) -> Result<()> {
    for declared in manifest.declared_topics() {
        let (info, created) =
            describe_or_create(log, declared.topic, declared.partitions, declared.purpose)?;
        if created {
            app_context.created_topics.lock().insert(declared.topic.to_owned());
        }
        check_declared_partitions(&declared, info.partitions)?;
    }
    Ok(())
}

/// Fails if a topic's `actual` partition count is not the count that the manifest declares.
pub fn check_declared_partitions(
    &DeclaredTopic { topic, partitions, .. }: &DeclaredTopic,
    actual: u32,
) -> Result<()> {
    ensure!(
        actual == partitions,
        "topic `{topic}` has {actual} partition(s), but the application says {partitions}; correct that, or leave it out"
    );
    Ok(())
}

/// Plans an application for the partitions that its topics have, and describes the topics that it reads.
pub fn plan_application(
    log: &dyn Log,
    application: &Application,
) -> Result<(Plan, HashMap<String, TopicInfo>)> {
    let Application { manifest, components, .. } = application;
    let mut topics = HashMap::new();
    for (topic, reader) in manifest.read_topics() {
        let info = if manifest.app_version.is_standalone {
            describe_existing(log, topic)
        } else {
            // On a server, the error suggests no similar name, since that might be another tenant's topic.
            log.describe(topic)?.ok_or_else(|| missing_topic_error(topic, []))
        };
        topics.insert(topic.to_owned(), info.with_context(|| format!("{reader} cannot start"))?);
    }
    let plan =
        Plan::new(manifest, |file| components[file].functions(), |topic| topics[topic].partitions)?;
    Ok((plan, topics))
}

/// Creates the topics that an application writes, opens its global tables, and returns the setup for a run
/// with no end.
pub(crate) fn set_up(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    app_context: &Arc<AppContext>,
) -> Result<Setup> {
    let mut setup = set_up_tasks(log, state, application, tuning, app_context)?;
    let globals =
        setup.plan.global_tables.iter().filter_map(|input| Some((input, input.source()?)));
    let globals = globals.map(|table| GlobalTable::open(state, log, &setup, table));
    setup.globals = globals.collect::<Result<_>>()?;
    Ok(setup)
}

/// Does as [`set_up`], but opens no global tables, since the running version may be using them.
pub(crate) fn set_up_tasks(
    log: &dyn Log,
    state: &StateDb,
    application: &Application,
    tuning: &Tuning,
    app_context: &Arc<AppContext>,
) -> Result<Setup> {
    let (plan, mut topics) = plan_application(log, application)?;
    for (input, _) in plan.read_topics().filter(|(_, source)| source.is_table) {
        topics[&input.topic].check_settings_known(&input.topic)?;
    }
    for subtopology in &plan.subtopologies {
        create_written_topics(log, subtopology, &mut topics)?;
    }
    if let Some(topic) = plan.late_topic() {
        let (info, _) = describe_or_create(log, &topic, 1, TopicPurpose::LateRecords)?;
        info.check_internal(&topic, TopicPurpose::LateRecords)?;
        topics.insert(topic, info);
    }
    let mut recreated = HashSet::new();
    for (topic, _) in plan.sources() {
        if state.record_topic_id(&format!("{}.{topic}.source", plan.group), &topics[topic].id)? {
            tracing::warn!(
                "topic {topic} was re-created since this node last read it, or the node has moved to another log; what was unread in the old one is left out"
            );
            recreated.insert(topic.to_owned());
        }
    }
    let setup = build_setup(plan, topics, application, &application.registry, tuning, app_context)?;
    Ok(Setup { recreated_topics: recreated, ..setup })
}

/// Builds a setup with default options, and creates no topic. `topics` must describe every topic of the plan.
pub(crate) fn build_setup(
    plan: Plan,
    topics: HashMap<String, TopicInfo>,
    application: &Application,
    registry: &SchemaRegistry,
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
        cache_budget: cache_budget(&plan, tuning),
        plan,
        components: application.components.clone(),
        topics,
        recreated_topics: HashSet::new(),
        bounds: None,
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

/// Creates and checks a subtopology's internal topics and the topics that it writes, and adds them to `topics`.
fn create_written_topics(
    log: &dyn Log,
    subtopology: &Subtopology,
    topics: &mut HashMap<String, TopicInfo>,
) -> Result<()> {
    let Subtopology { inputs, operators, task_count: tasks, .. } = subtopology;
    let repartitions = inputs.iter().filter(|input| input.receiver().is_some());
    let repartitions =
        repartitions.map(|input| (&*input.topic, input.partitions, TopicPurpose::Repartition));
    let changelogs = subtopology.changelog_topics().into_iter();
    let changelogs = changelogs.map(|topic| (topic, *tasks, TopicPurpose::Changelog));
    for (topic, partitions, purpose) in repartitions.chain(changelogs) {
        let (info, _) = describe_or_create(log, topic, partitions, purpose)?;
        check_internal(topic, &info, partitions, purpose)?;
        topics.insert(topic.to_owned(), info);
    }
    for topic in subtopology.written_topics() {
        let sink = operators.iter().filter_map(OperatorSpec::sink).find(|sink| sink.topic == topic);
        let purpose = match sink {
            Some(sink) if sink.is_compacted => TopicPurpose::Table,
            Some(_) => TopicPurpose::Records,
            None => TopicPurpose::DeadLetters,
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

/// Fails unless an internal topic has one partition for each task, and the settings for its purpose.
fn check_internal(topic: &str, info: &TopicInfo, tasks: u32, purpose: TopicPurpose) -> Result<()> {
    ensure!(
        info.partitions == tasks,
        "topic `{topic}` has {} partitions, but the application's sources now call for {tasks}, \
         which would part keys from their state; start its step afresh with --reset STEP, or on a server \
         with `weir reset`",
        info.partitions
    );
    info.check_internal(topic, purpose)
}

/// Whether any of a plan's changelogs exists, which is so once the application has been started.
pub fn has_state(log: &dyn Log, plan: &Plan) -> Result<bool> {
    for changelog in plan.operators().filter_map(OperatorSpec::changelog_topic) {
        if log.identify(changelog)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the end offsets at which a bounded run stops, and an estimate of how many records it will read.
pub(crate) fn find_ending(
    log: &dyn Log,
    setup: &Setup,
    for_good: bool,
) -> Result<(RunBounds, u64)> {
    let partitions =
        Vec::from_iter(setup.plan.sources().flat_map(|(topic, _)| setup.partitions(topic)));
    let committed = log.last_committed(&setup.plan.group, &partitions)?;
    let mut offsets = HashMap::new();
    let mut records = 0;
    for (partition, committed) in partitions.into_iter().zip(committed) {
        let range = log.offset_range(&partition)?;
        let start = committed.map_or(range.start, |committed| committed.offset);
        records += u64::try_from(range.end.saturating_sub(start)).unwrap_or(0);
        offsets.insert(partition, range.end);
    }
    Ok((RunBounds { offsets, for_good }, records))
}

/// Whether the whole group, on whichever nodes, has committed all the input of a bounded run.
///
/// The committed offsets are read before the end offsets of repartition topics. So any commit that shows in
/// the committed offsets has already moved those end offsets.
pub(crate) fn is_all_committed(log: &dyn Log, setup: &Setup, ending: &RunBounds) -> Result<bool> {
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
