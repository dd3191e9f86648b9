//! Holds an application that runs on its own to the state that it has, as a deploy does on a server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use weir_log::{Log, TopicPartition, Unavailable};
use weir_model::quota::AppContext;
use weir_model::record::time::Millis;
use weir_plan::{
    AppVersion, Incompatible, Input, Layout, Plan, check_compatibility, refill_tables,
    retired_repartitions,
};

use super::scattered::find_scattered;
use super::stored_plan::StoredPlan;
use super::{drain, topics};
use crate::node::Node;
use crate::node::application::Application;
use crate::task::Recorded;

/// A node that was killed stays in its group for its session timeout, by default 10 seconds.
const LEAVING: Duration = Duration::from_secs(20);

/// How often a question that Kafka does not answer is asked.
const TRIES: usize = 5;

/// What a run is to start afresh.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resets {
    pub steps: BTreeSet<String>,
    /// The time to set watermarks back to.
    pub watermark: Option<Millis>,
}

impl Resets {
    fn without(&self, other: &Self) -> Self {
        Self {
            steps: &self.steps - &other.steps,
            watermark: self.watermark.filter(|_| self.watermark != other.watermark),
        }
    }

    /// Says which of these are made, and which are not.
    fn report(&self, made: &Self) {
        for step in &made.steps {
            tracing::info!("step `{step}` is reset, and starts empty");
        }
        if let Some(time) = made.watermark {
            tracing::info!("watermarks are set back to {time}");
        }
        if self != made {
            tracing::info!(
                "a reset that the last run was given too is not made again; to repeat it, first run without it"
            );
        }
    }
}

impl Node {
    /// Refuses an application that would orphan or misread what an earlier run has left. Otherwise it
    /// notes in the log what is about to run, and has the application go on from the earlier run.
    pub fn admit(
        &self,
        application: &mut Application,
        resets: &Resets,
        app_context: &AppContext,
    ) -> Result<()> {
        let mut attempts =
            std::iter::repeat_with(|| self.try_admit(application, resets, app_context)).take(TRIES);
        let answered =
            attempts.find(|outcome| !outcome.as_ref().is_err_and(|it| it.is::<Unavailable>()));
        application.manifest.app_version = answered.unwrap_or_else(|| Err(Unavailable.into()))?;
        application.plan.app_version = application.manifest.app_version.clone();
        Ok(())
    }

