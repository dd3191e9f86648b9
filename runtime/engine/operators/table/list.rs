//! A table's latest rows, for a query.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_state::keys;

use super::rows::Row;
use crate::operators::query::{Entry, Layout, Listing, Query, StoredRow};

impl Query<'_> {
    pub fn table(&self, ttl: Option<Millis>, windowed: bool) -> Result<Listing> {
        let layout = Layout { prefix: &keys::ROWS, has_start: windowed };
        self.list(&layout, |Entry { key, start, id, value }| {
            let row = Row::read(value)?;
            let window =
                if windowed { Some((start, keys::split_last_number(id)?.1)) } else { None };
            let value = row.value.filter(|_| row.is_live(ttl, self.watermark)).map(<[u8]>::to_vec);
            Ok(value.map(|value| StoredRow { key, window, timestamp: Some(row.timestamp), value }))
        })
    }
}
