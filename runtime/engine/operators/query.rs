//! Reads a page of a store's committed rows, away from the store's task.
//!
//! This file finds the entries, in the order of the user's keys. The `list.rs` of each kind of operator
//! turns its entries into rows.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::after_prefix;
use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};
use weir_state::{SegmentId, Snapshot};

/// A page ends with the row that takes the page past this size.
const PAGE_BYTES: usize = 4 << 20;

/// The bounds on how many panes are chosen in one pass over the windows.
const PANES_PER_PASS: (usize, usize) = (32, 4096);

/// A window's start and end.
type Bounds = (Millis, Millis);

/// Which rows of a store to read. Bounds are inclusive; a single key is `from == to`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub from: Option<Vec<u8>>,
    pub to: Option<Vec<u8>>,
    /// Bounds on a window's start. They apply only to a store that has windows.
    pub window_from: Option<Millis>,
    pub window_to: Option<Millis>,
    /// Where a later page begins: only rows at or past this key and window are read.
    pub resume: Option<(Vec<u8>, Option<Bounds>)>,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRow {
    pub key: Vec<u8>,
    pub window: Option<Bounds>,
    pub timestamp: Option<Millis>,
    pub value: Vec<u8>,
}

/// A page of rows, sorted by key and window, and whether there may be more.
pub type Listing = (Vec<StoredRow>, bool);

pub struct Query<'a> {
    pub shard: &'a Snapshot,
    /// The operator's watermark, which decides what has expired.
    pub watermark: Millis,
    pub selection: &'a Selection,
}

/// How a store's keys are put together.
pub(super) struct KeyLayout<'a> {
    pub prefix: &'a [u8],
    /// Whether the user's key is written with [`Key::terminated`] and followed by a window's start. If not, the
    /// user's key is all that follows the prefix.
    pub has_start: bool,
}

pub(super) struct StoredEntry<'a> {
    /// The user's key.
    pub key: Vec<u8>,
    /// The window's start, or 0 if the layout has none.
    pub start: Millis,
    /// The whole stored key, unless the entry is a pane that is laid out by window.
    pub id: &'a [u8],
    pub value: &'a [u8],
}

impl KeyLayout<'_> {
    /// The store key at which the entries of `key` with this window start or a later one begin.
    fn at(&self, key: &[u8], start: Millis) -> Key {
        let prefix = Key::from(self.prefix);
        if self.has_start { prefix.terminated(key).number(start) } else { prefix.bytes(key) }
    }

    /// The store key just past all the entries of `key`.
    fn after(&self, key: &[u8]) -> Key {
        self.at(&[key, &[0]].concat(), Millis::MIN)
    }

    fn entry<'a>(&self, id: &'a [u8], value: &'a [u8]) -> Result<StoredEntry<'a>> {
        let rest = &id[self.prefix.len()..];
        if !self.has_start {
            return Ok(StoredEntry { key: rest.to_vec(), start: 0, id, value });
        }
        let (key, window) = keys::split_terminated(rest)?;
        let (_, start) = keys::split_last_number(window.get(..size_of::<Millis>()).unwrap_or(&[]))?;
        Ok(StoredEntry { key, start, id, value })
    }
}

impl Selection {
    /// The range of store keys to scan. Its end is exclusive.
    fn range(&self, layout: &KeyLayout<'_>) -> (Key, Key) {
        let from = layout.at(self.from.as_deref().unwrap_or_default(), Millis::MIN);
        let resume = self
            .resume
            .iter()
            .map(|(key, window)| layout.at(key, window.map_or(Millis::MIN, |(start, _)| start)));
        let end = match &self.to {
            Some(to) => layout.after(to),
            None => after_prefix(layout.prefix).unwrap_or_default()[..].into(),
        };
        (resume.fold(from, |from, resume| if *resume > *from { resume } else { from }), end)
    }

    /// The store key to go on from, if an entry's window is out of bounds.
    fn skip(&self, entry: &StoredEntry<'_>, layout: &KeyLayout<'_>) -> Option<Key> {
        match (self.window_from, self.window_to) {
            _ if !layout.has_start => None,
            (Some(first), _) if entry.start < first => Some(layout.at(&entry.key, first)),
            (_, Some(last)) if entry.start > last => Some(layout.after(&entry.key)),
            _ => None,
        }
    }

