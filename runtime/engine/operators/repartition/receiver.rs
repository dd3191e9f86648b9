//! What one receiver of a repartition knows of its senders.
//!
//! The receiver's watermark is that of its slowest sender, leaving out the senders that are idle. But an
//! idle sender may have records on their way. In three cases the receiver therefore **awaits** idle
//! senders, and counts them as active:
//!
//! - after a restore, a sender whose own input has a backlog, until that sender is heard from;
//! - after a restore, all senders, until the receiver has read what was in the topic at that time;
//! - during the **wake grace**, which begins when the first sender wakes after all were idle.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use weir_model::record::time::{Millis, NOT_BEGUN};
use weir_state::{Store, keys};

use super::{MessageEntry, MessageReader, SenderSet, SenderStatus, SenderWatermark};

/// The last status and watermark that each sender has sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SenderWatermarks {
    /// By the sender's partition.
    latest: Vec<SenderWatermark>,
    /// The senders that last said they were idle, but count as active.
    awaited: SenderSet,
    /// `awaited` was filled by [`Self::start_wake_grace`].
    has_wake_grace: bool,
    /// The topic's end offset at a restore. Until the receiver has read that far, all senders count as
    /// active, since any of them may have records further on.
    unread_until: Option<i64>,
    /// The suffix of the repartition's topic, which is part of the store key.
    suffix: String,
    /// Whether the store has an entry for each sender, as in format 1.
    has_format_1_entries: bool,
}

impl SenderWatermarks {
    /// Reads the stored watermarks of `count` senders.
    pub fn load(store: &mut Store, count: u32, suffix: &str) -> Result<Self> {
        let mut senders = Self {
            latest: vec![SenderWatermark::UNKNOWN; count as usize],
            suffix: suffix.to_owned(),
            ..Self::default()
        };
        match store.get(&keys::sender_watermarks(suffix), |bytes| senders.read(bytes))? {
            Some(read) => read.context("the senders' stored watermarks are damaged")?,
            None => senders.read_format_1(store)?,
        }
        Ok(senders)
    }

    fn read(&mut self, bytes: &[u8]) -> Result<()> {
        let mut message = MessageReader::open(bytes)?;
        while !message.is_finished() {
            let MessageEntry::Watermark(senders, sent) = message.next_entry()? else {
                bail!("they have an entry of another kind")
            };
            self.set(senders, sent)?;
        }
        Ok(())
    }

    fn read_format_1(&mut self, store: &Store) -> Result<()> {
        let read = |bytes: &[u8]| {
            let (&status, watermark) =
                bytes.split_first().context("a sender's stored watermark is cut short")?;
            let status = SenderStatus::from_byte(status)?;
            anyhow::Ok(SenderWatermark { status, watermark: keys::split_time(watermark)?.0 })
        };
        for (sender, latest) in (0..).zip(&mut self.latest) {
            let key = keys::format_1_sender_watermark(sender, &self.suffix);
            if let Some(stored) = store.get(&key, read)? {
                *latest = stored?;
                self.has_format_1_entries = true;
            }
        }
        Ok(())
    }

    /// After a restore, awaits each idle sender whose input has a backlog. A sender that is not running
    /// cannot say that it is no longer idle.
    pub fn await_senders_with_backlog(
        &mut self,
        mut has_backlog: impl FnMut(u32) -> Result<bool>,
    ) -> Result<()> {
        for (sender, latest) in (0..).zip(&self.latest) {
            if latest.is_passive() && has_backlog(sender)? {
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

    /// Writes the watermarks if they differ from those in `stored`, and brings `stored` up to date.
    pub fn save(&self, store: &mut Store, stored: &mut Self) {
        debug_assert_eq!((self.latest.len(), &self.suffix), (stored.latest.len(), &stored.suffix));
        if stored.latest == self.latest {
            return;
        }
        stored.latest.clone_from(&self.latest);
        let mut alike = BTreeMap::<_, SenderSet>::new();
        for (sender, &latest) in (0..).zip(&self.latest) {
            alike.entry(latest).or_default().insert(sender);
        }
        let mut message = Vec::new();
        for (latest, senders) in alike {
            MessageEntry::Watermark(senders, latest).write(&mut message, 0);
        }
        store.set(&keys::sender_watermarks(&self.suffix), Some(&message));
        if std::mem::take(&mut stored.has_format_1_entries) {
            for sender in 0..self.latest.len() as u32 {
                store.set(&keys::format_1_sender_watermark(sender, &self.suffix), None);
            }
        }
    }

    /// If no sender is active, awaits the idle ones. Whatever ends a silence that all shared is likely to
    /// reach the others too, and the first sender to wake must not make their records late.
    pub fn start_wake_grace(&mut self) {
        if self.are_passive() {
            let idle = (0..).zip(&self.latest).filter(|(_, it)| it.status == SenderStatus::Idle);
            self.awaited = idle.map(|(sender, _)| sender).collect();
            self.has_wake_grace = true;
        }
    }

    pub fn is_in_wake_grace(&self) -> bool {
        self.has_wake_grace && self.awaits_idle_senders()
    }

    /// Notes what has been sent for some senders.
    ///
    /// The watermark may be lower than the sender's last one: after a set-back, after an edit of the
    /// manifest, or when the sender reads its input again under at-least-once. The task keeps its input's
    /// own watermark from falling with it.
    pub fn update(&mut self, senders: SenderSet, sent: SenderWatermark) -> Result<()> {
        if !sent.is_passive() {
            self.start_wake_grace();
        }
        self.awaited.remove_all(senders);
        self.set(senders, sent)
    }

    fn set(&mut self, senders: SenderSet, sent: SenderWatermark) -> Result<()> {
        for sender in senders.iter() {
            *self.latest.get_mut(sender as usize).context(
                "its sender is unknown here: a topic upstream has more partitions than at the start",
            )? = sent;
        }
        Ok(())
    }

    pub fn awaits_idle_senders(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Counts the awaited senders as idle again.
    pub fn stop_awaiting(&mut self) {
        self.awaited = SenderSet::default();
        self.has_wake_grace = false;
    }

    /// Each sender's watermark, with the awaited senders counted as caught up and not as idle.
    fn effective(&self) -> impl Iterator<Item = SenderWatermark> {
        (0..).zip(&self.latest).map(|(sender, &latest)| {
            if latest.is_passive() && (self.awaited.contains(sender) || self.unread_until.is_some())
            {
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
