//! Sliding windows, as in Kafka Streams: one window ends at each record, and one starts just after it.
//!
//! A new window must hold the records that arrived before the window existed. So recent records are stored,
//! and replayed into the new window in their order of arrival. A stored record is one byte that says
//! whether it is a retraction, and then the record.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::record::wire;

use super::accumulators::AggregateInput;
use super::panes::PaneHandle;
use super::{Aggregator, IncomingRecord};
use crate::operators::base::context::OperatorContext;
use crate::operators::state::OperatorState;
use crate::operators::state::segmented_store::RecordPosition;

impl Aggregator {
    /// Adds a record to its sliding windows. Returns whether any of them was still open.
    pub(super) fn add_to_sliding(
        &mut self,
        difference: Millis,
        incoming: &IncomingRecord<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<bool> {
        let IncomingRecord { key, time, watermark, record, .. } = *incoming;
        let end_of = |start: Millis| start.saturating_add(difference);
        if self.closes_at(end_of(time)) <= watermark {
            return Ok(false);
        }
        let just_after = time.saturating_add(1);
        let mut times = Vec::new();
        self.times.for_each(
            state,
            key,
            time - difference - 1..=end_of(just_after),
            |position, _| {
                times.push(position.timestamp);
                Ok(())
            },
        )?;
        // Of the windows that this record and its neighbours define, keep the open ones that hold it.
        let starts = times
            .iter()
            .chain([&time])
            .flat_map(|time| [(time - difference).max(0), time.saturating_add(1)]);
        let mut starts =
            BTreeSet::from_iter(starts.filter(|&start| start <= time && time <= end_of(start)));
        starts.retain(|&start| self.closes_at(end_of(start)) > watermark);
        // The window that starts just after this record exists only if a later record falls in it.
        let has_later = times.last().is_some_and(|&last| last > time);
        let next_window = has_later.then_some(just_after);

        for (count, start) in (1..).zip(starts.into_iter().chain(next_window)) {
            cx.check_size(count * incoming.input.size())?;
            let mut handle = self.panes.take(key, start, &mut self.functions, state)?;
            let is_new = handle.pane.is_none() && !incoming.input.retracts;
            if is_new {
                self.open(&mut handle, end_of(start), state, cx)?;
                self.replay(&mut handle, state, cx)?;
            }
            if start <= time {
                self.add_to_pane(handle, end_of(start), incoming, state, cx)?;
            } else if is_new {
                self.on_pane_updated(&mut handle, state, cx)?;
                self.panes.put(handle);
            } else {
                self.panes.put_unchanged(handle);
            }
        }
        let mut entry = vec![incoming.input.retracts.into()];
        wire::put_record(&mut entry, record);
        let position = RecordPosition { timestamp: time, sequence: state.next_sequence()? };
        self.recent.set(state, key, position, Some(&entry))?;
        if times.binary_search(&time).is_err() {
            self.times.set(state, key, RecordPosition::at(time), Some(&[]))?;
        }
        Ok(true)
    }

    /// Adds the stored records that fall in a new window to its pane.
    fn replay(
        &mut self,
        handle: &mut PaneHandle<'_>,
        state: &mut OperatorState,
        cx: &mut OperatorContext<'_, '_>,
    ) -> Result<()> {
        let aggregation = Arc::clone(&self.settings.aggregation);
        let PaneHandle { key, start, .. } = *handle;
        let pane = handle.existing_mut()?;
        let mut recent = Vec::new();
        self.recent.for_each(state, key, start..=pane.end, |position, entry| {
            recent.push((position, entry.to_vec()));
            Ok(())
        })?;
        recent.sort_unstable_by_key(|(position, _)| position.sequence);
        for (position, entry) in &recent {
            let mut entry = wire::Reader(entry);
            let retracts = entry.byte()? != 0;
            let record = entry.record()?;
            let arguments =
                aggregation.arguments(record, |_| true, &mut self.scratch, cx.guests)?;
            let input =
                AggregateInput { arguments: &arguments, timestamp: position.timestamp, retracts };
            self.accumulate(pane, &input, position.timestamp, state)?;
        }
        Ok(())
    }
}
