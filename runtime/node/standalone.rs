//! Holds an application that runs on its own to the state that it has, as a deploy does on a server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Application, Node, StoredPlan, drain, find_scattered, topics};
use crate::log::{Log, TopicPartition, Unavailable};
use crate::quota::Tab;
use crate::record::time::Millis;
use crate::task::Recorded;
use crate::topology::{
    self, Edition, Incompatible, Input, Layout, Plan, check_compatibility, refill_tables,
    retired_repartitions,
};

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
    pub fn admit(&self, application: &mut Application, resets: &Resets, tab: &Tab) -> Result<()> {
        let mut attempts =
            std::iter::repeat_with(|| self.try_admit(application, resets, tab)).take(TRIES);
        let answered =
            attempts.find(|outcome| !outcome.as_ref().is_err_and(|it| it.is::<Unavailable>()));
        application.manifest.edition = answered.unwrap_or_else(|| Err(Unavailable.into()))?;
        application.plan.edition = application.manifest.edition.clone();
        Ok(())
    }

    fn try_admit(&self, application: &Application, resets: &Resets, tab: &Tab) -> Result<Edition> {
        let (log, Plan { name, group, .. }) = (&*self.log, &application.plan);
        topics::provide_declared(log, &application.manifest, tab)?;
        let (plan, read) = topics::plan(log, application)?;
        let partitions =
            BTreeMap::from_iter(read.into_iter().map(|(topic, info)| (topic, info.partitions)));
        let mut next = StoredPlan::of(application, partitions, resets)?;
        // Before the stored plan is read: another node stores its own before it creates these.
        for sink in plan.nodes().filter_map(topology::Node::sink) {
            tab.created_topics
                .lock()
                .extend(log.describe(&sink.topic)?.is_none().then(|| sink.topic.clone()));
        }
        let stored = StoredPlan::read(log, group)?;
        tab.created_topics
            .lock()
            .extend(stored.iter().flat_map(|last| last.created_topics.clone()));
        next.created_topics = tab.created_topics.lock().clone();
        let last = match &stored {
            // So a node that restarts with the same flags, or a second node, resets nothing again.
            Some(last) if last.has_manifest_of(&next) && last.resets == *resets => {
                resets.report(&Resets::default());
                return Ok(last.edition.clone());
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
                next.edition.scattered = find_scattered(log, &plan)?;
                next.clone()
            }
        };
        let (old_manifest, old) =
            last.plan(name).context("cannot plan the manifest that last ran")?;
        let (before, asked) = (Layout::of(&old_manifest, &old), resets);
        let mut plan_with = |resets: &Resets| {
            next.edition = last.edition.next(&resets.steps);
            next.edition.note_growth(&last.partitions, &next.partitions);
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
        refill_tables(&mut next.edition, &new, |step| {
            resets.steps.contains(step) || !before.steps().contains(step)
        });

        let retired = retired_repartitions(&old, &new);
        if resets != Resets::default() || !retired.is_empty() {
            check_not_deployed(log, &old)?;
            check_stopped(log, &old, &retired)?;
        } else if next.edition.rewinds == last.edition.rewinds {
            // Nodes of both manifests can then share the tasks while they are restarted in turn.
            next.edition.version = last.edition.version;
        }
        if let Some(time) = resets.watermark {
            next.edition.watermark_reset =
                Some(drain::watermark_reset(log, &old, next.edition.version, time)?);
        }
        next.write(log, group)?;
        asked.report(&resets);
        if !resets.steps.is_empty() {
            self.remove_outlived(&next.edition, name)?;
        }
        Ok(next.edition)
    }

    fn remove_outlived(&self, edition: &Edition, name: &str) -> Result<()> {
        let is_outlived = |topic: &str| edition.has_outlived(name, topic);
        self.state()?.forget(&format!("{}.", edition.group(name)), is_outlived)?;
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
            .try_for_each(|stamp| stamp.check_not_superseded(&plan.edition))?;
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