    /// Whether a row is at or past `resume`. A window's end may lie in the value, so a seek cannot decide
    /// this.
    fn has_resumed(&self, row: &StoredRow) -> bool {
        self.resume.as_ref().is_none_or(|(key, window)| (&row.key, row.window) >= (key, *window))
    }
}

/// The rows of a page so far.
struct Page<'a> {
    selection: &'a Selection,
    rows: Vec<StoredRow>,
    bytes: usize,
}

impl Page<'_> {
    fn is_full(&self) -> bool {
        self.rows.len() >= self.selection.limit || self.bytes >= PAGE_BYTES
    }

    fn add(&mut self, row: Option<StoredRow>) {
        if let Some(row) = row.filter(|row| self.selection.has_resumed(row)) {
            self.bytes += row.key.len() + row.value.len();
            self.rows.push(row);
        }
    }
}

impl Query<'_> {
    fn new_page(&self) -> Page<'_> {
        Page { selection: self.selection, rows: Vec::new(), bytes: 0 }
    }

    /// Reads one page. `decode` returns `None` for an entry that is not to be shown.
    pub(super) fn list(
        &self,
        layout: &KeyLayout<'_>,
        mut decode: impl FnMut(StoredEntry<'_>) -> Result<Option<StoredRow>>,
    ) -> Result<Listing> {
        let mut page = self.new_page();
        let mut has_more = false;
        let (from, end) = self.selection.range(layout);
        let mut seek = Some(from);
        while let Some(from) = seek.take() {
            self.shard.scan(&from, &end, |id, value, _| {
                let entry = layout.entry(id, value)?;
                has_more = page.is_full();
                seek = self.selection.skip(&entry, layout).filter(|_| !has_more);
                if has_more || seek.is_some() {
                    return Ok(ControlFlow::Break(()));
                }
                page.add(decode(entry)?);
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok((page.rows, has_more))
    }

    /// As [`Self::list`], for panes that are laid out by window.
    pub(super) fn list_windows(
        &self,
        mut decode: impl FnMut(StoredEntry<'_>) -> Result<Option<StoredRow>>,
    ) -> Result<Listing> {
        let Selection { from, resume, limit, .. } = self.selection;
        let resume =
            resume.iter().map(|(key, window)| (key.clone(), window.map_or(Millis::MIN, |it| it.0)));
        let mut next = resume.fold((from.clone().unwrap_or_default(), Millis::MIN), Ord::max);
        let at_most = limit.saturating_add(2).clamp(PANES_PER_PASS.0, PANES_PER_PASS.1);
        let mut page = self.new_page();
        loop {
            let panes = self.first_panes(&next, at_most)?;
            let is_last_pass = panes.len() < at_most;
            for (key, start) in panes {
                if page.is_full() {
                    return Ok((page.rows, true));
                }
                next = (key.clone(), start.saturating_add(1));
                let read =
                    |value: &[u8]| decode(StoredEntry { key: key.clone(), start, id: &[], value });
                page.add(
                    self.shard.get_in(SegmentId::window(start), &key, read)?.transpose()?.flatten(),
                );
            }
            if is_last_pass {
                return Ok((page.rows, false));
            }
        }
    }

    /// The record keys and window starts of the first selected panes, from `first` on.
    fn first_panes(
        &self,
        first: &(Vec<u8>, Millis),
        at_most: usize,
    ) -> Result<BTreeSet<(Vec<u8>, Millis)>> {
        let Selection { to, window_from, window_to, .. } = self.selection;
        let mut panes = BTreeSet::<(Vec<u8>, Millis)>::new();
        let mut next = Some(SegmentId::window(window_from.unwrap_or(Millis::MIN)));
        while let Some(from) = next
            && let Some(segment) = self.shard.first_segment(from)?
            && window_to.is_none_or(|last| segment.number <= last)
        {
            let prefix = segment.prefix();
            let end =
                to.as_ref().map_or_else(|| segment.end(), |to| [&prefix, &to[..], &[0]].concat());
            self.shard.scan(&prefix.clone().bytes(&first.0), &end, |id, _, _| {
                let pane = (id[prefix.len()..].to_vec(), segment.number);
                if panes.len() == at_most && panes.last().is_some_and(|last| *last < pane) {
                    return Ok(ControlFlow::Break(()));
                }
                if pane >= *first && panes.insert(pane) && panes.len() > at_most {
                    panes.pop_last();
                }
                Ok(ControlFlow::Continue(()))
            })?;
            next = segment.next();
        }
        Ok(panes)
    }
}
