//! The handle through which the API reaches one application, on this node and on its peers.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use weir_engine::node::RunControl;
use weir_engine::task::{InputProgress, ResumePoint, Setup, TaskId};
use weir_log::Log;

use super::{ApiError, Client, Credentials, unresponsive};

/// Answers for one application. `status_collector.rs`, `query_executor.rs` and `lag.rs` add its methods.
pub struct AppApi {
    pub(super) name: String,
    pub(super) control: Arc<RunControl>,
    pub(super) log: Arc<dyn Log>,
    /// What this node presents to its peers. A node of `weir run` demands the same token of its own callers.
    pub(super) credentials: Credentials,
}

/// What a task's committed offsets say about the task.
#[derive(Default)]
pub(super) struct LastCommit {
    /// The API address of the node that made the commit.
    pub node: Option<String>,
    /// The version of the application that made the commit.
    pub version: u32,
    /// The progress of each of the task's inputs, by the input's index.
    pub inputs: BTreeMap<usize, InputProgress>,
}

impl AppApi {
    pub fn new(
        name: &str,
        control: Arc<RunControl>,
        log: Arc<dyn Log>,
        credentials: Credentials,
    ) -> Self {
        Self { name: name.to_owned(), control, log, credentials }
    }

    /// Reads the last commit of each of these tasks from the log. A task that has none is left out.
    pub(super) fn last_commits(
        &self,
        setup: &Setup,
        ids: &[TaskId],
    ) -> Result<BTreeMap<TaskId, LastCommit>> {
        let mut inputs = Vec::new();
        let mut partitions = Vec::new();
        for &id in ids {
            for (index, at) in setup.inputs(id) {
                inputs.push((id, index));
                partitions.push(at);
            }
        }
        let mut commits = BTreeMap::<_, LastCommit>::new();
        if partitions.is_empty() {
            return Ok(commits);
        }
        let offsets = self.log.last_committed(&setup.plan.group, &partitions)?;
        for (((id, index), at), committed) in inputs.into_iter().zip(&partitions).zip(offsets) {
            if let ResumePoint { recorded: Some(recorded), stamp, .. } =
                ResumePoint::new(&setup.plan.app_version, at, committed.as_ref())?
            {
                let commit = commits.entry(id).or_default();
                if let Some(stamp) = stamp {
                    commit.node = stamp.node;
                    commit.version = stamp.version;
                }
                commit.inputs.insert(index, recorded.progress);
            }
        }
        Ok(commits)
    }

    /// Calls `ask` for all of these peers in parallel, and returns the answers in the order of the addresses.
    /// `peers` gives the argument of `ask` for each address. A peer that hangs is not waited for.
    pub(super) fn ask_each<A: Sync, T: Send>(
        &self,
        peers: &BTreeMap<&str, A>,
        ask: impl Fn(&Client, &A) -> Result<T, ApiError> + Sync,
    ) -> Vec<Result<T, ApiError>> {
        let ask = &ask;
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (address, argument) in peers {
                threads.push(scope.spawn(move || {
                    let client = Client::for_peer(address, self.credentials.clone());
                    unresponsive::check(address, &client)?;
                    ask(&client, argument)
                }));
            }
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        })
    }
}
