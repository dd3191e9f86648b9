//! Closes a tumbling or hopping window for all its keys at once.
//!
//! Such a window is a segment of the store, and has one timer. If its panes have nothing left to emit or to
//! delete, the timer drops the segment unread. Otherwise it first closes each pane, in key order. That may take
//! many batches, so the window's own entry says which key is next.

use std::ops::ControlFlow;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record, wire};
use weir_plan::Window;
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};
use weir_state::{KeyGroup, SegmentId};

use super::Aggregator;
use super::panes::{PaneHandle, PaneLayout};
use super::timer_keys::window_timer_key;
use crate::operators::base::context::OperatorContext;
use crate::operators::base::per_record::MAX_SCAN_ENTRIES;
use crate::operators::state::{OperatorState, key_and_value};

/// How many keys of a closing window are read at a time.
const KEYS_PER_SCAN: usize = 128;

/// The entry of a window that has panes.
#[derive(Default)]
struct OpenWindow {
    /// Whether each pane must be closed before the segment is dropped. That is stored, since `emit` may be
    /// edited while the window is open.
    must_read_panes: bool,
    /// The panes of all earlier keys have been closed.
    next_key: Vec<u8>,
}

impl OpenWindow {
    fn store_key(start: Millis) -> Key {
        Key::new(keys::OPEN_WINDOWS).number(start)
    }

    fn read(start: Millis, state: &mut OperatorState) -> Result<Option<Self>> {
        state.get(&Self::store_key(start), |bytes| {
            let mut bytes = wire::Reader(bytes);
            Ok(Self { must_read_panes: bytes.byte()? != 0, next_key: bytes.0.to_vec() })
        })
    }

    /// Stores the entry, and sets the window's timer.
    fn write(&self, window: Window, closes_at: Millis, state: &mut OperatorState) -> Result<()> {
        let value = [&[self.must_read_panes.into()], &self.next_key[..]].concat();
        state.for_all_keys(|state| {
            state.put(&Self::store_key(window.start), &value)?;
            state.set_timer(TimerKind::EventTime, &window_timer_key(window), closes_at)
        })
    }
}

impl Aggregator {
    /// Sees that a timer will close the window of a new pane.
    pub(super) fn add_to_window(
        &mut self,
        handle: &PaneHandle<'_>,
        end: Millis,
        state: &mut OperatorState,
    ) -> Result<()> {
        if !self.closes_without_emitting {
            self.panes.list(handle, state);
        }
        if self.open_windows.insert(handle.start) {
            let window = Window { start: handle.start, end };
            self.open_window(window, !self.closes_without_emitting, state)?;
        }
        Ok(())
    }

    fn open_window(
        &self,
        window: Window,
        must_read_panes: bool,
        state: &mut OperatorState,
    ) -> Result<()> {
        let stored = OpenWindow::read(window.start, state)?;
        let must_read_panes = must_read_panes || stored.is_some_and(|it| it.must_read_panes);
        // The timer is set even for a window that has an entry. Without exactly-once, a crash may have lost it.
        let entry = OpenWindow { must_read_panes, next_key: Vec::new() };
        entry.write(window, self.closes_at(window.end), state)
    }

    /// Handles a window's timer, which sets itself again if the batch has no room for all the window's panes.
    pub(super) fn close_window(
        &mut self,
        time: Millis,
        window: Window,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let Window { start, .. } = window;
        let mut entry = OpenWindow::read(start, state)?.unwrap_or_default();
        entry.must_read_panes |= !self.closes_without_emitting;
        while let Some(pane) = self.pending.pop_in_window(start) {
            self.emit_pending(&pane, state, cx)?;
            if !cx.next_firing() {
                return entry.write(window, time, state);
            }
        }
        while entry.must_read_panes {
            let mut keys = Batch::default();
            state.scan_in(SegmentId::window(start), &entry.next_key, None, |key, _| {
                keys.push(Record { key: Some(key), ..Record::default() });
                if keys.len() < KEYS_PER_SCAN {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            if keys.is_empty() {
                break;
            }
            for key in keys.iter().filter_map(|record| record.key) {
                state.store.group = KeyGroup::of(Some(key));
                let mut handle = self.panes.take(key, start, &mut self.functions, state)?;
                if handle.pane.is_some() {
                    self.close(&mut handle, state, cx)?;
                }
                self.panes.put(handle);
                key.clone_into(&mut entry.next_key);
                entry.next_key.push(0);
                if !cx.next_firing() {
                    return entry.write(window, time, state);
                }
            }
        }
        self.panes.drop_window(start, state);
        self.open_windows.remove(&start);
        state.delete(&OpenWindow::store_key(start));
        Ok(())
    }

    /// Whether the store has panes that are laid out by key, as format 1 had them, but should be by window.
    pub(super) fn has_panes_by_key(&self, state: &mut OperatorState) -> Result<bool> {
        let end = SegmentId::of_kind(keys::PANES).end();
        Ok(self.panes.layout == PaneLayout::ByWindow
            && state.scan(&keys::PANES, &end, 1, &mut Batch::default())?)
    }

    /// Moves some such panes into their windows' segments. Returns whether any are left.
    pub(super) fn move_panes_to_windows(&mut self, state: &mut OperatorState) -> Result<bool> {
        let end = SegmentId::of_kind(keys::PANES).end();
        let mut found = Batch::default();
        let has_more = state.scan(&self.moved_until, &end, MAX_SCAN_ENTRIES, &mut found)?;
        for entry in found.iter() {
            let (id, pane) = key_and_value(entry)?;
            let (key, start) = keys::split_terminated(&id[keys::PANES.len()..])?;
            let window = Window {
                start: keys::split_last_number(start)?.1,
                end: wire::Reader(pane).number()?,
            };
            state.store.group = KeyGroup::of(Some(&key));
            state.store.set_in(SegmentId::window(window.start), &key, Some(pane));
            state.delete(id);
            if self.open_windows.insert(window.start) {
                self.open_window(window, true, state)?;
            }
            self.moved_until = id.into();
        }
        Ok(has_more)
    }
}
