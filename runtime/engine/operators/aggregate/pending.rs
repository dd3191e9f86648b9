//! The panes that must emit before the next commit, as under `emit = "per-commit"`.

use std::collections::BTreeMap;

use weir_model::record::time::Millis;

use super::panes::{PaneLayout, RecordKey};

/// A pane's window start and record key.
pub type PaneId = (Millis, RecordKey);

/// Queues of panes. The task empties them before it prepares a commit, so they need not be stored.
pub struct PendingPanes {
    layout: PaneLayout,
    /// Where windows close whole, each has a queue under its start. Otherwise there is one queue.
    queues: BTreeMap<Millis, Queue>,
    /// How many panes the queues have left.
    len: usize,
}

#[derive(Default)]
struct Queue {
    panes: Vec<PaneId>,
    /// How many of `panes` have been taken. They stay, so that an undo can put them back.
    taken: usize,
    len_at_savepoint: usize,
    taken_at_savepoint: usize,
}

impl Queue {
    fn pop(&mut self) -> Option<PaneId> {
        let (start, key) = self.panes.get(self.taken)?;
        self.taken += 1;
        Some((*start, RecordKey::from_slice(key)))
    }
}

impl PendingPanes {
    pub fn new(layout: PaneLayout) -> Self {
        Self { layout, queues: BTreeMap::new(), len: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, key: &[u8], start: Millis) {
        let queue = if self.layout == PaneLayout::ByWindow { start } else { 0 };
        self.queues.entry(queue).or_default().panes.push((start, RecordKey::from_slice(key)));
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<PaneId> {
        self.queues.values_mut().find_map(Queue::pop).inspect(|_| self.len -= 1)
    }

    /// The panes to prefetch before the next [`Self::pop`], if it is time for another prefetch.
    pub fn to_prefetch(&self) -> Option<impl Iterator<Item = &PaneId>> {
        const PREFETCHED_PANES: usize = 128;

        let upcoming = self.queues.values().flat_map(|queue| &queue.panes[queue.taken..]);
        self.len.is_multiple_of(PREFETCHED_PANES).then(|| upcoming.take(PREFETCHED_PANES))
    }

    /// Takes the next pane of one window, under [`PaneLayout::ByWindow`].
    pub fn pop_in_window(&mut self, start: Millis) -> Option<PaneId> {
        self.queues.get_mut(&start)?.pop().inspect(|_| self.len -= 1)
    }

    pub fn end_batch(&mut self, kept: bool) {
        self.len = 0;
        self.queues.retain(|_, queue| {
            if !kept {
                queue.panes.truncate(queue.len_at_savepoint);
                queue.taken = queue.taken_at_savepoint;
            }
            queue.len_at_savepoint = queue.panes.len();
            queue.taken_at_savepoint = queue.taken;
            self.len += queue.panes.len() - queue.taken;
            queue.taken < queue.panes.len()
        });
    }
}
