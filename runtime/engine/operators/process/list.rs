//! The entries of one of a processor's stores, for a query.

use std::time::Duration;

use anyhow::Result;

use weir_model::record::time::NOT_BEGUN;
use weir_state::keys;

use super::expiry::Expiry;
use crate::operators::query::{Entry, Layout, Listing, Query, StoredRow};

impl Query<'_> {
    pub fn store(&self, name: &str, ttl: Option<Duration>) -> Result<Listing> {
        let (prefix, expiry) = (keys::store_prefix(name), ttl.map(Expiry::new));
        self.list(&Layout { prefix: &prefix, has_start: false }, |Entry { key, value, .. }| {
            let (written, value) = keys::split_time(value)?;
            if expiry.as_ref().is_some_and(|expiry| expiry.has_expired(written, self.watermark)) {
                return Ok(None);
            }
            let timestamp = Some(written).filter(|&written| written != NOT_BEGUN);
            Ok(Some(StoredRow { key, window: None, timestamp, value: value.to_vec() }))
        })
    }
}
