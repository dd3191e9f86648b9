//! Reads a store's committed state, a page at a time, from whichever nodes have it.
//!
//! Every partition is asked, even for one key: a processor may store any key anywhere, and a table
//! lies as its producer partitioned it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use axum::http::StatusCode;

use weir_engine::node::State;
use weir_engine::operators::{Selection, StoredRow};
use weir_engine::query::{Queryable, StorePlace};
use weir_engine::task::{Setup, TaskId};
use weir_model::diagnostic::nearest;
use weir_model::types::Format;

use super::{Refusal, Served};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// A page ends with the row that takes it past this.
const PAGE_BYTES: usize = 4 << 20;

/// Which rows of a store to read.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub(super) from: Option<Vec<u8>>,
    pub(super) to: Option<Vec<u8>>,
    pub(super) window_from: Option<i64>,
    pub(super) window_to: Option<i64>,
    pub(super) limit: Option<usize>,
    /// The last row of the page before.
    pub(super) after: Option<Position>,
    pub(super) partitions: Option<Vec<u32>>,
    /// No other node is to be asked.
    pub(super) is_local: bool,
}

/// Rows are in the order of these: a key, a window and a partition.
pub(super) type Position = (Vec<u8>, Option<(i64, i64)>, u32);

/// One entry of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// An aggregate's is its group.
    pub key: Vec<u8>,
    /// An aggregate's is JSON.
    pub value: Vec<u8>,
    /// Its start and end, in milliseconds since 1970.
    pub window: Option<(i64, i64)>,
    /// Of the record that last changed it.
    pub timestamp: Option<i64>,
    /// Of the task that holds it; 0 in a global table.
    pub partition: u32,
}

/// Rows in the byte order of their keys, and then by window.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// At most the query's limit, and about 4 MiB.
    pub rows: Vec<Row>,
    /// What to ask next, if there may be more.
    pub next: Option<Query>,
}

/// The first of some rows, and whether there may be more.
pub type Part = (Vec<Row>, bool);

impl Query {
    /// Every key.
    pub fn all() -> Self {
        Self::default()
    }

    /// One key.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::range(key.as_ref()..=key.as_ref())
    }

    /// The keys between two, in byte order.
    pub fn range(keys: RangeInclusive<impl AsRef<[u8]>>) -> Self {
        let [from, to] = [keys.start(), keys.end()].map(|key| Some(key.as_ref().to_vec()));
        Self { from, to, ..Self::default() }
    }

    /// Only the windows that start between two times, in milliseconds since 1970.
    pub fn windows(self, starts: RangeInclusive<i64>) -> Self {
        Self { window_from: Some(*starts.start()), window_to: Some(*starts.end()), ..self }
    }

    /// The most rows in a page: 100 unless this says otherwise, and at most 10,000.
    pub fn limit(self, rows: usize) -> Self {
        Self { limit: Some(rows), ..self }
    }

    fn rows(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    fn check(&self, store: &Queryable) -> Result<(), Refusal> {
        if !(1..=MAX_LIMIT).contains(&self.rows()) {
            Err(Refusal::invalid(format!("the limit must be from 1 to {MAX_LIMIT}")))
        } else if self.window_from.or(self.window_to).is_some() && !store.is_windowed {
            Err(Refusal::invalid(format!("store `{}` has no windows", store.name)))
        } else if self.from.as_ref().zip(self.to.as_ref()).is_some_and(|(from, to)| from > to)
            || self.window_from.zip(self.window_to).is_some_and(|(from, to)| from > to)
        {
            Err(Refusal::invalid(
                "the range ends before it starts; keys are in byte order, so 10 is before 9",
            ))
        } else {
            Ok(())
        }
    }

    fn selection(&self, partition: u32) -> Selection {
        let resume = self.after.clone().map(|(key, window, last)| match window {
            _ if partition > last => (key, window),
            Some((start, end)) => (key, Some((start, end.saturating_add(1)))),
            None => ([key, vec![0]].concat(), None),
        });
        let Self { from, to, window_from, window_to, .. } = self.clone();
        Selection { from, to, window_from, window_to, resume, limit: self.rows() }
    }

    /// Nothing can be said of what lies past the end of a part that is not whole.
    fn merge(&self, mut a: Part, mut b: Part) -> Part {
        let ends =
            [&a, &b].map(|(rows, has_more)| rows.last().filter(|_| *has_more).map(Row::position));
        let end = ends.into_iter().flatten().min();
        a.0.append(&mut b.0);
        a.0.sort_by(|a, b| a.order().cmp(&b.order()));
        let (mut bytes, found) = (0, a.0.len());
        let kept = a.0.into_iter().take(self.rows()).take_while(|row| {
            let fits = bytes <= PAGE_BYTES;
            bytes += row.key.len() + row.value.len();
            fits && end
                .as_ref()
                .is_none_or(|(key, window, partition)| row.order() <= (key, *window, *partition))
        });
        let rows = Vec::from_iter(kept);
        let has_more = end.is_some() || rows.len() < found;
        (rows, has_more)
    }
}

