//! What can be asked of a running application: its status, its state and its metrics. [`hosted`] adds
//! what can be asked of `weir serve`.
//!
//! Any node answers for the whole group. Each task's committed offsets name the node that runs it, and
//! that node is asked for its part.

mod client;
mod guard;
pub mod hosted;
mod lag;
mod metrics;
mod query;
mod routes;
mod server;
mod silence;
mod status;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;

pub use client::{Client, Credentials};
pub use guard::is_loopback;
pub use query::{Page, Query, Row};
pub use routes::router;
pub use server::{Listen, Listener, Protection, Server, Tls, is_exposed};
pub use status::{
    InputStatus, NodeStatus, RecordCounts, Restored, StandbyStatus, Status, TaskStatus,
};
pub use text::{PageText, QueryText};
use weir_engine::node::Control;
use weir_engine::task::{Inherited, Progress, Setup, TaskId};
use weir_log::{Log, TopicPartition};

/// One application, as its node's API sees it.
pub struct Served {
    name: String,
    control: Arc<Control>,
    log: Arc<dyn Log>,
    /// What it shows to other nodes. A node that runs one application demands the same token.
    credentials: Credentials,
}

/// Why a request has no answer.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// What the log has for one task.
#[derive(Default)]
struct LastSeen {
    /// Where the node that last committed for it listens.
    node: Option<String>,
    /// Of the application, at that commit.
    version: u32,
    /// By the number of the input.
    inputs: BTreeMap<usize, Progress>,
}

impl Refusal {
    fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    /// For what may well be answered a moment later.
    fn for_now(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn failure(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

impl Served {
    pub fn new(
        name: &str,
        control: Arc<Control>,
        log: Arc<dyn Log>,
        credentials: Credentials,
    ) -> Self {
        Self { name: name.to_owned(), control, log, credentials }
    }

    fn last_seen(&self, setup: &Setup, ids: &[TaskId]) -> Result<BTreeMap<TaskId, LastSeen>> {
        let inputs =
            ids.iter().flat_map(|&id| setup.inputs(id).map(move |(index, at)| ((id, index), at)));
        let (inputs, partitions): (Vec<_>, Vec<TopicPartition>) = inputs.unzip();
        let mut seen = BTreeMap::<_, LastSeen>::new();
        if partitions.is_empty() {
            return Ok(seen);
        }
        let offsets = self.log.last_committed(&setup.plan.group, &partitions)?;
        for (((id, index), at), committed) in inputs.into_iter().zip(&partitions).zip(offsets) {
            if let Inherited { recorded: Some(recorded), stamp, .. } =
                Inherited::new(&setup.plan.app_version, at, committed.as_ref())?
            {
                let task = seen.entry(id).or_default();
                if let Some(stamp) = stamp {
                    (task.node, task.version) = (stamp.node, stamp.version);
                }
                task.inputs.insert(index, recorded.progress);
            }
        }
        Ok(seen)
    }

    /// Puts a question to each of some nodes at once. A node that hangs is not waited for.
    fn ask_each<A: Sync, T: Send>(
        &self,
        nodes: &BTreeMap<&str, A>,
        ask: impl Fn(&Client, &A) -> Result<T, Refusal> + Sync,
    ) -> Vec<Result<T, Refusal>> {
        std::thread::scope(|scope| {
            let asking = nodes.iter().map(|(node, about)| {
                scope.spawn(|| {
                    let client = Client::of_peer(node, self.credentials.clone());
                    silence::check(node, &client).and_then(|()| ask(&client, about))
                })
            });
            let joined = Vec::from_iter(asking).into_iter().map(|thread| thread.join());
            joined
                .map(|answer| answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}
