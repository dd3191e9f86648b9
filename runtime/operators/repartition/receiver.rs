//! What one receiver of a repartition knows of its senders.

use anyhow::{Context, Result};

use super::{Marker, Status};
use crate::record::time::{Millis, NOT_BEGUN};
use crate::state::{Store, keys};

/// Each sender's last marker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Senders(Vec<Marker>);

impl Senders {
    pub fn load(store: &mut Store, count: u32) -> Result<Self> {
        let read = |bytes: &[u8]| {
            let (&status, clock) =
                bytes.split_first().context("a sender's stored clock is cut short")?;
            Ok(Marker { status: Status::from_byte(status)?, clock: keys::split_time(clock)?.0 })
        };
        let markers = (0..count)
            .map(|sender| store.get(&keys::sender(sender), read)?.unwrap_or(Ok(Marker::UNHEARD)));
        markers.collect::<Result<_>>().map(Self)
    }

    /// Writes the markers that differ from those in `stored`, and brings that up to date.
    pub fn save(&self, store: &mut Store, stored: &mut Self) {
        for ((sender, marker), stored) in (0..).zip(&self.0).zip(&mut stored.0) {
            if std::mem::replace(stored, *marker) != *marker {
                let value = [&[marker.status as u8][..], &marker.clock.to_be_bytes()].concat();
                store.set(&keys::sender(sender), Some(&value));
            }
        }
    }

    pub fn hear(&mut self, sender: u32, marker: Marker) -> Result<()> {
        let known = self.0.get_mut(sender as usize);
        *known.context(
            "its sender is unknown here: a topic upstream has more partitions than at the start",
        )? = marker;
        Ok(())
    }

    /// The clock of the slowest active sender, or of the fastest sender if none is active. One that
    /// ended a bounded run stays active, so that the next run drops nothing, unless it never began.
    pub fn clock(&self) -> Millis {
        let is_active = |marker: &&Marker| match marker.status {
            Status::Backlog | Status::CaughtUp => true,
            Status::Idle => false,
            Status::End => marker.clock != NOT_BEGUN,
        };
        let slowest = self.0.iter().filter(is_active).map(|marker| marker.clock).min();
        slowest.or_else(|| self.0.iter().map(|marker| marker.clock).max()).unwrap_or(NOT_BEGUN)
    }

    pub fn status(&self) -> Status {
        self.0.iter().map(|marker| marker.status).min().unwrap_or(Status::End)
    }

    /// Whether a sender with a backlog may still send something as early as `time`.
    pub fn are_behind(&self, time: Millis) -> bool {
        self.0.iter().any(|marker| marker.status == Status::Backlog && marker.clock <= time)
    }
}
