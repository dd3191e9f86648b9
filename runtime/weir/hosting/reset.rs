//! Has an application read its sources again from an offset or a time, or sets its watermarks back.
//!
//! A reset changes no committed offset and deletes no state by itself. It publishes a new version with the
//! same code, whose `AppVersion` says where to read from and which state to start empty. Nodes switch to that
//! version as they do after a deploy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node;
use weir_engine::task::ResumePoint;
use weir_log::TopicPartition;
use weir_model::record::time::{self, Millis};
use weir_plan::{InputRole, Plan, Rewind, StateLayout, rewind_fresh_tables};

use super::catalog::Change;
use super::deploy::footprint;
use super::{AppId, Cause, Denial, Host, Tenant, Version};

/// A request to reset an application.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reset {
    /// Where the offsets move to. By default they move to the earliest, or stay if `watermark` is set.
    pub to: Option<Target>,
    /// The source topics whose offsets move. If this is empty, the offsets of all streams move.
    pub topics: BTreeSet<String>,
    /// Unless this is set, all state is discarded, and tables are read again from their start.
    pub keep_state: bool,
    /// A time to set watermarks back to. It needs `keep_state`.
    pub watermark: Option<Millis>,
    /// Unless this is set, nothing is changed, and the answer only says what would be.
    pub confirm: bool,
}

/// Where each partition's offset moves to. An offset outside the partition moves to the nearer end.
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

/// What a reset does, or would do.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ResetPlan {
    /// The version that the reset has made, if it was confirmed.
    pub version: Option<u32>,
    pub moves: Vec<Move>,
    /// The source topics whose offsets do not move.
    pub unmoved: Vec<String>,
    /// The steps whose state is lost.
    pub cleared: Vec<String>,
    /// The time that watermarks are set back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Millis>,
}

/// How one partition's offset moves.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub topic: String,
    pub partition: u32,
    pub from: Option<i64>,
    pub to: i64,
}

impl Host {
    /// Works out what a reset would do, and does it if `reset.confirm` is set.
    pub fn reset(&self, id: &AppId, by: &str, reset: &Reset) -> Result<ResetPlan> {
        let decide = |tenant: &Tenant| {
            let (version, mut outcome) = self.plan_reset(tenant, &id.name, by, reset)?;
            outcome.version = reset.confirm.then_some(version.number());
            let change = Change::Version {
                app: id.name.clone(),
                version: version.into(),
                paused: tenant.app(&id.name)?.is_paused,
                topics: BTreeMap::new(),
            };
            Ok((reset.confirm.then_some(change), outcome))
        };
        if reset.watermark.is_none() || !reset.confirm {
            return self.control_topic.change_returning(&id.tenant, by, decide);
        }
        // The tasks that write to repartition topics must stop first, so that it is known which of their
        // records carry the wrong watermark. The request is checked before that drain begins.
        self.control_topic.sync()?;
        let tenant = self.tenant(&id.tenant)?;
        decide(&tenant)?;
        let (_, plan) = tenant.app(&id.name)?.current.plan(&id.name)?;
        self.change_when_drained(id, by, &plan, &[], decide)
    }

