//! What one receiver of a repartition knows of its senders.
//!
//! The receiver's watermark is that of its slowest sender, leaving out the senders that are idle. But an
//! idle sender may have records on their way. In three cases the receiver therefore **awaits** idle
//! senders, and counts them as active:
//!
//! - after a restore, a sender whose own input has a backlog, until that sender is heard from;
//! - after a restore, all senders, until the receiver has read what was in the topic at that time;
//! - during the **wake grace**, which begins when the first sender wakes after all were idle.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_state::{Store, keys};

use super::{SenderStatus, SenderWatermark};

/// The last status and watermark that each sender has sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SenderWatermarks {
    /// By the sender's partition.
    latest: Vec<SenderWatermark>,
    /// The senders that last said they were idle, but count as active.
    awaited: BTreeSet<usize>,
    /// `awaited` was filled by [`Self::start_wake_grace`].
    has_wake_grace: bool,
    /// The topic's end offset at a restore. Until the receiver has read that far, all senders count as
    /// active, since any of them may have records further on.
    unread_until: Option<i64>,
    /// The suffix of the repartition's topic, which is part of each sender's store key.
    suffix: String,
}

impl SenderWatermarks {
    /// Reads the stored watermarks of `count` senders.
    pub fn load(store: &mut Store, count: u32, suffix: &str) -> Result<Self> {
        let read = |bytes: &[u8]| {
            let (&status, watermark) =
                bytes.split_first().context("a sender's stored watermark is cut short")?;
            Ok(SenderWatermark {
                status: SenderStatus::from_byte(status)?,
                watermark: keys::split_time(watermark)?.0,
            })
        };
        let latest = (0..count).map(|sender| {
            store
                .get(&keys::sender_watermark(sender, suffix), read)?
                .unwrap_or(Ok(SenderWatermark::UNKNOWN))
        });
        Ok(Self {
            latest: latest.collect::<Result<_>>()?,
            awaited: BTreeSet::new(),
            has_wake_grace: false,
            unread_until: None,
            suffix: suffix.to_owned(),
        })
    }

    /// After a restore, awaits each idle sender whose input has a backlog. A sender that is not running
    /// cannot say that it is no longer idle.
    pub fn await_senders_with_backlog(
        &mut self,
        mut has_backlog: impl FnMut(u32) -> Result<bool>,
    ) -> Result<()> {
        for (sender, latest) in self.latest.iter().enumerate() {
            if latest.is_passive() && has_backlog(sender as u32)? {
                self.awaited.insert(sender);
            }
        }
        Ok(())
    }

    /// After a restore, awaits all senders until the offset `end`. A sender may have worked off its backlog
    /// meanwhile, and its records may lie behind those of a faster sender in the topic.
    pub fn await_all_until(&mut self, end: i64) {
        self.unread_until = Some(end);
    }

    /// Notes that all before `offset` has been read. Returns whether that ends [`Self::await_all_until`].
    pub fn note_read_up_to(&mut self, offset: i64) -> bool {
        self.unread_until.take_if(|end| offset >= *end).is_some()
    }

    /// Takes every sender's watermark back to `time`, if it is past that.
    pub fn set_back(&mut self, time: Millis) {
        for latest in &mut self.latest {
            latest.watermark = latest.watermark.min(time);
        }
    }

    /// Writes the watermarks that differ from those in `stored`, and brings `stored` up to date.
    pub fn save(&self, store: &mut Store, stored: &mut Self) {
        debug_assert_eq!((self.latest.len(), &self.suffix), (stored.latest.len(), &stored.suffix));
        for ((sender, latest), stored) in (0..).zip(&self.latest).zip(&mut stored.latest) {
            if stored != latest {
                *stored = *latest;
                let value = [&[latest.status as u8][..], &latest.watermark.to_be_bytes()].concat();
                store.set(&keys::sender_watermark(sender, &self.suffix), Some(&value));
            }
        }
    }

    /// If no sender is active, awaits the idle ones. Whatever ends a silence that all shared is likely to
    /// reach the others too, and the first sender to wake must not make their records late.
    pub fn start_wake_grace(&mut self) {
        if self.are_passive() {
            let idle = (0..self.latest.len())
                .filter(|&sender| self.latest[sender].status == SenderStatus::Idle);
            self.awaited = idle.collect();
            self.has_wake_grace = true;
        }
    }

    pub fn is_in_wake_grace(&self) -> bool {
        self.has_wake_grace && self.awaits_idle_senders()
    }

    /// Notes what a sender has sent.
    ///
    /// The watermark may be lower than the sender's last one: after a set-back, after an edit of the
    /// manifest, or when the sender reads its input again under at-least-once. The task keeps its input's
    /// own watermark from falling with it.
    pub fn update(&mut self, sender: u32, sent: SenderWatermark) -> Result<()> {
        if !sent.is_passive() {
            self.start_wake_grace();
        }
        let latest = self.latest.get_mut(sender as usize).context(
            "its sender is unknown here: a topic upstream has more partitions than at the start",
        )?;
        *latest = sent;
        self.awaited.remove(&(sender as usize));
        Ok(())
    }

    pub fn awaits_idle_senders(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Counts the awaited senders as idle again.
    pub fn stop_awaiting(&mut self) {
        self.awaited.clear();
        self.has_wake_grace = false;
    }

    /// Each sender's watermark, with the awaited senders counted as caught up and not as idle.
    fn effective(&self) -> impl Iterator<Item = SenderWatermark> {
        self.latest.iter().enumerate().map(|(sender, &latest)| {
            let is_awaited = self.awaited.contains(&sender) || self.unread_until.is_some();
            if is_awaited && latest.is_passive() {
                SenderWatermark { status: SenderStatus::CaughtUp, ..latest }
            } else {
                latest
            }
        })
    }

    /// The watermark of the slowest active sender, or of the fastest sender if none is active.
    pub fn watermark(&self) -> Millis {
        let active = self.effective().filter(|sender| !sender.is_passive());
        let slowest = active.map(|sender| sender.watermark).min();
        slowest
            .or_else(|| self.latest.iter().map(|sender| sender.watermark).max())
            .unwrap_or(NOT_BEGUN)
    }

    /// The sender that holds the watermark where it is, if any does.
    pub fn slowest(&self) -> Option<u32> {
        let active = self.effective().zip(0..).filter(|(latest, _)| !latest.is_passive());
        active.min_by_key(|(latest, _)| latest.watermark).map(|(_, sender)| sender)
    }

    /// Whether no sender holds back the watermark.
    pub fn are_passive(&self) -> bool {
        self.effective().all(SenderWatermark::is_passive)
    }

    /// The least status of any sender.
    pub fn status(&self) -> SenderStatus {
        self.effective().map(|sender| sender.status).min().unwrap_or(SenderStatus::End)
    }

    /// The watermark of the slowest sender that has a backlog, leaving out the sender `except`.
    pub fn backlog_watermark(&self, except: Option<u32>) -> Option<Millis> {
        let others = (0..).zip(&self.latest).filter(|&(sender, _)| Some(sender) != except);
        others
            .filter(|(_, latest)| latest.status == SenderStatus::Backlog)
            .map(|(_, latest)| latest.watermark)
            .min()
    }
}

impl SenderWatermark {
    /// Whether the sender holds back no watermark. A sender that has ended a bounded run still holds it
    /// back, so that the next run drops nothing, unless that sender never had a record.
    fn is_passive(self) -> bool {
        self.status == SenderStatus::Idle
            || (self.status == SenderStatus::End && self.watermark == NOT_BEGUN)
    }
}
