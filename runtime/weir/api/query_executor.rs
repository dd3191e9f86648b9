//! Reads a page of a store's committed state, from whichever nodes have its partitions.
//!
//! Every partition is read, even for one key: a processor may store any key in any partition, and a table is
//! partitioned however its producer chose.

use std::collections::BTreeMap;

use axum::http::StatusCode;

use weir_engine::node::State;
use weir_engine::operators::StoredRow;
use weir_engine::query::{QueryableStore, StoreLocation};
use weir_engine::task::{Setup, TaskId};
use weir_model::diagnostic::nearest;
use weir_model::types::Format;

use super::query::PartialPage;
use super::{ApiError, AppApi, Page, PageText, Query, QueryText, Row};

impl AppApi {
    /// Answers a query in its HTTP form.
    pub(super) fn page(&self, store: &str, text: QueryText) -> Result<PageText, ApiError> {
        let is_base64 = text.base64 == Some(true);
        let (page, format) = self.query(store, &text.parse()?)?;
        Ok(PageText::new(page, format, is_base64))
    }

    /// Returns a page of rows, and the format of the values, if the store has one.
    pub fn query(&self, store: &str, query: &Query) -> Result<(Page, Option<Format>), ApiError> {
        let app_status = self.control.app_status.lock();
        let setup = app_status.setup.clone();
        let state = app_status.state;
        drop(app_status);
        let setup = setup.ok_or_else(|| match state {
            State::Failed | State::Stopped => {
                ApiError::new(StatusCode::CONFLICT, format!("{} has {state}", self.name))
            }
            _ => ApiError::unavailable(format!("{} is {state}", self.name)),
        })?;
        let store = self.find_store(&setup, store)?;
        query.check(&store)?;
        let found = match &store.place {
            StoreLocation::Global(table) => {
                let shard = setup.globals[*table].shard.snapshot();
                let read = |shard| store.read(&setup, 0, &shard, &[], &query.selection(0));
                partial_page(0, shard.and_then(read))?
            }
            StoreLocation::Tasks { subtopology, changelog } => {
                self.read_partitions(&setup, &store, *subtopology, changelog, query)?
            }
        };
        let next = found.resume_after().map(|last| Query { after: Some(last), ..query.clone() });
        Ok((Page { rows: found.rows, next }, store.format))
    }

    fn find_store(&self, setup: &Setup, name: &str) -> Result<QueryableStore, ApiError> {
        let stores = QueryableStore::all(&setup.plan);
        // A processor's store `STEP.STORE` can be called `STORE` alone, if no other step has such a store.
        let has_short_name = |store: &&QueryableStore| {
            store.name.split_once('.').is_some_and(|(_, own)| own == name)
        };
        let found = match Vec::from_iter(stores.iter().filter(has_short_name))[..] {
            [only] => Some(only),
            _ => None,
        };
        stores.iter().find(|store| store.name == name).or(found).cloned().ok_or_else(|| {
            let names = Vec::from_iter(stores.iter().map(|store| &*store.name));
            let help = match nearest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if names.is_empty() => "it has none".to_owned(),
                None => format!("it has `{}`", names.join("`, `")),
            };
            ApiError::new(
                StatusCode::NOT_FOUND,
                format!("{} has no store {name:?}; {help}", self.name),
            )
        })
    }

    /// Reads this node's partitions of a store, and asks the peers for the other partitions.
    fn read_partitions(
        &self,
        setup: &Setup,
        store: &QueryableStore,
        subtopology: usize,
        changelog: &str,
        query: &Query,
    ) -> Result<PartialPage, ApiError> {
        let tasks = setup.plan.subtopologies[subtopology].task_count;
        if query.partitions.iter().flatten().any(|&partition| partition >= tasks) {
            return Err(ApiError::invalid(format!(
                "store `{}` has {tasks} partition(s)",
                store.name
            )));
        }
        let is_asked = |partition: &u32| {
            query.partitions.as_ref().is_none_or(|asked| asked.contains(partition))
        };
        let mut found = PartialPage::default();
        let mut elsewhere = Vec::new();
        for partition in (0..tasks).filter(is_asked) {
            let id = TaskId { subtopology, partition };
            // The outer `None` is a task that is not on this node, and the inner one a task that is not open.
            let view = self
                .control
                .app_status
                .lock()
                .tasks
                .get(&id)
                .map(|open| open.as_ref()?.snapshot(changelog));
            match view {
                Some(Some((shard, watermarks))) => {
                    let selection = query.selection(partition);
                    let read = shard.and_then(|shard| {
                        store.read(setup, partition, &shard, &watermarks, &selection)
                    });
                    found = query.merge(found, partial_page(partition, read)?);
                }
                Some(None) => return Err(ApiError::unavailable(format!("task {id} is restoring"))),
                None if query.is_local => {
                    return Err(ApiError::unavailable(format!("task {id} is not on this node")));
                }
                None => elsewhere.push(id),
            }
        }

        let commits = self
            .last_commits(setup, &elsewhere)
            .map_err(|error| ApiError::unavailable(format!("{error:#}")))?;
        let mut nodes = BTreeMap::<_, Vec<u32>>::new();
        for id in elsewhere {
            let node = commits
                .get(&id)
                .ok_or_else(|| ApiError::unavailable(format!("task {id} has not begun")))?
                .node
                .as_deref()
                .ok_or_else(|| {
                    ApiError::unavailable(format!(
                        "task {id} last ran on a node that has no --listen"
                    ))
                })?;
            nodes.entry(node).or_default().push(id.partition);
        }
        let parts = self.ask_each(&nodes, |node, partitions| {
            let query =
                Query { partitions: Some(partitions.clone()), is_local: true, ..query.clone() };
            node.query_peer(&self.name, &store.name, &query)
        });
        for part in parts {
            found = query.merge(found, part?);
        }
        Ok(found)
    }
}

/// Converts what was read from one partition: its rows, and whether it has more.
fn partial_page(
    partition: u32,
    read: anyhow::Result<(Vec<StoredRow>, bool)>,
) -> Result<PartialPage, ApiError> {
    let (rows, has_more) = read.map_err(ApiError::internal)?;
    let row = |StoredRow { key, window, timestamp, value }| Row {
        key,
        value,
        window,
        timestamp,
        partition,
    };
    Ok(PartialPage { rows: rows.into_iter().map(row).collect(), has_more })
}