impl Row {
    fn order(&self) -> (&Vec<u8>, Option<(i64, i64)>, u32) {
        (&self.key, self.window, self.partition)
    }

    fn position(&self) -> Position {
        (self.key.clone(), self.window, self.partition)
    }
}

impl Served {
    /// Also returns the format of the values, if the store has one.
    pub fn query(&self, store: &str, query: &Query) -> Result<(Page, Option<Format>), Refusal> {
        let app_status = self.control.app_status.lock();
        let (setup, state) = (app_status.setup.clone(), app_status.state);
        drop(app_status);
        let setup = setup.ok_or_else(|| match state {
            State::Failed | State::Stopped => {
                Refusal::new(StatusCode::CONFLICT, format!("{} has {state}", self.name))
            }
            _ => Refusal::for_now(format!("{} is {state}", self.name)),
        })?;
        let store = self.find(&setup, store)?;
        query.check(&store)?;
        let (rows, has_more) = match &store.place {
            StorePlace::Global(table) => {
                let shard = setup.globals[*table].shard.snapshot();
                part(0, store.read(&setup, 0, &shard, &[], &query.selection(0)))?
            }
            StorePlace::Tasks { subtopology, changelog } => {
                self.gather(&setup, &store, (*subtopology, changelog), query)?
            }
        };
        let after = rows.last().filter(|_| has_more).map(Row::position);
        let next = after.is_some().then(|| Query { after, ..query.clone() });
        Ok((Page { rows, next }, store.format))
    }

    fn find(&self, setup: &Setup, name: &str) -> Result<Queryable, Refusal> {
        let stores = Queryable::all(&setup.plan);
        // A processor's store can go by its own name alone, if no other has that.
        let ends_so =
            |store: &&Queryable| store.name.split_once('.').is_some_and(|(_, own)| own == name);
        let found = match Vec::from_iter(stores.iter().filter(ends_so))[..] {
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
            Refusal::new(
                StatusCode::NOT_FOUND,
                format!("{} has no store {name:?}; {help}", self.name),
            )
        })
    }

    fn gather(
        &self,
        setup: &Setup,
        store: &Queryable,
        (subtopology, changelog): (usize, &str),
        query: &Query,
    ) -> Result<Part, Refusal> {
        let tasks = setup.plan.subtopologies[subtopology].tasks;
        if query.partitions.iter().flatten().any(|&partition| partition >= tasks) {
            return Err(Refusal::invalid(format!(
                "store `{}` has {tasks} partition(s)",
                store.name
            )));
        }
        let is_asked = |partition: &u32| {
            query.partitions.as_ref().is_none_or(|asked| asked.contains(partition))
        };
        let (mut found, mut elsewhere) = (Part::default(), Vec::new());
        for partition in (0..tasks).filter(is_asked) {
            let id = TaskId { subtopology, partition };
            let own = self
                .control
                .app_status
                .lock()
                .tasks
                .get(&id)
                .map(|open| open.as_ref()?.view(changelog));
            match own {
                Some(Some((shard, watermarks))) => {
                    let read = store.read(
                        setup,
                        partition,
                        &shard,
                        &watermarks,
                        &query.selection(partition),
                    );
                    found = query.merge(found, part(partition, read)?);
                }
                Some(None) => return Err(Refusal::for_now(format!("task {id} is restoring"))),
                None if query.is_local => {
                    return Err(Refusal::for_now(format!("task {id} is not on this node")));
                }
                None => elsewhere.push(id),
            }
        }

        let seen = self
            .last_seen(setup, &elsewhere)
            .map_err(|error| Refusal::for_now(format!("{error:#}")))?;
        let mut nodes = BTreeMap::<_, Vec<u32>>::new();
        for id in elsewhere {
            let node = seen
                .get(&id)
                .ok_or_else(|| Refusal::for_now(format!("task {id} has not begun")))?
                .node
                .as_deref()
                .ok_or_else(|| {
                    Refusal::for_now(format!("task {id} last ran on a node that has no --listen"))
                })?;
            nodes.entry(node).or_default().push(id.partition);
        }
        let parts = self.ask_each(&nodes, |node, partitions| {
            let query =
                Query { partitions: Some(partitions.clone()), is_local: true, ..query.clone() };
            node.part(&self.name, &store.name, &query)
        });
        parts.into_iter().try_fold(found, |found, part| Ok(query.merge(found, part?)))
    }
}

fn part(partition: u32, read: anyhow::Result<(Vec<StoredRow>, bool)>) -> Result<Part, Refusal> {
    let (rows, has_more) = read.map_err(Refusal::failure)?;
    let row = |StoredRow { key, window, timestamp, value }| Row {
        key,
        value,
        window,
        timestamp,
        partition,
    };
    Ok((rows.into_iter().map(row).collect(), has_more))
}
