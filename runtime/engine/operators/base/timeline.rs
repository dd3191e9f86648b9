//! Where one node's clock stands at each unit of a batch.

use weir_model::record::time::Millis;
use weir_plan::WatermarkHold;

#[derive(Default)]
pub struct Timeline {
    /// Before the first unit, then after each. It never goes back.
    watermarks: Vec<Millis>,
    held: Vec<bool>,
}

impl Timeline {
    pub fn reset(&mut self, before: Millis, after_each: impl Iterator<Item = Millis>) {
        self.watermarks.clear();
        self.watermarks.push(before);
        self.watermarks.extend(after_each);
        self.held.clear();
        self.held.resize(self.watermarks.len() - 1, false);
    }

    /// Keeps this clock from running ahead of the results that a node upstream still holds.
    pub fn restrain(&mut self, holder: &Self, hold: WatermarkHold) {
        for (watermark, &own) in self.watermarks.iter_mut().zip(&holder.watermarks) {
            *watermark = hold.apply(own).min(*watermark);
        }
    }

    /// Notes that a node upstream has timers due in this unit. Their results must arrive before
    /// the clock that released them, so records of the unit see the clock as it was before.
    pub fn hold(&mut self, unit: u32) {
        self.held[unit as usize] = true;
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

    /// The clock that a record of this unit sees.
    pub fn at(&self, unit: u32) -> Millis {
        if self.held[unit as usize] { self.before(unit) } else { self.after(unit) }
    }

    /// The first unit that leaves the clock at `time` or later.
    pub fn reaching(&self, time: Millis) -> Option<u32> {
        let unit = self.watermarks[1..].partition_point(|&watermark| watermark < time);
        (unit < self.held.len()).then_some(unit as u32)
    }
}
