//! An application's log lines, from every node that runs part of it.

use std::collections::BTreeMap;

use axum::Extension;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::gate::Admitted;
use crate::api::Refusal;
use crate::api::routes::Problem;
use crate::hosting::Line;

/// A cursor remembers so many nodes, those that answer among them.
const MAX_NODES: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The `next` of an earlier answer, to get only what has come since.
    pub after: Option<String>,
    /// Only this node's lines.
    pub local: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Logs {
    /// By time.
    pub lines: Vec<Line>,
    /// Lines that gave way to later ones before they were asked for.
    pub missed: u64,
    pub next: String,
}

/// For each node's ring, the number of its next line.
fn parse(cursor: &str) -> Result<BTreeMap<String, u64>, Refusal> {
    serde_urlencoded::from_str(cursor)
        .map_err(|_| Refusal::invalid("`after` is not the `next` of an answer"))
}

/// An application's latest log lines: 256 KiB of them on each node.
#[utoipa::path(get, path = "/v1/apps/{app}/logs", params(("app" = String, Path), LogQuery), responses(
    (status = OK, body = Logs),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn logs(Extension(call): Admitted) -> Answer<Logs> {
    call.work(|call, host| {
        let (id, query) = (call.app(), call.query::<LogQuery>()?);
        let (ring, mut cursor) =
            (host.hosted(&id)?.ring.clone(), parse(query.after.as_deref().unwrap_or(""))?);
        if cursor.len() > MAX_NODES {
            cursor.clear();
        }
        let (mut lines, mut missed, next) = ring.since(cursor.get(&ring.id).copied().unwrap_or(0));
        cursor.insert(ring.id.clone(), next);
        if query.local != Some(true) {
            let query = LogQuery { local: Some(true), ..query };
            let others =
                call.ask_peers(|node| node.get::<Logs>(&["apps", &id.name, "logs"], &query));
            for other in others.into_iter().flatten().flatten() {
                // A node that has moved may now have this one's address.
                let positions = parse(&other.next)?;
                if positions
                    .iter()
                    .any(|(ring, next)| cursor.get(ring).is_none_or(|known| known < next))
                {
                    lines.extend(other.lines);
                    missed += other.missed;
                }
                for (ring, next) in positions {
                    cursor
                        .entry(ring)
                        .and_modify(|known| *known = next.max(*known))
                        .or_insert(next);
                }
            }
            lines.sort_by_key(|line| line.time);
        }
        Ok(Logs {
            lines,
            missed,
            next: serde_urlencoded::to_string(cursor).map_err(Refusal::invalid)?,
        })
    })
    .await
}
