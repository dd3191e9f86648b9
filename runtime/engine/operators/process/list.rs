//! Answers a query of one of a processor's stores with its entries.

use std::time::Duration;

use anyhow::Result;

use weir_model::record::time::NOT_BEGUN;
use weir_state::keys;

use super::expiry::Expiry;
use crate::operators::query::{KeyLayout, Listing, Query, StoredEntry, StoredRow};

impl Query<'_> {
    pub fn store(&self, name: &str, ttl: Option<Duration>) -> Result<Listing> {
        let prefix = keys::store_prefix(name);
        let expiry = ttl.map(Expiry::new);
        self.list(
            &KeyLayout { prefix: &prefix, has_start: false },
            |StoredEntry { key, value, .. }| {
                let (written, value) = keys::split_time(value)?;
                if expiry.as_ref().is_some_and(|expiry| expiry.has_expired(written, self.watermark))
                {
                    return Ok(None);
                }
                let timestamp = Some(written).filter(|&written| written != NOT_BEGUN);
                Ok(Some(StoredRow { key, window: None, timestamp, value: value.to_vec() }))
            },
        )
    }
}
