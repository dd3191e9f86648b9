//! What an application is doing: its graph with counts, its last minutes, and what its output waits for.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node::{RateHistory, RunControl};
use weir_model::record::time::{self, Millis};
use weir_plan::{INPUT_METER_PREFIX, OnError, Plan, Vertex};

use super::apps::status_of;
use super::request::{Admitted, Answer, ApiRequest, run_blocking};
use super::{reasons, waits};
use crate::api::error::Problem;
use crate::api::{ApiError, NodeStatus, Status};

/// What an application is doing. Counts are sums over the nodes that answer, each since that node started.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// The wall clock of the node that was asked.
    pub now: Millis,
    /// The application's sources, steps and sinks, with the sources first.
    pub graph: Vec<Vertex>,
    /// The records that have left each vertex or, for a sink, reached it, by the vertex's id.
    pub records: BTreeMap<String, u64>,
    /// The counts of the current version alone. `into:ID` counts the records that a step was given.
    #[serde(default)]
    pub version_records: BTreeMap<String, u64>,
    /// The node that was asked, and then the others, whether they answered or not.
    #[serde(default)]
    pub nodes: Vec<NodeStatus>,
    /// The topics that failed records go to.
    pub dead_letters: Vec<String>,
    /// The throughput and latency of the last five minutes.
    pub pulse: RateHistory,
    /// Why there may be less output than is expected, in sentences. Names are in backticks.
    pub reasons: Vec<String>,
}

/// An application's graph and counts, its throughput and latency, and why it has no output.
#[utoipa::path(get, path = "/v1/apps/{app}/activity", params(("app" = String, Path)), responses(
    (status = OK, body = Activity),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn activity(Extension(request): Admitted) -> Answer<Activity> {
    run_blocking(request, |request, host| {
        let id = request.app();
        let hosted = host.hosted_app(&id)?;
        let (_, plan) = host.app(&id)?.current.plan(&id.name)?;
        let mut activity = Activity::of_node(&hosted.control, &plan);
        activity.nodes[0].address = host.address().cloned();
        if !request.is_from_peer() {
            let status = status_of(&request.state, &id, false)?;
            activity.add_peers(request, &status)?;
            let setup = hosted.control.app_status.lock().setup.clone();
            let facts = reasons::Facts {
                status: &status,
                plan: &plan,
                log: &*host.node.log,
                graph: &activity.graph,
                version_records: &activity.version_records,
                nodes: &activity.nodes,
                dead_letters: &activity.dead_letters,
                node_reasons: &activity.reasons,
            };
            activity.reasons = facts.reasons(setup.as_deref());
        }
        Ok(activity)
    })
    .await
}

impl Activity {
    /// This node's part of the activity, with the reasons that only this node knows.
    fn of_node(control: &RunControl, plan: &Plan) -> Self {
        let policies =
            plan.inputs().map(|it| &it.on_error).chain(plan.operators().map(|it| &it.on_error));
        let dead_letters = BTreeSet::from_iter(policies.filter_map(OnError::topic));
        let graph = plan.outline();
        let mut reasons = waits::of_node(control);
        let app_status = control.app_status.lock();
        let of_version = app_status.version_counts.of(plan.app_version.number);
        reasons.extend(reasons::of_counts(&of_version, plan));
        let records =
            app_status.counts.flowed.iter().filter(|(id, _)| !id.starts_with(INPUT_METER_PREFIX));
        Self {
            now: time::now(),
            graph,
            records: records.map(|(id, &count)| (id.to_string(), count)).collect(),
            version_records: of_version
                .flowed
                .iter()
                .map(|(id, &it)| (id.to_string(), it))
                .collect(),
            nodes: vec![NodeStatus::of(&app_status)],
            dead_letters: dead_letters.into_iter().map(String::from).collect(),
            pulse: app_status.rates.clone(),
            reasons,
        }
    }

    /// Asks the peers for their parts of the activity, and merges those in.
    fn add_peers(&mut self, request: &ApiRequest, status: &Status) -> Result<(), ApiError> {
        let (absent, present): (Vec<_>, Vec<_>) =
            status.nodes[1..].iter().partition(|node| node.error.is_some());
        // A node that does not run the application has no peers in its status.
        let addresses = if status.tasks.is_empty() {
            request.peers().unwrap_or_default()
        } else {
            present.iter().filter_map(|node| node.address.clone()).collect()
        };
        let path = ["apps", &status.name, "activity"];
        let answers = request.ask_nodes(&addresses, |node| node.get::<Self>(&path, ()))?;
        if !(addresses.is_empty() && absent.is_empty()) {
            self.name_node_in_reasons();
        }
        for (address, answer) in addresses.iter().zip(answers) {
            match answer {
                Ok(other) => self.merge(other),
                Err(error) => self.nodes.push(NodeStatus::absent(address, &error)),
            }
        }
        self.nodes.extend(absent.into_iter().cloned());
        Ok(())
    }

    fn merge(&mut self, mut other: Self) {
        other.name_node_in_reasons();
        for (own, added) in
            [(&mut self.records, other.records), (&mut self.version_records, other.version_records)]
        {
            for (id, count) in added {
                *own.entry(id).or_default() += count;
            }
        }
        self.nodes.extend(other.nodes);
        self.pulse.merge(other.pulse);
        self.reasons.extend(other.reasons);
    }

    /// Says which node each reason is about, so that its counts are not taken for the whole application's.
    fn name_node_in_reasons(&mut self) {
        if let Some(address) = self.nodes.first().and_then(|node| node.address.as_ref()) {
            for reason in &mut self.reasons {
                *reason = format!("On node {address}: {reason}");
            }
        }
    }
}
