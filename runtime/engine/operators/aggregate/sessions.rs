//! Session windows.
//!
//! A record joins the sessions that lie within the gap of it, and so may merge two sessions into one. A
//! session's pane is stored under the session's start, so a session that grows at its start moves.

use std::ops::Range;

use anyhow::Result;
use smallvec::SmallVec;

use weir_model::record::time::Millis;

use super::pane::Pane;
use super::panes::PaneHandle;
use super::{Aggregator, IncomingRecord, session_list};
use crate::operators::base::context::OperatorContext;
use crate::operators::state::OperatorState;

/// Up to two sessions, on either side of a record, the earlier first.
type Neighbours<'a> = SmallVec<[PaneHandle<'a>; 2]>;

/// The session that a record would make together with some of its neighbours.
#[derive(Clone, Copy)]
struct MergedSession {
    start: Millis,
    end: Millis,
    record_count: u64,
}

impl MergedSession {
    fn of(sessions: &[PaneHandle<'_>], time: Millis) -> Self {
        let mut merged = Self { start: time, end: time, record_count: 1 };
        for session in sessions {
            if let Some(pane) = &session.pane {
                merged.start = merged.start.min(session.start);
                merged.end = merged.end.max(pane.end);
                merged.record_count += pane.record_count.max(0) as u64;
            }
        }
        merged
    }
}

impl Aggregator {
    /// Adds a record to its session. Returns whether that session was still open. `max_length` and
    /// `max_count` are the longest that a session may be, and the most records that it may have.
    pub(super) fn add_to_session(
        &mut self,
        gap: Millis,
        max_length: Option<Millis>,
        max_count: Option<u64>,
        incoming: &IncomingRecord<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<bool> {
        let IncomingRecord { key, time, watermark, .. } = *incoming;
        let retracts = incoming.input.retracts;
        let mut neighbours = Neighbours::new();
        for start in session_list::neighbours(key, time, state)?.into_iter().flatten() {
            neighbours.push(self.panes.take(key, start, &mut self.functions, state)?);
        }

        // A retraction, or a record inside a session, joins only the session that it is inside.
        let distance = |session: &PaneHandle<'_>| match &session.pane {
            Some(pane) => (session.start - time).max(time - pane.end),
            None => Millis::MAX,
        };
        let stays_inside = retracts || neighbours.iter().any(|session| distance(session) <= 0);
        let reach = if stays_inside { 0 } else { gap };
        for index in (0..neighbours.len()).rev() {
            if distance(&neighbours[index]) > reach {
                self.panes.put_unchanged(neighbours.remove(index));
            }
        }

        // Join both neighbours if that keeps within the limits, or else the earlier, the later, or neither.
        let count = neighbours.len();
        let choices = [0..count, 0..count.min(1), count.min(1)..count];
        let fits = |choice: &Range<usize>| {
            let merged = MergedSession::of(&neighbours[choice.clone()], time);
            reach == 0
                || (max_length.is_none_or(|most| merged.end - merged.start <= most)
                    && max_count.is_none_or(|most| merged.record_count <= most))
        };
        let choice = choices.into_iter().find(fits).unwrap_or(0..0);
        let merged = MergedSession::of(&neighbours[choice.clone()], time);
        let is_open = self.closes_at(merged.end) > watermark;
        let is_added = is_open && !(retracts && choice.is_empty());
        let chosen = Neighbours::from_iter(neighbours.drain(if is_added { choice } else { 0..0 }));
        for session in neighbours {
            self.panes.put_unchanged(session);
        }
        if !is_added {
            return Ok(is_open);
        }

        let handle = self.merge_sessions(chosen, merged, incoming, state, cx)?;
        self.add_to_pane(handle, merged.end, incoming, state, cx)?;
        debug_assert_eq!(
            session_list::neighbours(key, merged.start, state)?[0],
            Some(merged.start),
            "a session is missing from its key's list"
        );
        if max_count.is_some_and(|most| merged.record_count >= most) && !retracts {
            let mut handle = self.panes.take(key, merged.start, &mut self.functions, state)?;
            self.close(&mut handle, state, cx)?;
            self.panes.put(handle);
        }
        Ok(true)
    }

    /// Merges up to two sessions into one pane with the given bounds, and lists that start. The handle has
    /// no pane if there was no session to merge.
    fn merge_sessions<'a>(
        &mut self,
        mut sessions: Neighbours<'a>,
        MergedSession { start, end, .. }: MergedSession,
        incoming: &IncomingRecord<'a>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<PaneHandle<'a>> {
        let old_starts =
            SmallVec::<[_; 2]>::from_iter(sessions.iter().map(|session| session.start));
        let list_changes = old_starts[..] != [start];
        let mut handle;
        let mut merged: Option<Box<Pane>> = None;
        if list_changes {
            for mut session in sessions {
                session.cancel_deadline(state);
                merged = match (merged, session.pane.take()) {
                    (Some(earlier), Some(later)) => Some(self.merge_panes(earlier, *later, state)?),
                    (earlier, later) => earlier.or(later),
                };
                self.panes.put(session);
            }
            handle = self.panes.take(incoming.key, start, &mut self.functions, state)?;
            session_list::update(incoming.key, &old_starts, Some(start), state)?;
        } else {
            handle = sessions.remove(0);
            merged = handle.pane.take();
        }
        if let Some(mut pane) = merged {
            // A complete session that grows past the watermark will have another on-time result.
            let reopens = pane.is_complete && !self.is_complete(end, cx);
            if reopens {
                pane.is_complete = false;
            }
            pane.end = end;
            handle.pane = Some(pane);
            if list_changes || reopens {
                self.set_timers(&handle, state)?;
            }
        }
        Ok(handle)
    }

    fn merge_panes(
        &mut self,
        mut pane: Box<Pane>,
        later: Pane,
        state: &mut OperatorState,
    ) -> Result<Box<Pane>> {
        pane.timestamp = later.timestamp;
        pane.record_count += later.record_count;
        pane.pending_updates += later.pending_updates;
        pane.is_complete &= later.is_complete;
        pane.deadline = pane.deadline.into_iter().chain(later.deadline).min();
        pane.emitted_windows.extend(later.emitted_windows);
        self.functions.merge(&mut pane.accumulators, later.accumulators, state)?;
        Ok(pane)
    }
}
