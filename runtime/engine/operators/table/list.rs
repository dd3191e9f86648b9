//! Answers a query of a table with its latest rows.

use anyhow::Result;

use weir_model::record::time::Millis;
use weir_model::types::Format;
use weir_model::value::as_json;
use weir_state::keys;

use super::rows::Row;
use crate::operators::query::{KeyLayout, Listing, Query, StoredEntry, StoredRow};

impl Query<'_> {
    pub fn table(
        &self,
        format: Option<Format>,
        ttl: Option<Millis>,
        windowed: bool,
    ) -> Result<Listing> {
        let layout = KeyLayout { prefix: &keys::ROWS, has_start: windowed };
        self.list(&layout, |StoredEntry { key, start, id, value }| {
            let row = Row::read(value)?;
            let window =
                if windowed { Some((start, keys::split_last_number(id)?.1)) } else { None };
            let value = row.value.filter(|_| row.is_live(ttl, self.watermark)).map(|value| {
                if format == Some(Format::Json) {
                    as_json(value, &mut Vec::new()).to_vec()
                } else {
                    value.to_vec()
                }
            });
            Ok(value.map(|value| StoredRow { key, window, timestamp: Some(row.timestamp), value }))
        })
    }
}
