//! Queries of a store's committed state, and the pages of rows that answer them.

use std::ops::RangeInclusive;

use weir_engine::operators::Selection;
use weir_engine::query::QueryableStore;

use super::ApiError;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// A page ends with the row that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;

/// Which rows of a store to read.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub(super) from: Option<Vec<u8>>,
    pub(super) to: Option<Vec<u8>>,
    pub(super) window_from: Option<i64>,
    pub(super) window_to: Option<i64>,
    pub(super) limit: Option<usize>,
    /// The position of the previous page's last row.
    pub(super) after: Option<RowPosition>,
    pub(super) partitions: Option<Vec<u32>>,
    /// Whether only this node's tasks are read, and no peer is asked.
    pub(super) is_local: bool,
}

/// A row's place in the order of all rows, which is that of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowPosition {
    pub key: Vec<u8>,
    pub window: Option<(i64, i64)>,
    pub partition: u32,
}

/// One entry of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The entry's key. In an aggregate, this is the key of the group.
    pub key: Vec<u8>,
    /// The entry's value. In an aggregate, this is JSON.
    pub value: Vec<u8>,
    /// The start and end of the entry's window, in milliseconds since 1970.
    pub window: Option<(i64, i64)>,
    /// The timestamp of the record that last changed the entry.
    pub timestamp: Option<i64>,
    /// The partition of the task that holds the entry, or 0 in a global table.
    pub partition: u32,
}

/// Rows in the byte order of their keys, and then by window.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The rows: no more than the query's limit, and no more than about 4 MiB.
    pub rows: Vec<Row>,
    /// The query for the next page, if there may be more rows.
    pub next: Option<Query>,
}

/// The first matching rows of some of a store's partitions, in order.
#[derive(Default)]
pub(super) struct PartialPage {
    pub rows: Vec<Row>,
    /// Whether those partitions may have more matching rows.
    pub has_more: bool,
}

impl Query {
    /// Every key.
    pub fn all() -> Self {
        Self::default()
    }

    /// One key.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::range(key.as_ref()..=key.as_ref())
    }

    /// The keys in a range, in byte order. Both ends are included.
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

    fn max_rows(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    pub(super) fn check(&self, store: &QueryableStore) -> Result<(), ApiError> {
        if !(1..=MAX_LIMIT).contains(&self.max_rows()) {
            Err(ApiError::invalid(format!("the limit must be from 1 to {MAX_LIMIT}")))
        } else if self.window_from.or(self.window_to).is_some() && !store.is_windowed {
            Err(ApiError::invalid(format!("store `{}` has no windows", store.name)))
        } else if self.from.as_ref().zip(self.to.as_ref()).is_some_and(|(from, to)| from > to)
            || self.window_from.zip(self.window_to).is_some_and(|(from, to)| from > to)
        {
            Err(ApiError::invalid(
                "the range ends before it starts; keys are in byte order, so 10 is before 9",
            ))
        } else {
            Ok(())
        }
    }

    /// What to read from one partition, starting after the previous page's last row.
    pub(super) fn selection(&self, partition: u32) -> Selection {
        let resume = self.after.clone().map(|last| match last.window {
            // A later partition's row with the same key and window comes after the last row.
            _ if partition > last.partition => (last.key, last.window),
            Some((start, end)) => (last.key, Some((start, end.saturating_add(1)))),
            // The next key in byte order is the last key with a zero byte added.
            None => ([last.key, vec![0]].concat(), None),
        });
        let Self { from, to, window_from, window_to, .. } = self.clone();
        Selection { from, to, window_from, window_to, resume, limit: self.max_rows() }
    }

    /// Merges the rows of two sets of partitions, up to the limits of a page. If either set has more rows,
    /// the result stops at that set's last row, since the set's unread rows could come next.
    pub(super) fn merge(&self, a: PartialPage, b: PartialPage) -> PartialPage {
        let cutoff = [&a, &b].into_iter().filter_map(PartialPage::resume_after).min();
        let mut rows = a.rows;
        rows.extend(b.rows);
        rows.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        let mut kept = 0;
        let mut bytes = 0;
        for row in rows.iter().take(self.max_rows()) {
            let is_past_cutoff = cutoff
                .as_ref()
                .is_some_and(|last| row.sort_key() > (&last.key, last.window, last.partition));
            if bytes > PAGE_BYTES || is_past_cutoff {
                break;
            }
            kept += 1;
            bytes += row.key.len() + row.value.len();
        }
        let has_more = cutoff.is_some() || kept < rows.len();
        rows.truncate(kept);
        PartialPage { rows, has_more }
    }
}

impl PartialPage {
    /// The position of the last row, if more rows may follow it.
    pub fn resume_after(&self) -> Option<RowPosition> {
        let Row { key, window, partition, .. } = self.rows.last().filter(|_| self.has_more)?;
        Some(RowPosition { key: key.clone(), window: *window, partition: *partition })
    }
}

impl Row {
    /// Orders rows as [`RowPosition`] does, without copying the key.
    fn sort_key(&self) -> (&Vec<u8>, Option<(i64, i64)>, u32) {
        (&self.key, self.window, self.partition)
    }
}
