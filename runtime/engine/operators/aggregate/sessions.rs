//! Session windows.
//!
//! Each key has a list of the starts of its open sessions, so finding a record's neighbours takes
//! no scan, and a session that only grows later changes nothing but its own pane.

use anyhow::{Context, Result};
use smallvec::SmallVec;

use weir_model::record::time::Millis;
use weir_state::keys::{self, Key};

use super::panes::{Held, Pane};
use super::trigger::cancel_deadline;
use super::{Aggregator, Arrival};
use crate::operators::base::per_record::Cx;
use crate::operators::state::OperatorState;

/// The longest that a session may be, and the most records that it may have.
type Caps = (Option<Millis>, Option<u64>);

/// The sessions on either side of a record.
type Near<'a> = SmallVec<[Held<'a>; 2]>;

pub fn list_key(key: &[u8]) -> Key {
    Key::new(keys::SESSIONS).bytes(key)
}

/// The starts of the last session that begins by `time`, and of the first that begins after.
fn neighbours(key: &[u8], time: Millis, state: &mut OperatorState) -> Result<[Option<Millis>; 2]> {
    let found = state.get(&list_key(key), |list| {
        let (starts, _) = list.as_chunks();
        let after = starts.partition_point(|&start| Millis::from_be_bytes(start) <= time);
        Ok([after.checked_sub(1), Some(after)]
            .map(|index| starts.get(index?).copied().map(Millis::from_be_bytes)))
    })?;
    Ok(found.unwrap_or_default())
}

pub fn relist(
    key: &[u8],
    gone: &[Millis],
    new: Option<Millis>,
    state: &mut OperatorState,
) -> Result<()> {
    let key = list_key(key);
    let mut starts =
        state.get(&key, |list| Ok(list.as_chunks::<8>().0.to_vec()))?.unwrap_or_default();
    for start in gone {
        if let Ok(index) = starts.binary_search(&start.to_be_bytes()) {
            starts.remove(index);
        }
    }
    if let Some(new) = new.map(Millis::to_be_bytes) {
        starts.insert(starts.partition_point(|start| *start < new), new);
    }
    if starts.is_empty() {
        state.delete(&key);
        return Ok(());
    }
    state
        .put(&key, starts.as_flattened())
        .context("one key has too many open sessions; shorten the grace")
}

/// The bounds of the session that these would make with a record at `time`, and its count.
fn joined(sessions: &[Held<'_>], time: Millis) -> (Millis, Millis, u64) {
    let panes = sessions.iter().filter_map(|held| Some((held.start, held.pane.as_ref()?)));
    panes.fold((time, time, 1), |(start, end, count), (own, pane)| {
        (start.min(own), end.max(pane.end), count + pane.rows.max(0) as u64)
    })
}

impl Aggregator {
    /// Returns whether the record's session is open.
    pub(super) fn add_to_session(
        &mut self,
        gap: Millis,
        (max_length, max_count): Caps,
        arrival: &Arrival<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<bool> {
        let Arrival { key, time, watermark, .. } = *arrival;
        let mut near = Near::new();
        for start in neighbours(key, time, state)?.into_iter().flatten() {
            near.push(self.panes.take(key, start, &mut self.folder, state)?);
        }
        let distance = |held: &Held<'_>| {
            held.pane.as_ref().map_or(Millis::MAX, |pane| (held.start - time).max(time - pane.end))
        };
        let reach = if arrival.addend.retracts || near.iter().any(|held| distance(held) <= 0) {
            0
        } else {
            gap
        };
        for index in (0..near.len()).rev() {
            if distance(&near[index]) > reach {
                self.panes.put_unchanged(near.remove(index));
            }
        }

        // Both neighbours if that keeps within the caps, or else the earlier, the later, or none.
        let all = &near[..];
        let choices = [0..all.len(), 0..all.len().min(1), all.len().min(1)..all.len()];
        let fits = |choice: &std::ops::Range<usize>| {
            let (start, end, count) = joined(&all[choice.clone()], time);
            reach == 0
                || (max_length.is_none_or(|most| end - start <= most)
                    && max_count.is_none_or(|most| count <= most))
        };
        let choice = choices.into_iter().find(fits).unwrap_or_default();
        let (start, end, count) = joined(&all[choice.clone()], time);
        let is_open = self.closes_at(end) > watermark;
        let is_taken = is_open && !(arrival.addend.retracts && choice.is_empty());
        let chosen = Near::from_iter(near.drain(if is_taken { choice } else { 0..0 }));
        near.into_iter().for_each(|held| self.panes.put_unchanged(held));
        if !is_taken {
            return Ok(is_open);
        }

        let held = self.merge_sessions(chosen, (start, end), arrival, state, cx)?;
        self.add(held, end, arrival, state, cx)?;
        if max_count.is_some_and(|most| count >= most) && !arrival.addend.retracts {
            let mut held = self.panes.take(key, start, &mut self.folder, state)?;
            self.close(&mut held, state, cx)?;
            self.panes.put(held);
        }
        Ok(true)
    }

    /// Makes one pane, with these bounds, of up to two.
    fn merge_sessions<'a>(
        &mut self,
        sessions: Near<'a>,
        (start, end): (Millis, Millis),
        arrival: &Arrival<'a>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<Held<'a>> {
        let (mut merged, starts) = (
            None::<Box<Pane>>,
            SmallVec::<[_; 2]>::from_iter(sessions.iter().map(|held| held.start)),
        );
        let has_moved = starts[..] != [start];
        for mut held in sessions {
            if has_moved {
                cancel_deadline(&held, state);
            }
            merged = match (merged, held.pane.take()) {
                (Some(earlier), Some(later)) => Some(self.merge_panes(earlier, *later, state)?),
                (earlier, later) => earlier.or(later),
            };
            self.panes.put(held);
        }
        let mut held = self.panes.take(arrival.key, start, &mut self.folder, state)?;
        if has_moved {
            relist(arrival.key, &starts, Some(start), state)?;
        }
        if let Some(mut pane) = merged {
            let (was_late, is_late) = (pane.is_late, pane.is_late && self.is_late(end, cx));
            (pane.end, pane.is_late) = (end, is_late);
            held.pane = Some(pane);
            if has_moved || was_late != is_late {
                self.set_timers(&held, state)?;
            }
        }
        Ok(held)
    }

    fn merge_panes(
        &mut self,
        mut pane: Box<Pane>,
        later: Pane,
        state: &mut OperatorState,
    ) -> Result<Box<Pane>> {
        pane.timestamp = later.timestamp;
        pane.rows += later.rows;
        pane.unsent += later.unsent;
        pane.is_late &= later.is_late;
        pane.deadline = pane.deadline.into_iter().chain(later.deadline).min();
        pane.announced.extend(later.announced);
        self.folder.merge(&mut pane.folds, later.folds, state)?;
        Ok(pane)
    }
}
