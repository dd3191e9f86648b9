//! What an application is doing: its graph with counts, its last minutes, and what its output waits for.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_engine::node::{Control, RateHistory};
use weir_model::record::time::{self, Millis};
use weir_plan::{INTAKE, OnError, Plan, Vertex};

use super::apps::status_of;
use super::gate::{Admitted, Call};
use super::{Answer, reasons, waits};
use crate::api::routes::Problem;
use crate::api::{NodeStatus, Refusal, Status};

/// Counts are sums over the nodes that answer, each since it started.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// The clock of the node that was asked.
    pub now: Millis,
    /// Sources first.
    pub graph: Vec<Vertex>,
    /// By a vertex's id, the records that have left it or, for a sink, reached it.
    pub records: BTreeMap<String, u64>,
    /// The counts of the current version alone. `into:ID` counts the records that a step was given.
    #[serde(default)]
    pub version_records: BTreeMap<String, u64>,
    /// The node that was asked, and then the others, whether they answered or not.
    #[serde(default)]
    pub nodes: Vec<NodeStatus>,
    /// The topics that failed records go to.
    pub dead_letters: Vec<String>,
    /// The last five minutes.
    pub pulse: RateHistory,
    /// Why there may be less output than is expected, in sentences. Names are in backticks.
    pub reasons: Vec<String>,
}

/// An application's graph and counts, its throughput and latency, and why it has no output.
#[utoipa::path(get, path = "/v1/apps/{app}/activity", params(("app" = String, Path)), responses(
    (status = OK, body = Activity),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn activity(Extension(call): Admitted) -> Answer<Activity> {
    call.work(|call, host| {
        let id = call.app();
        let (hosted, (_, plan)) = (host.hosted(&id)?, host.app(&id)?.current.plan(&id.name)?);
        let mut activity = Activity::of_node(&hosted.control, &plan);
        activity.nodes[0].address = host.address().cloned();
        if !call.is_of_peer() {
            let status = status_of(&call.gate, &id, false)?;
            activity.add_peers(call, &status)?;
            let setup = hosted.control.app_status.lock().setup.clone();
            let log = &*host.node.log;
            let facts = reasons::Facts { status: &status, activity: &activity, plan: &plan, log };
            activity.reasons = facts.reasons(setup.as_deref());
        }
        Ok(activity)
    })
    .await
}

impl Activity {
    /// This node's part, with the reasons that only it knows.
    fn of_node(control: &Control, plan: &Plan) -> Self {
        let policies =
            plan.inputs().map(|it| &it.on_error).chain(plan.operators().map(|it| &it.on_error));
        let dead_letters = BTreeSet::from_iter(policies.filter_map(OnError::topic));
        let (graph, mut reasons) = (plan.outline(), waits::of_node(control));
        let app_status = control.app_status.lock();
        let of_version = app_status.version_counts.of(plan.app_version.number);
        reasons.extend(reasons::of_counts(&of_version, plan));
        let records = app_status.counts.flowed.iter().filter(|(id, _)| !id.starts_with(INTAKE));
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

    fn add_peers(&mut self, call: &Call, status: &Status) -> Result<(), Refusal> {
        let (absent, present): (Vec<_>, Vec<_>) =
            status.nodes[1..].iter().partition(|node| node.error.is_some());
        // A node that does not run the application has no peers in its status.
        let addresses = match status.tasks.is_empty() {
            true => call.peers().unwrap_or_default(),
            false => present.iter().filter_map(|node| node.address.clone()).collect(),
        };
        let path = ["apps", &status.name, "activity"];
        let answers = call.ask_nodes(&addresses, |node| node.get::<Self>(&path, ()))?;
        if !(addresses.is_empty() && absent.is_empty()) {
            self.name_node_in_reasons();
        }
        for (address, answer) in addresses.iter().zip(answers) {
            match answer {
                Ok(other) => self.add(other),
                Err(refusal) => self.nodes.push(NodeStatus::absent(address, &refusal)),
            }
        }
        self.nodes.extend(absent.into_iter().cloned());
        Ok(())
    }

    fn add(&mut self, mut other: Self) {
        other.name_node_in_reasons();
        for (own, added) in
            [(&mut self.records, other.records), (&mut self.version_records, other.version_records)]
        {
            added.into_iter().for_each(|(id, count)| *own.entry(id).or_default() += count);
        }
        self.nodes.extend(other.nodes);
        self.pulse.merge(other.pulse);
        self.reasons.extend(other.reasons);
    }

    /// One node's counts and windows must not be taken for those of the whole application.
    fn name_node_in_reasons(&mut self) {
        if let Some(address) = self.nodes.first().and_then(|node| node.address.as_ref()) {
            self.reasons.iter_mut().for_each(|it| *it = format!("On node {address}: {it}"));
        }
    }
}
