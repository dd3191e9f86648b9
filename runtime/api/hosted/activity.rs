//! What an application is doing: its graph with counts, its last minutes, and what its output waits for.

use std::collections::BTreeMap;

use axum::Extension;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::apps::status_of;
use super::gate::Admitted;
use super::{Answer, reasons};
use crate::api::routes::Problem;
use crate::node::Pulse;
use crate::record::time::{self, Millis};
use crate::topology::{OnError, Vertex};

/// Counts are sums over the nodes that answer, each since it started.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// The clock of the node that was asked.
    pub now: Millis,
    /// Sources first.
    pub graph: Vec<Vertex>,
    /// By a vertex's id, the records that have left it or, for a sink, reached it.
    pub records: BTreeMap<String, u64>,
    /// The topics that failed records go to.
    pub dead_letters: Vec<String>,
    /// The last five minutes.
    pub pulse: Pulse,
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
        let policies =
            plan.inputs().map(|it| &it.on_error).chain(plan.nodes().map(|it| &it.on_error));
        let dead_letters =
            std::collections::BTreeSet::from_iter(policies.filter_map(OnError::topic));
        let board = hosted.control.board.lock();
        let mut activity = Activity {
            now: time::now(),
            graph: plan.outline(),
            records: board
                .counts
                .flowed
                .iter()
                .map(|(id, &count)| (id.to_string(), count))
                .collect(),
            dead_letters: dead_letters.into_iter().map(String::from).collect(),
            pulse: board.pulse.clone(),
            reasons: reasons::of_tasks(&board),
        };
        drop(board);
        if call.is_of_peer() {
            return Ok(activity);
        }
        let others =
            call.ask_peers(|node| node.get::<Activity>(&["apps", &id.name, "activity"], ()));
        for other in others.into_iter().flatten().flatten() {
            other
                .records
                .into_iter()
                .for_each(|(id, count)| *activity.records.entry(id).or_default() += count);
            activity.pulse.merge(other.pulse);
            activity.reasons.extend(other.reasons);
        }
        activity.reasons = reasons::of_whole(&status_of(&call.gate, &id, false)?, &activity);
        Ok(activity)
    })
    .await
}
