//! The keys of an aggregate's timers. The first byte says what a timer is for.
//!
//! | First byte | Timer | Rest of the key |
//! |---|---|---|
//! | 0, [`FORMAT_1_WINDOW`] | Nothing. In format 1, it removed some of a window's panes | |
//! | 1 | Goes on deleting a bag | The whole key is the store key of a member of the bag |
//! | 2, [`WATERMARK`] | Completes or closes a pane | The pane's start, and the record key |
//! | 3, [`DEADLINE`] | Emits an early or a late result, by the wall clock | The same |
//! | 4, [`WINDOW`] | Closes a window whose bounds all keys share | The window's start and end |

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_plan::Window;
use weir_sandbox::TimerKind;
use weir_state::keys::{self, Key};

use super::panes::PaneHandle;
use crate::operators::state::OperatorState;

pub const FORMAT_1_WINDOW: u8 = 0;
pub const WATERMARK: u8 = 2;
pub const DEADLINE: u8 = 3;
pub const WINDOW: u8 = 4;

pub fn window_timer_key(window: Window) -> Key {
    Key::default().byte(WINDOW).number(window.start).number(window.end)
}

/// The window that a [`WINDOW`] timer is for.
pub fn window_of(timer: &[u8]) -> Result<Window> {
    let (rest, end) = keys::split_last_number(timer)?;
    Ok(Window { start: keys::split_last_number(rest)?.1, end })
}

/// The record key and the start of the pane that a [`WATERMARK`] or [`DEADLINE`] timer is for.
pub fn pane_of(timer: &[u8]) -> Result<(&[u8], Millis)> {
    let (head, key) = timer.split_at(timer.len().min(1 + size_of::<Millis>()));
    Ok((key, keys::split_last_number(head)?.1))
}

impl PaneHandle<'_> {
    pub fn timer_key(&self, purpose: u8) -> Key {
        Key::default().byte(purpose).number(self.start).bytes(self.key)
    }

    /// Cancels the pane's [`DEADLINE`] timer, if it has one. Otherwise a backfill would keep such a timer
    /// for each window that it had closed.
    pub fn cancel_deadline(&self, state: &mut OperatorState) {
        if let Some(deadline) = self.pane.as_ref().and_then(|pane| pane.deadline) {
            state.cancel_timer(TimerKind::ProcessingTime, &self.timer_key(DEADLINE), deadline);
        }
    }
}
