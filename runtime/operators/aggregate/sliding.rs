//! Sliding windows: one that ends at each record, and one that starts just after it.
//!
//! A new window must hold the records that came before it did, so recent ones are kept, and
//! replayed into it in their order of arrival.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::fold::Addend;
use super::panes::Held;
use super::{Aggregator, Arrival};
use crate::operators::archive::Place;
use crate::operators::builtin::Cx;
use crate::operators::state::NodeState;
use crate::record::time::Millis;
use crate::record::wire;

/// Whether it is a retraction (1 byte), then the record.
type Recent = (Place, Vec<u8>);

impl Aggregator {
    /// Returns whether any of the record's windows was open.
    pub(super) fn add_to_sliding(
        &mut self,
        difference: Millis,
        arrival: &Arrival<'_>,
        state: &mut NodeState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<bool> {
        let Arrival { key, time, clock, record, .. } = *arrival;
        let end_of = |start: Millis| start.saturating_add(difference);
        if self.closes_at(end_of(time)) <= clock {
            return Ok(false);
        }
        let mut recent = Vec::<Recent>::new();
        self.recent.each(
            state,
            key,
            time - difference - 1..=end_of(time + 1),
            |place, bytes| {
                recent.push((place, bytes.to_vec()));
                Ok(())
            },
        )?;
        let times = recent.iter().map(|(place, _)| place.timestamp).chain([time]);
        let starts = times.flat_map(|time| [(time - difference).max(0), time + 1]);
        let mut starts =
            BTreeSet::from_iter(starts.filter(|&start| start <= time && time <= end_of(start)));
        starts.retain(|&start| self.closes_at(end_of(start)) > clock);
        let has_later = recent.last().is_some_and(|(place, _)| place.timestamp > time);
        recent.sort_unstable_by_key(|(place, _)| place.sequence);

        for start in starts.into_iter().chain(has_later.then_some(time + 1)) {
            let mut held = self.panes.take(key, start, &mut self.folder, state)?;
            let is_new = held.pane.is_none() && !arrival.addend.retracts;
            if is_new {
                self.open(&mut held, end_of(start), state, cx)?;
                self.replay(&mut held, &recent, state, cx)?;
            }
            if start <= time {
                self.add(held, end_of(start), arrival, state, cx)?;
            } else if is_new {
                self.changed(&mut held, state, cx)?;
                self.panes.put(held);
            } else {
                self.panes.put_unchanged(held);
            }
        }
        let mut entry = vec![arrival.addend.retracts.into()];
        wire::put_record(&mut entry, record);
        let place = Place { timestamp: time, sequence: state.next_sequence()? };
        self.recent.put(state, key, place, &entry)?;
        Ok(true)
    }

    fn replay(
        &mut self,
        held: &mut Held<'_>,
        recent: &[Recent],
        state: &mut NodeState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (Some(pane), aggregation) = (&mut held.pane, Arc::clone(&self.settings.aggregation))
        else {
            return Ok(());
        };
        let times = held.start..=pane.end;
        for (place, entry) in recent.iter().filter(|(place, _)| times.contains(&place.timestamp)) {
            let mut entry = wire::Reader(entry);
            let (retracts, record) = (entry.byte()? != 0, entry.record()?);
            let arguments = aggregation.arguments(record, &mut self.scratch, cx.guests)?;
            let addend = Addend { arguments: &arguments, timestamp: place.timestamp, retracts };
            self.fold_into(pane, &addend, place.timestamp, state)?;
        }
        Ok(())
    }
}
