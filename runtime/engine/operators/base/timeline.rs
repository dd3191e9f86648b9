//! One operator's watermark at each unit of a batch.
//!
//! A unit is one input record, or one advance of an input's watermark. `operators/mod.rs` says more.

use weir_model::record::time::Millis;
use weir_plan::WatermarkHold;

#[derive(Default)]
pub struct Timeline {
    /// The watermark before the first unit, and then after each unit. It never falls.
    watermarks: Vec<Millis>,
    /// For each unit, whether an upstream operator has timers due in that unit.
    has_upstream_timers: Vec<bool>,
}

impl Timeline {
    /// Begins a batch, given the watermark before its first unit and after each unit.
    pub fn reset(&mut self, before: Millis, after_each: impl Iterator<Item = Millis>) {
        self.watermarks.clear();
        self.watermarks.push(before);
        self.watermarks.extend(after_each);
        self.has_upstream_timers.clear();
        self.has_upstream_timers.resize(self.watermarks.len() - 1, false);
        debug_assert!(self.watermarks.is_sorted(), "a watermark falls: {:?}", self.watermarks);
    }

    /// Keeps this watermark from running ahead of the results that an upstream operator may still emit.
    /// `holder` is that operator's timeline, and `hold` is its watermark hold.
    pub fn apply_hold(&mut self, holder: &Self, hold: WatermarkHold) {
        debug_assert_eq!(self.watermarks.len(), holder.watermarks.len());
        for (watermark, &upstream) in self.watermarks.iter_mut().zip(&holder.watermarks) {
            *watermark = hold.apply(upstream).min(*watermark);
        }
        debug_assert!(self.watermarks.is_sorted(), "a watermark falls: {:?}", self.watermarks);
    }

    /// Notes that an upstream operator has timers due in `unit`. Their results must arrive before the
    /// watermark that released them, so the records of that unit see the watermark from before the unit.
    pub fn mark_upstream_timers(&mut self, unit: u32) {
        self.has_upstream_timers[unit as usize] = true;
    }

    pub fn before(&self, unit: u32) -> Millis {
        self.watermarks[unit as usize]
    }

    pub fn after(&self, unit: u32) -> Millis {
        self.watermarks[unit as usize + 1]
    }

    pub fn after_each(&self) -> &[Millis] {
        &self.watermarks[1..]
    }

    /// The watermark that a record of `unit` sees.
    pub fn at(&self, unit: u32) -> Millis {
        if self.has_upstream_timers[unit as usize] { self.before(unit) } else { self.after(unit) }
    }

    /// The first unit after which the watermark is at `time` or later.
    pub fn first_unit_reaching(&self, time: Millis) -> Option<u32> {
        let unit = self.watermarks[1..].partition_point(|&watermark| watermark < time);
        (unit < self.has_upstream_timers.len()).then_some(unit as u32)
    }
}