    fn try_admit(
        &self,
        application: &Application,
        resets: &Resets,
        app_context: &AppContext,
    ) -> Result<AppVersion> {
        let (log, Plan { name, group, .. }) = (&*self.log, &application.plan);
        topics::provide_declared(log, &application.manifest, app_context)?;
        let (plan, read) = topics::plan(log, application)?;
        let partitions =
            BTreeMap::from_iter(read.into_iter().map(|(topic, info)| (topic, info.partitions)));
        let mut next = StoredPlan::of(application, partitions, resets)?;
        // Before the stored plan is read: another node stores its own before it creates these.
        for sink in plan.operators().filter_map(weir_plan::OperatorSpec::sink) {
            app_context
                .created_topics
                .lock()
                .extend(log.describe(&sink.topic)?.is_none().then(|| sink.topic.clone()));
        }
        let stored = StoredPlan::read(log, group)?;
        app_context
            .created_topics
            .lock()
            .extend(stored.iter().flat_map(|last| last.created_topics.clone()));
        next.created_topics = app_context.created_topics.lock().clone();
        let last = match &stored {
            // So a node that restarts with the same flags, or a second node, resets nothing again.
            Some(last) if last.has_manifest_of(&next) && last.resets == *resets => {
                resets.report(&Resets::default());
                return Ok(last.app_version.clone());
            }
            Some(last) => last.clone(),
            // Format 1 kept no plan, so its state is taken to be this manifest's.
            None if topics::has_state(log, &plan)? => {
                tracing::warn!(
                    "an earlier release has left state but no plan, so this manifest is taken to be the one that ran"
                );
                next.clone()
            }
            None => {
                next.app_version.scattered = find_scattered(log, &plan)?;
                next.clone()
            }
        };
        let (old_manifest, old) =
            last.plan(name).context("cannot plan the manifest that last ran")?;
        let (before, asked) = (Layout::of(&old_manifest, &old), resets);
        let mut plan_with = |resets: &Resets| {
            next.app_version = last.app_version.next(&resets.steps);
            next.app_version.note_growth(&last.partitions, &next.partitions);
            next.plan(name).map(|(manifest, plan)| (Layout::of(&manifest, &plan), plan))
        };
        // A flag that the last run had too may just have been left in place. It counts only if this edit needs it.
        let mut resets = stored.map_or_else(|| asked.clone(), |last| asked.without(&last.resets));
        let conflicts =
            before.conflicts(&plan_with(&resets)?.0, |step| resets.steps.contains(step));
        resets
            .steps
            .extend(conflicts.into_iter().map(|it| it.step).filter(|it| asked.steps.contains(it)));
        let (after, new) = plan_with(&resets)?;
        check_compatibility(Some(&before), &after, &resets.steps)?;
        refill_tables(&mut next.app_version, &new, |step| {
            resets.steps.contains(step) || !before.steps().contains(step)
        });

        let retired = retired_repartitions(&old, &new);
        if resets != Resets::default() || !retired.is_empty() {
            check_not_deployed(log, &old)?;
            check_stopped(log, &old, &retired)?;
        } else if next.app_version.rewinds == last.app_version.rewinds {
            // Nodes of both manifests can then share the tasks while they are restarted in turn.
            next.app_version.number = last.app_version.number;
        }
        if let Some(time) = resets.watermark {
            next.app_version.watermark_reset =
                Some(drain::watermark_reset(log, &old, next.app_version.number, time)?);
        }
        next.write(log, group)?;
        asked.report(&resets);
        if !resets.steps.is_empty() {
            self.remove_outlived(&next.app_version, name)?;
        }
        Ok(next.app_version)
    }

    fn remove_outlived(&self, app_version: &AppVersion, name: &str) -> Result<()> {
        let is_outlived = |topic: &str| app_version.has_outlived(name, topic);
        self.state()?.forget(&format!("{}.", app_version.group(name)), is_outlived)?;
        for (topic, _) in self.log.topics()?.iter().filter(|(topic, _)| is_outlived(topic)) {
            if let Err(error) = self.log.delete(topic) {
                tracing::warn!("{error:#}; nothing needs that topic any more");
            }
        }
        Ok(())
    }
}

/// A server's application of the same name would lose its topics to a reset.
fn check_not_deployed(log: &dyn Log, plan: &Plan) -> Result<()> {
    let firsts = Vec::from_iter(plan.inputs().map(|input| TopicPartition::new(&input.topic, 0)));
    for committed in log.last_committed(&plan.group, &firsts)?.iter().flatten() {
        Recorded::decode(committed)?
            .1
            .iter()
            .try_for_each(|stamp| stamp.check_not_superseded(&plan.app_version))?;
    }
    Ok(())
}

/// Refuses to go on while any node runs a plan on its own, or records wait in `retired`.
pub fn check_stopped(log: &dyn Log, plan: &Plan, retired: &[&Input]) -> Result<()> {
    let began = Instant::now();
    if log.members(&plan.group)? > 0 {
        tracing::info!("waiting for the nodes that still run {} to leave its group", plan.name);
    }
    while let members @ 1.. = log.members(&plan.group)? {
        ensure!(
            began.elapsed() < LEAVING,
            Incompatible(format!(
                "{members} node(s) still run {}; stop them all before this change",
                plan.name
            ))
        );
        std::thread::sleep(Duration::from_millis(200));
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
