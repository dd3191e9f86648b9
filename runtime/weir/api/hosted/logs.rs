//! An application's log lines, from every node that runs part of it.

use std::collections::BTreeMap;

use axum::Extension;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::request::{Admitted, Answer, run_blocking};
use crate::api::ApiError;
use crate::api::error::Problem;
use crate::hosting::{Line, NewLines};

/// A cursor that names more log buffers than this is emptied, and so starts again with the nodes that answer.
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
    /// The lines, ordered by time.
    pub lines: Vec<Line>,
    /// How many lines were overwritten by later ones before they were asked for.
    pub missed: u64,
    /// Give this as `after` to get only later lines.
    pub next: String,
}

/// A cursor has the number of the next line to read from each node's log buffer, by the buffer's id.
fn parse_cursor(cursor: &str) -> Result<BTreeMap<String, u64>, ApiError> {
    serde_urlencoded::from_str(cursor)
        .map_err(|_| ApiError::invalid("`after` is not the `next` of an answer"))
}

/// An application's latest log lines: 256 KiB of them on each node.
#[utoipa::path(get, path = "/v1/apps/{app}/logs", params(("app" = String, Path), LogQuery), responses(
    (status = OK, body = Logs),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn logs(Extension(request): Admitted) -> Answer<Logs> {
    run_blocking(request, |request, host| {
        let id = request.app();
        let query = request.query::<LogQuery>()?;
        let buffer = host.hosted_app(&id)?.logs.clone();
        let mut cursor = parse_cursor(query.after.as_deref().unwrap_or(""))?;
        if cursor.len() > MAX_NODES {
            cursor.clear();
        }
        let NewLines { mut lines, mut missed, next_number } =
            buffer.since(cursor.get(&buffer.id).copied().unwrap_or(0));
        cursor.insert(buffer.id.clone(), next_number);
        if query.local != Some(true) {
            let query = LogQuery { local: Some(true), ..query };
            let others =
                request.ask_peers(|node| node.get::<Logs>(&["apps", &id.name, "logs"], &query));
            // A peer that does not answer is left out.
            for other in others.unwrap_or_default().into_iter().flatten() {
                // A peer's old address may now lead to a node that has answered already, such as this one.
                // So an answer counts only if it moves the cursor.
                let positions = parse_cursor(&other.next)?;
                if positions
                    .iter()
                    .any(|(buffer_id, next)| cursor.get(buffer_id).is_none_or(|known| known < next))
                {
                    lines.extend(other.lines);
                    missed = missed.saturating_add(other.missed);
                }
                for (buffer_id, next) in positions {
                    cursor
                        .entry(buffer_id)
                        .and_modify(|known| *known = next.max(*known))
                        .or_insert(next);
                }
            }
            lines.sort_by_key(|line| line.time);
        }
        Ok(Logs {
            lines,
            missed,
            next: serde_urlencoded::to_string(cursor).map_err(ApiError::invalid)?,
        })
    })
    .await
}
