//! What one receiver of a repartition knows of its senders.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_state::{Store, keys};

use super::{SenderWatermark, Status};

/// Each sender's last marker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Senders {
    markers: Vec<SenderWatermark>,
    /// Those that last said they were idle, but may have input waiting. They count as active.
    doubted: BTreeSet<usize>,
    /// The doubts are from [`Self::stir`].
    is_stirred: bool,
    /// The end of what was unread at a restore. Until then all count as active, since any may have
    /// records further on.
    unread_until: Option<i64>,
    lane: String,
}

impl Senders {
    pub fn load(store: &mut Store, count: u32, lane: &str) -> Result<Self> {
        let read = |bytes: &[u8]| {
            let (&status, watermark) =
                bytes.split_first().context("a sender's stored clock is cut short")?;
            Ok(SenderWatermark {
                status: Status::from_byte(status)?,
                watermark: keys::split_time(watermark)?.0,
            })
        };
        let markers = (0..count).map(|sender| {
            store.get(&keys::sender(sender, lane), read)?.unwrap_or(Ok(SenderWatermark::UNHEARD))
        });
        Ok(Self {
            markers: markers.collect::<Result<_>>()?,
            doubted: BTreeSet::new(),
            is_stirred: false,
            unread_until: None,
            lane: lane.to_owned(),
        })
    }

    /// A sender that is not running cannot take back that it is idle. So after a restore, one with a
    /// backlog counts as active until it is heard from.
    pub fn doubt(&mut self, mut has_backlog: impl FnMut(u32) -> Result<bool>) -> Result<()> {
        for (sender, marker) in self.markers.iter().enumerate() {
            if marker.is_passive() && has_backlog(sender as u32)? {
                self.doubted.insert(sender);
            }
        }
        Ok(())
    }

    /// A sender that has worked off its backlog since may lie behind a faster one in the log.
    pub fn doubt_before(&mut self, end: i64) {
        self.unread_until = Some(end);
    }

    /// Notes that all before an offset has been heard. Returns whether that ends a doubt.
    pub fn reach(&mut self, offset: i64) -> bool {
        self.unread_until.take_if(|end| offset >= *end).is_some()
    }

    /// Takes every sender's watermark back to `time`, if it is past that.
    pub fn set_back(&mut self, time: Millis) {
        self.markers.iter_mut().for_each(|marker| marker.watermark = marker.watermark.min(time));
    }

    /// Writes the markers that differ from those in `stored`, and brings that up to date.
    pub fn save(&self, store: &mut Store, stored: &mut Self) {
        for ((sender, marker), stored) in (0..).zip(&self.markers).zip(&mut stored.markers) {
            if std::mem::replace(stored, *marker) != *marker {
                let value = [&[marker.status as u8][..], &marker.watermark.to_be_bytes()].concat();
                store.set(&keys::sender(sender, &self.lane), Some(&value));
            }
        }
    }

    /// What ends a silence that all shared is likely to reach the others too, and the first to wake must
    /// not make them late.
    pub fn stir(&mut self) {
        if self.are_passive() {
            let idle =
                (0..self.markers.len()).filter(|&it| self.markers[it].status == Status::Idle);
            (self.doubted, self.is_stirred) = (idle.collect(), true);
        }
    }

    pub fn is_stirred(&self) -> bool {
        self.is_stirred && self.has_doubts()
    }

    pub fn hear(&mut self, sender: u32, marker: SenderWatermark) -> Result<()> {
        if !marker.is_passive() {
            self.stir();
        }
        let known = self.markers.get_mut(sender as usize);
        *known.context(
            "its sender is unknown here: a topic upstream has more partitions than at the start",
        )? = marker;
        self.doubted.remove(&(sender as usize));
        Ok(())
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Takes the stored markers at their word.
    pub fn end_doubts(&mut self) {
        self.doubted.clear();
        self.is_stirred = false;
    }

    fn assumed(&self) -> impl Iterator<Item = SenderWatermark> {
        self.markers.iter().enumerate().map(|(sender, &marker)| {
            let is_doubted = self.doubted.contains(&sender) || self.unread_until.is_some();
            match is_doubted && marker.is_passive() {
                true => SenderWatermark { status: Status::CaughtUp, ..marker },
                false => marker,
            }
        })
    }

    /// The clock of the slowest active sender, or of the fastest sender if none is active.
    pub fn watermark(&self) -> Millis {
        let slowest = self
            .assumed()
            .filter(|marker| !marker.is_passive())
            .map(|marker| marker.watermark)
            .min();
        slowest
            .or_else(|| self.markers.iter().map(|marker| marker.watermark).max())
            .unwrap_or(NOT_BEGUN)
    }

    /// The one that holds the clock where it is, if any does.
    pub fn slowest(&self) -> Option<u32> {
        let active = self.assumed().zip(0..).filter(|(marker, _)| !marker.is_passive());
        active.min_by_key(|(marker, _)| marker.watermark).map(|(_, sender)| sender)
    }

    pub fn are_passive(&self) -> bool {
        self.assumed().all(SenderWatermark::is_passive)
    }

    pub fn status(&self) -> Status {
        self.assumed().map(|marker| marker.status).min().unwrap_or(Status::End)
    }

    /// The clock of the slowest sender that has a backlog, perhaps leaving one out.
    pub fn backlog_watermark(&self, but: Option<u32>) -> Option<Millis> {
        let others = (0..).zip(&self.markers).filter(|&(sender, _)| Some(sender) != but);
        others
            .filter(|(_, marker)| marker.status == Status::Backlog)
            .map(|(_, marker)| marker.watermark)
            .min()
    }
}

impl SenderWatermark {
    /// Whether it holds back no clock. A sender that ended a bounded run still does, so that the
    /// next run drops nothing, unless it never began.
    fn is_passive(self) -> bool {
        self.status == Status::Idle || (self.status == Status::End && self.watermark == NOT_BEGUN)
    }
}