    /// Builds the version that carries out a reset, and the report of what that version changes.
    fn plan_reset(
        &self,
        tenant: &Tenant,
        name: &str,
        by: &str,
        reset: &Reset,
    ) -> Result<(Version, ResetPlan)> {
        let log = &*self.node.log;
        let current = &tenant.app(name)?.current;
        let (manifest, plan) = current.plan(name)?;
        tenant.admit(&manifest, &plan)?;
        self.check_room_for_reset(tenant, current.footprint)?;
        let sources = BTreeSet::from_iter(plan.sources().map(|(topic, _)| topic));
        if let Some(topic) = reset.topics.iter().find(|topic| !sources.contains(topic.as_str())) {
            bail!(Denial::Invalid(format!(
                "{topic:?} is not among the topics that its tasks read, {sources:?}"
            )));
        }
        let mut version = Version {
            app_version: current.app_version.next(&BTreeSet::new()),
            cause: Cause::Reset,
            by: by.to_owned(),
            at: time::now(),
            is_on_trial: false,
            ..Version::clone(current)
        };
        let app_version = &mut version.app_version;
        let mut outcome = ResetPlan::default();
        if let Some(time) = reset.watermark {
            let message = "a watermark is set back only with the state kept; any other reset starts it afresh";
            ensure!(reset.keep_state, Denial::Invalid(message.into()));
            app_version.watermark_reset =
                Some(node::watermark_reset(log, &plan, app_version.number, time)?);
            outcome.watermark = Some(time);
        }
        let requested_target = reset.to.or(reset.watermark.is_none().then_some(Target::Earliest));
        if !reset.keep_state {
            app_version.generation = app_version.number;
            app_version.generations.clear();
            rewind_fresh_tables(app_version, &plan, |_| true);
            outcome
                .cleared
                .extend(StateLayout::of(&manifest, &plan).steps().into_iter().map(String::from));
        }
        for (input, source) in plan.inputs().filter_map(|input| Some((input, input.source()?))) {
            let topic = &input.topic;
            let is_stream = !source.is_table && input.role != InputRole::Preloaded;
            let is_refilled =
                app_version.rewinds.get(topic).is_some_and(|it| it.version == app_version.number);
            let is_selected =
                reset.topics.contains(topic) || (reset.topics.is_empty() && is_stream);
            let target = if is_selected {
                requested_target
            } else {
                is_refilled.then_some(Target::Earliest)
            };
            let missing = || Denial::Conflict(format!("there is no topic `{topic}`"));
            let (_, partitions) = log.identify(topic)?.ok_or_else(missing)?;
            // Added partitions move keys between tasks. That is safe only when the state starts empty.
            if !reset.keep_state {
                version.partitions.insert(topic.clone(), partitions);
            }
            if let Some(target) = target {
                let moves = self.plan_moves(&plan, topic, partitions, target)?;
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
            version.app_version.note_added_partitions(&current.partitions, &version.partitions);
            let (_, plan) = version.plan(name)?;
            version.app_version.scattered.extend(node::find_scattered_sources(log, &plan)?);
            version.app_version.shared.clear();
            version.plan(name)?.1.share_topics(&mut version.app_version, |_| true);
            // More partitions, or a new repartition, make for more internal partitions.
            version.footprint = footprint(&version.plan(name)?.1);
            if version.footprint > current.footprint {
                self.check_partition_quota(
                    tenant,
                    &BTreeMap::new(),
                    Some(name),
                    version.footprint,
                )?;
            }
        }
        Ok((version, outcome))
    }

    /// Finds the committed offset and the target offset of each partition of a topic.
    fn plan_moves(
        &self,
        plan: &Plan,
        topic: &str,
        partition_count: u32,
        target: Target,
    ) -> Result<Vec<Move>> {
        let log = &*self.node.log;
        let partitions =
            Vec::from_iter((0..partition_count).map(|number| TopicPartition::new(topic, number)));
        let offsets = log.last_committed(&plan.group, &partitions)?;
        let mut moves = Vec::new();
        for (at, committed) in partitions.iter().zip(offsets) {
            let range = log.offset_range(at)?;
            let to = match target {
                Target::Earliest => range.start,
                Target::Latest => range.end,
                Target::Offset(offset) => offset.clamp(range.start, range.end),
                Target::Time(time) => log.offset_for_time(at, time.max(0))?.unwrap_or(range.end),
            };
            let recorded = ResumePoint::new(&plan.app_version, at, committed.as_ref())?.recorded;
            let from = recorded.map(|recorded| recorded.progress.position.offset);
            moves.push(Move { topic: topic.to_owned(), partition: at.partition, from, to });
        }
        Ok(moves)
    }
}
