//! The panes that must emit before the next commit, as under `emit = "per-commit"`.

use weir_state::keys::Key;

/// A queue of panes, each named by the key of its watermark timer. The task empties the queue before it
/// prepares a commit, so the queue need not be stored.
#[derive(Default)]
pub struct PendingPanes {
    timer_keys: Vec<Key>,
    /// How many of `timer_keys` have been taken. They stay, so that an undo can put them back.
    taken: usize,
    len_at_savepoint: usize,
    taken_at_savepoint: usize,
}

impl PendingPanes {
    pub fn is_empty(&self) -> bool {
        self.taken == self.timer_keys.len()
    }

    pub fn push(&mut self, timer_key: Key) {
        self.timer_keys.push(timer_key);
    }

    pub fn pop(&mut self) -> Option<Key> {
        let timer_key = self.timer_keys.get(self.taken)?.clone();
        self.taken += 1;
        Some(timer_key)
    }

    /// The panes to prefetch before the next [`Self::pop`], if it is time for another prefetch.
    pub fn to_prefetch(&self) -> Option<impl Iterator<Item = &Key>> {
        const PREFETCH_PANES: usize = 64;

        let is_due = self.taken.is_multiple_of(PREFETCH_PANES);
        is_due.then(|| self.timer_keys[self.taken..].iter().take(PREFETCH_PANES))
    }

    pub fn end_batch(&mut self, kept: bool) {
        if !kept {
            self.timer_keys.truncate(self.len_at_savepoint);
            self.taken = self.taken_at_savepoint;
        } else if self.is_empty() {
            *self = Self::default();
        }
        self.len_at_savepoint = self.timer_keys.len();
        self.taken_at_savepoint = self.taken;
    }
}
