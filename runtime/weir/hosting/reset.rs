//! Has an application read its sources again from an offset or a time.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node;
use weir_engine::task::Inherited;
use weir_log::TopicPartition;
use weir_model::record::time::{self, Millis};
use weir_plan::{Layout, Plan, Rewind, Role, refill_tables};

use super::catalog::{Change, Tenant};
use super::version::{Cause, Version};
use super::{AppId, Denial, Host};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reset {
    /// The earliest, unless `watermark` is set: then nothing moves.
    pub to: Option<Target>,
    /// The sources' topics that move. With none, those of all streams do.
    pub topics: BTreeSet<String>,
    /// Unless this is set, all state starts afresh, and tables are read again from their start.
    pub keep_state: bool,
    /// A time to set watermarks back to. It needs `keep_state`.
    pub watermark: Option<Millis>,
    /// Nothing is done unless this is set.
    pub confirm: bool,
}

/// Where each partition goes. An offset beyond either end goes to that end.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    #[default]
    Earliest,
    Latest,
    Offset(i64),
    /// The first record with this timestamp or a later one.
    Time(Millis),
}

/// What a reset does, or would.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ResetPlan {
    /// The version that it has made, if it was confirmed.
    pub version: Option<u32>,
    pub moves: Vec<Move>,
    /// The topics that it reads on from where it stands.
    pub unmoved: Vec<String>,
    /// The steps whose state is lost.
    pub cleared: Vec<String>,
    /// The time that watermarks are set back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Millis>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub topic: String,
    pub partition: u32,
    pub from: Option<i64>,
    pub to: i64,
}

impl Host {
    pub fn reset(&self, id: &AppId, by: &str, reset: &Reset) -> Result<ResetPlan> {
        let decide = |tenant: &Tenant| {
            let (version, mut outcome) = self.plan_reset(tenant, &id.name, by, reset)?;
            outcome.version = reset.confirm.then_some(version.number());
            let (app, paused) = (id.name.clone(), tenant.app(&id.name)?.is_paused);
            let change =
                Change::Version { app, version: version.into(), paused, topics: [].into() };
            Ok((reset.confirm.then_some(change), outcome))
        };
        if reset.watermark.is_none() || !reset.confirm {
            return self.registry.change((&id.tenant, by), decide);
        }
        // Senders must stop first, so that it is known which of their messages have the wrong watermark.
        self.registry.sync()?;
        let tenant = self.tenant(&id.tenant)?;
        decide(&tenant)?;
        let (_, plan) = tenant.app(&id.name)?.current.plan(&id.name)?;
        self.change_when_drained((id, by), (&plan, &[]), decide)
    }

    fn plan_reset(
        &self,
        tenant: &Tenant,
        name: &str,
        by: &str,
        reset: &Reset,
    ) -> Result<(Version, ResetPlan)> {
        let (log, current) = (&*self.node.log, &tenant.app(name)?.current);
        let (manifest, plan) = current.plan(name)?;
        tenant.admit(&manifest, &plan)?;
        self.check_leftovers(tenant, current.footprint)?;
        let sources = BTreeSet::from_iter(plan.sources().map(|(topic, _)| topic));
        if let Some(topic) = reset.topics.iter().find(|topic| !sources.contains(topic.as_str())) {
            bail!(Denial::Invalid(format!(
                "{topic:?} is not among the topics that its tasks read, {sources:?}"
            )));
        }
        let (cause, by, at) = (Cause::Reset, by.to_owned(), time::now());
        let app_version = current.app_version.next(&BTreeSet::new());
        let mut version =
            Version { app_version, cause, by, at, is_on_trial: false, ..Version::clone(current) };
        let (app_version, mut outcome) = (&mut version.app_version, ResetPlan::default());
        if let Some(time) = reset.watermark {
            let message = "a watermark is set back only with the state kept; any other reset starts it afresh";
            ensure!(reset.keep_state, Denial::Invalid(message.into()));
            app_version.watermark_reset =
                Some(node::watermark_reset(log, &plan, app_version.number, time)?);
            outcome.watermark = Some(time);
        }
        let to = reset.to.or(reset.watermark.is_none().then_some(Target::Earliest));
        if !reset.keep_state {
            (app_version.generation, app_version.generations) = (app_version.number, [].into());
            refill_tables(app_version, &plan, |_| true);
            outcome
                .cleared
                .extend(Layout::of(&manifest, &plan).steps().into_iter().map(String::from));
        }
        for (input, source) in plan.inputs().filter_map(|input| Some((input, input.source()?))) {
            let (topic, is_stream) =
                (&input.topic, !source.is_table && input.role != Role::Preloaded);
            let is_refilled =
                app_version.rewinds.get(topic).is_some_and(|it| it.version == app_version.number);
            let target =
                match reset.topics.contains(topic) || (reset.topics.is_empty() && is_stream) {
                    true => to,
                    false => is_refilled.then_some(Target::Earliest),
                };
            let gone = || Denial::Conflict(format!("there is no topic `{topic}`"));
            let (_, partitions) = log.identify(topic)?.ok_or_else(gone)?;
            // With no state to part from its keys, it can take up partitions that were added.
            if !reset.keep_state {
                version.partitions.insert(topic.clone(), partitions);
            }
            if let Some(target) = target {
                let moves = self.moves(&plan, (topic, partitions), target)?;
                let offsets = moves.iter().map(|it| it.to).collect();
                app_version.rewinds.insert(
                    topic.clone(),
                    Rewind {
                        version: app_version.number,
                        offsets,
                        is_skip: reset.keep_state && matches!(target, Target::Latest),
                    },
                );
                outcome.moves.extend(moves);
            } else {
                outcome.unmoved.push(topic.clone());
            }
        }
        if !reset.keep_state {
            version.app_version.note_growth(&current.partitions, &version.partitions);
            let (_, plan) = version.plan(name)?;
            version.app_version.scattered.extend(node::find_scattered(log, &plan)?);
        }
        Ok((version, outcome))
    }

    fn moves(
        &self,
        plan: &Plan,
        (topic, partitions): (&str, u32),
        target: Target,
    ) -> Result<Vec<Move>> {
        let log = &*self.node.log;
        let all =
            Vec::from_iter((0..partitions).map(|partition| TopicPartition::new(topic, partition)));
        let moves =
            all.iter().zip(log.last_committed(&plan.group, &all)?).map(|(at, committed)| {
                let range = log.offset_range(at)?;
                let to = match target {
                    Target::Earliest => range.start,
                    Target::Latest => range.end,
                    Target::Offset(offset) => offset.clamp(range.start, range.end),
                    Target::Time(time) => log.offset_at(at, time.max(0))?.unwrap_or(range.end),
                };
                let recorded = Inherited::new(&plan.app_version, at, committed.as_ref())?.recorded;
                let from = recorded.map(|recorded| recorded.progress.position.offset);
                Ok(Move { topic: topic.to_owned(), partition: at.partition, from, to })
            });
        moves.collect()
    }
}
