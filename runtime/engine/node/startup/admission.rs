//! Checks a standalone application against the state that its last run has left, as a deploy does on a
//! server, and decides which version the application runs as.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use weir_log::{Log, TopicPartition, Unavailable};
use weir_model::quota::AppContext;
use weir_plan::{
    AppVersion, Incompatible, Input, OperatorSpec, Plan, StateLayout, check_compatibility,
    retired_repartitions, rewind_fresh_tables,
};

use super::obsolete_stores::delete_obsolete_stores;
use super::resets::Resets;
use super::scattered::find_scattered_sources;
use super::stored_plan::StoredPlan;
use super::{drain, topics};
use crate::node::Node;
use crate::node::application::Application;
use crate::task::CommittedProgress;

/// How long to wait for a group to become empty. A node that was killed stays in its group for its session
/// timeout, by default 10 seconds.
const EMPTY_GROUP_TIMEOUT: Duration = Duration::from_secs(20);

const MEMBER_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How many times admission is tried while Kafka does not answer.
const MAX_TRIES: usize = 5;

/// A change from the version that last ran to the next version, which is compatible with its state.
struct VersionChange {
    old_plan: Plan,
    new_plan: Plan,
    /// The requested resets that take effect.
    resets: Resets,
}

impl Node {
    /// Refuses an application that would orphan or misread the state that an earlier run has left. Otherwise
    /// this stores in the log what is about to run, and gives the application the version to run as.
    pub fn admit(
        &self,
        application: &mut Application,
        resets: &Resets,
        app_context: &AppContext,
    ) -> Result<()> {
        for _ in 0..MAX_TRIES {
            match self.try_admit(application, resets, app_context) {
                Ok(app_version) => {
                    application.manifest.app_version = app_version.clone();
                    application.plan.app_version = app_version;
                    return Ok(());
                }
                Err(error) if error.is::<Unavailable>() => {}
                Err(error) => return Err(error),
            }
        }
        Err(Unavailable.into())
    }

    fn try_admit(
        &self,
        application: &Application,
        requested: &Resets,
        app_context: &AppContext,
    ) -> Result<AppVersion> {
        let log = &*self.log;
        let Plan { name, group, .. } = &application.plan;

        // Describe what is about to run.
        topics::create_declared_topics(log, &application.manifest, app_context)?;
        let (plan, read_topics) = topics::plan_application(log, application)?;
        let partitions = read_topics.into_iter().map(|(topic, info)| (topic, info.partitions));
        let mut next = StoredPlan::new(application, BTreeMap::from_iter(partitions), requested)?;

        // Find what ran last. The sinks' topics are looked at first, because another node stores its plan
        // before it creates them.
        note_missing_sink_topics(log, &plan, app_context)?;
        let stored = StoredPlan::read(log, group)?;
        if let Some(last) = &stored {
            app_context.created_topics.lock().extend(last.created_topics.iter().cloned());
        }
        next.created_topics = app_context.created_topics.lock().clone();
        let (last, new_resets) = match stored {
            // A node that restarts with the same flags, or a second node, resets nothing again.
            Some(last) if last.has_same_manifest(&next) && last.resets == *requested => {
                requested.report(&Resets::default());
                return Ok(last.app_version);
            }
            Some(last) => {
                let new_resets = requested.without(&last.resets);
                (last, new_resets)
            }
            None => (assume_last_plan(log, &plan, &mut next)?, requested.clone()),
        };

        // Check the change, and store its result.
        let change = plan_change(name, &last, &mut next, requested, new_resets)?;
        coordinate_with_group(log, &change, &last.app_version, &mut next.app_version)?;
        next.write(log, group)?;
        requested.report(&change.resets);
        if !change.resets.steps.is_empty() {
            self.delete_obsolete_state(&change.new_plan)?;
        }
        Ok(next.app_version)
    }

    /// Deletes the shards and the internal topics that resets have left behind.
    fn delete_obsolete_state(&self, plan: &Plan) -> Result<()> {
        let Plan { name, app_version, .. } = plan;
        let is_obsolete = |topic: &str| app_version.is_obsolete_topic(name, topic);
        self.state()?.delete_shards(&format!("{}.", app_version.group(name)), is_obsolete)?;
        for (topic, _) in self.log.topics()?.iter().filter(|(topic, _)| is_obsolete(topic)) {
            if let Err(error) = self.log.delete(topic) {
                tracing::warn!("{error:#}; nothing needs that topic any more");
            }
        }
        if let Err(error) = delete_obsolete_stores(&*self.log, plan) {
            tracing::warn!("{error:#}; nothing needs that state any more");
        }
        Ok(())
    }
}

/// Counts each sink's topic that does not exist yet as created for the application, since the run will
/// create it.
fn note_missing_sink_topics(log: &dyn Log, plan: &Plan, app_context: &AppContext) -> Result<()> {
    for sink in plan.operators().filter_map(OperatorSpec::sink) {
        let mut created_topics = app_context.created_topics.lock();
        if log.describe(&sink.topic)?.is_none() {
            created_topics.insert(sink.topic.clone());
        }
    }
    Ok(())
}

