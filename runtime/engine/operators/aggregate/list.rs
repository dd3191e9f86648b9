//! The rows that an aggregate's panes would send now, for a query.

use anyhow::{Context, Result};

use weir_model::diagnostic::excerpt;
use weir_model::expr::Group;
use weir_model::record::time::Millis;
use weir_plan::Aggregate;
use weir_state::keys;

use super::Aggregator;
use super::panes::Pane;
use crate::operators::base::guest_functions::Functions;
use crate::operators::query::{Entry, Layout, Listing, Query, StoredRow};
use crate::operators::state::OperatorState;

impl Query<'_> {
    /// `state` is over the same shard, for the accumulators' bags.
    pub fn aggregate(
        &self,
        settings: &Aggregate,
        state: &mut OperatorState,
        mut guests: Functions,
    ) -> Result<Listing> {
        let mut aggregator = Aggregator::new(settings.clone());
        self.list(&Layout { prefix: &keys::PANES, has_start: true }, |entry| {
            // Each row is a batch of its own, so that a page holds only one pane's accumulators.
            let row = aggregator.peek(&entry, self.watermark, state, &mut guests);
            aggregator.folder.clear();
            guests.end_batch(true);
            row.with_context(|| {
                let window =
                    settings.windows.map(|_| format!(" in the window from {}", entry.start));
                let key = excerpt(&String::from_utf8_lossy(&entry.key));
                format!("cannot compute the row of {key}{}", window.unwrap_or_default())
            })
        })
    }
}

impl Aggregator {
    fn peek(
        &mut self,
        Entry { key, start, value, .. }: &Entry<'_>,
        watermark: Millis,
        state: &mut OperatorState,
        guests: &mut Functions,
    ) -> Result<Option<StoredRow>> {
        let pane = Pane::read(value, &mut self.folder)?;
        if self.has_expired(&pane, watermark) {
            return Ok(None);
        }
        let mut results =
            self.folder.finish(&pane.folds, pane.is_empty(self.settings.emit), state)?;
        self.folder.call_guests(guests)?;
        self.folder.fill_in(&mut results)?;
        let (window, timestamp) =
            (self.settings.windows.map(|_| (*start, pane.end)), pane.timestamp);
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
