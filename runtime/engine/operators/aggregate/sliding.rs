//! Sliding windows: one that ends at each record, and one that starts just after it.
//!
//! A new window must hold the records that came before it did, so recent ones are kept, and
//! replayed into it in their order of arrival. Each is whether it is a retraction (1 byte), then the
//! record.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::wire;

use super::fold::AggregateInput;
use super::panes::Held;
use super::{Aggregator, Arrival};
use crate::operators::base::per_record::Cx;
use crate::operators::state::OperatorState;
use crate::operators::state::segmented_store::Place;

impl Aggregator {
    /// Returns whether any of the record's windows was open.
    pub(super) fn add_to_sliding(
        &mut self,
        difference: Millis,
        arrival: &Arrival<'_>,
        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<bool> {
        let Arrival { key, time, watermark, record, .. } = *arrival;
        let end_of = |start: Millis| start.saturating_add(difference);
        if self.closes_at(end_of(time)) <= watermark {
            return Ok(false);
        }
        let (mut times, after) = (Vec::new(), time.saturating_add(1));
        self.times.each(state, key, time - difference - 1..=end_of(after), |place, _| {
            times.push(place.timestamp);
            Ok(())
        })?;
        let starts = times
            .iter()
            .chain([&time])
            .flat_map(|time| [(time - difference).max(0), time.saturating_add(1)]);
        let mut starts =
            BTreeSet::from_iter(starts.filter(|&start| start <= time && time <= end_of(start)));
        starts.retain(|&start| self.closes_at(end_of(start)) > watermark);
        let has_later = times.last().is_some_and(|&last| last > time);

        for (count, start) in (1..).zip(starts.into_iter().chain(has_later.then_some(after))) {
            cx.check_size(count * arrival.addend.size())?;
            let mut held = self.panes.take(key, start, &mut self.folder, state)?;
            let is_new = held.pane.is_none() && !arrival.addend.retracts;
            if is_new {
                self.open(&mut held, end_of(start), state, cx)?;
                self.replay(&mut held, state, cx)?;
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
        if times.binary_search(&time).is_err() {
            self.times.put(state, key, Place::at(time), &[])?;
        }
        Ok(true)
    }

    fn replay(
        &mut self,
        held: &mut Held<'_>,

        state: &mut OperatorState,
        cx: &mut Cx<'_, '_>,
    ) -> Result<()> {
        let (Some(pane), aggregation) = (&mut held.pane, Arc::clone(&self.settings.aggregation))
        else {
            return Ok(());
        };
        let mut recent = Vec::new();
        self.recent.each(state, held.key, held.start..=pane.end, |place, entry| {
            recent.push((place, entry.to_vec()));
            Ok(())
        })?;
        recent.sort_unstable_by_key(|(place, _)| place.sequence);
        for (place, entry) in &recent {
            let mut entry = wire::Reader(entry);
            let (retracts, record) = (entry.byte()? != 0, entry.record()?);
            let arguments = aggregation.arguments(record, &mut self.scratch, cx.guests)?;
            let addend =
                AggregateInput { arguments: &arguments, timestamp: place.timestamp, retracts };
            self.fold_into(pane, &addend, place.timestamp, state)?;
        }
        Ok(())
    }
}