/// Returns a stand-in for the last plan when the log has none: a copy of `next`. If this is the first run,
/// the sources that need a repartition and the steps that share topics are found first, and noted in both.
fn assume_last_plan(log: &dyn Log, plan: &Plan, next: &mut StoredPlan) -> Result<StoredPlan> {
    if topics::has_state(log, plan)? {
        // Format 1 kept no plan, so its state is taken to be this manifest's.
        tracing::warn!(
            "an earlier release has left state but no plan, so this manifest is taken to be the one that ran"
        );
    } else {
        next.app_version.scattered = find_scattered_sources(log, plan)?;
        next.plan(&plan.name)?.1.share_topics(&mut next.app_version, |_| true);
    }
    Ok(next.clone())
}

/// Makes `next` the version after `last`, and fails if it is not compatible with the state of `last`.
///
/// `resets` are those of the `requested` resets that the last run was not given. A flag that the last run had
/// too may just have been left in place, so such a flag takes effect only if this change needs it.
fn plan_change(
    name: &str,
    last: &StoredPlan,
    next: &mut StoredPlan,
    requested: &Resets,
    mut resets: Resets,
) -> Result<VersionChange> {
    let (old_manifest, old_plan) =
        last.plan(name).context("cannot plan the manifest that last ran")?;
    let old_layout = StateLayout::of(&old_manifest, &old_plan);

    let (trial_layout, _) = plan_next_version(name, (last, &old_layout), next, &resets.steps)?;
    let conflicts = old_layout.conflicts(&trial_layout, |step| resets.steps.contains(step));
    for conflict in conflicts {
        if requested.steps.contains(&conflict.step) {
            resets.steps.insert(conflict.step);
        }
    }

    let (new_layout, new_plan) = plan_next_version(name, (last, &old_layout), next, &resets.steps)?;
    check_compatibility(Some(&old_layout), &new_layout, &resets.steps)?;
    let starts_empty =
        |step: &str| resets.steps.contains(step) || !old_layout.steps().contains(step);
    rewind_fresh_tables(&mut next.app_version, &new_plan, starts_empty);
    Ok(VersionChange { old_plan, new_plan, resets })
}

/// Makes `next` the version after `last` in which `reset_steps` start empty, and plans that version.
fn plan_next_version(
    name: &str,
    (last, last_layout): (&StoredPlan, &StateLayout),
    next: &mut StoredPlan,
    reset_steps: &BTreeSet<String>,
) -> Result<(StateLayout, Plan)> {
    next.app_version = last.app_version.next(reset_steps);
    next.app_version.note_added_partitions(&last.partitions, &next.partitions);
    let last_steps = last_layout.steps();
    let starts_empty = |step: &str| reset_steps.contains(step) || !last_steps.contains(step);
    next.plan(name)?.1.share_topics(&mut next.app_version, starts_empty);
    let (manifest, plan) = next.plan(name)?;
    Ok((StateLayout::of(&manifest, &plan), plan))
}

/// Settles how the next version takes over from the nodes that run the last version. A change that resets
/// anything or retires a repartition needs all of those nodes stopped. Any other change can be rolled out.
fn coordinate_with_group(
    log: &dyn Log,
    change: &VersionChange,
    last: &AppVersion,
    next: &mut AppVersion,
) -> Result<()> {
    let VersionChange { old_plan, new_plan, resets } = change;
    let retired = retired_repartitions(old_plan, new_plan);
    if *resets != Resets::default() || !retired.is_empty() {
        check_not_deployed(log, old_plan)?;
        check_stopped(log, old_plan, &retired)?;
    } else if (&next.rewinds, &next.shared) == (&last.rewinds, &last.shared) {
        // With the same number, nodes of both manifests can share the tasks during a rolling restart.
        next.number = last.number;
    }
    if let Some(time) = resets.watermark {
        next.watermark_reset = Some(drain::watermark_reset(log, old_plan, next.number, time)?);
    }
    Ok(())
}

/// Fails if a server or a later version has committed the group's offsets. A server's application of the
/// same name would lose its topics to a reset.
fn check_not_deployed(log: &dyn Log, plan: &Plan) -> Result<()> {
    let first_partitions =
        Vec::from_iter(plan.inputs().map(|input| TopicPartition::new(&input.topic, 0)));
    for committed in log.last_committed(&plan.group, &first_partitions)?.iter().flatten() {
        if let (_, Some(stamp)) = CommittedProgress::decode(committed)? {
            stamp.check_not_superseded(&plan.app_version)?;
        }
    }
    Ok(())
}

/// Waits a while for the plan's consumer group to become empty. Fails if any node stays in the group, or if
/// records still wait in the `retired` repartitions.
pub fn check_stopped(log: &dyn Log, plan: &Plan, retired: &[&Input]) -> Result<()> {
    let began = Instant::now();
    if log.member_count(&plan.group)? > 0 {
        tracing::info!("waiting for the nodes that still run {} to leave its group", plan.name);
    }
    loop {
        let members = log.member_count(&plan.group)?;
        if members == 0 {
            break;
        }
        ensure!(
            began.elapsed() < EMPTY_GROUP_TIMEOUT,
            Incompatible(format!(
                "{members} node(s) still run {}; stop them all before this change",
                plan.name
            ))
        );
        std::thread::sleep(MEMBER_POLL_INTERVAL);
    }
    if let Some(Input { name, topic, .. }) = drain::unfinished_repartition(log, plan, retired)? {
        bail!(Incompatible(format!(
            "records that have been read still wait for step `{name}` in topic `{topic}`, and this change \
             would lose them. Run the manifest as it was with --until-end, and then make the change. \
             If that stops on a record, first mend the step or set `on-error`, with the repartition kept"
        )));
    }
    Ok(())
}
