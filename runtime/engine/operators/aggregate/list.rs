//! Answers a query of an aggregate with the rows that its panes would emit now.

use anyhow::{Context, Result};

use weir_model::diagnostic::excerpt;
use weir_model::expr::Group;
use weir_model::record::time::Millis;
use weir_plan::Aggregate;
use weir_state::keys;

use super::Aggregator;
use super::pane::Pane;
use super::panes::PaneLayout;
use crate::operators::base::guest_functions::GuestInstances;
use crate::operators::query::{KeyLayout, Listing, Query, StoredEntry, StoredRow};
use crate::operators::state::OperatorState;

impl Query<'_> {
    /// Lists an aggregate's rows. `state` must be over the query's shard, since the accumulators' bags are
    /// read through it.
    pub fn aggregate(
        &self,
        settings: &Aggregate,
        state: &mut OperatorState,
        mut guests: GuestInstances,
    ) -> Result<Listing> {
        let mut aggregator = Aggregator::new(settings.clone());
        let layout = aggregator.panes.layout;
        let decode = |entry: StoredEntry<'_>| {
            // Each row is a batch of its own, so that a page holds only one pane's accumulators.
            let row = aggregator.current_row(&entry, self.watermark, state, &mut guests);
            aggregator.functions.clear();
            guests.end_batch(true);
            row.with_context(|| {
                let window =
                    settings.windows.map(|_| format!(" in the window from {}", entry.start));
                let key = excerpt(&String::from_utf8_lossy(&entry.key));
                format!("cannot compute the row of {key}{}", window.unwrap_or_default())
            })
        };
        match layout {
            PaneLayout::ByWindow => self.list_windows(decode),
            PaneLayout::ByKey => {
                self.list(&KeyLayout { prefix: &keys::PANES, has_start: true }, decode)
            }
        }
    }
}

impl Aggregator {
    /// The row of one stored pane, unless the pane has expired or `having` rejects the row.
    fn current_row(
        &mut self,
        StoredEntry { key, start, value, .. }: &StoredEntry<'_>,
        watermark: Millis,
        state: &mut OperatorState,
        guests: &mut GuestInstances,
    ) -> Result<Option<StoredRow>> {
        let pane = Pane::read(value, &mut self.functions)?;
        if self.has_expired(&pane, watermark) {
            return Ok(None);
        }
        let mut results =
            self.functions.results(&pane.accumulators, pane.is_empty(self.settings.emit), state)?;
        self.functions.call_guests(guests)?;
        self.functions.fill_in_guest_results(&mut results)?;
        let window = self.settings.windows.map(|_| (*start, pane.end));
        let timestamp = pane.timestamp;
        let group = Group { key, timestamp, window, results: &results };
        let row = self.settings.aggregation.row(group, &mut self.scratch, guests)?;
        Ok(row.map(|row| StoredRow {
            key: key.clone(),
            window,
            timestamp: Some(timestamp),
            value: row.to_vec(),
        }))
    }
}
