//! A histogram of how late a step's late records were. It has few enough buckets to be kept for ever.

use std::collections::BTreeMap;

use weir_model::record::time::Millis;

/// The units that a manifest writes lengths of time in, the longest first.
const UNITS: [(Millis, &str); 5] =
    [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

/// How many records needed each grace. A grace is rounded up to two significant digits of its unit.
#[derive(Clone, Debug, Default)]
pub struct Lateness(BTreeMap<Millis, u64>);

/// The longest unit that fits into `millis` at least twice.
fn unit_of(millis: Millis) -> (Millis, &'static str) {
    UNITS.into_iter().find(|&(unit, _)| millis >= 2 * unit).unwrap_or((1, "ms"))
}

impl Lateness {
    pub fn add(&mut self, needed: Millis) {
        let unit = unit_of(needed).0.unsigned_abs();
        // The upper bound leaves room for rounding up.
        let needed = needed.clamp(1, Millis::MAX / 2).unsigned_abs();
        let count = needed.div_ceil(unit);
        let rounded = count.next_multiple_of(10_u64.pow(count.ilog10().saturating_sub(1)));
        *self.0.entry((rounded * unit) as Millis).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        for (needed, count) in other.0 {
            *self.0.entry(needed).or_default() += count;
        }
    }

    /// The grace that would have taken in 99% of the records, as a manifest writes it.
    pub fn grace_for_most(&self) -> String {
        let mut left = (self.0.values().sum::<u64>() * 99).div_ceil(100);
        let mut millis = 0;
        for (&needed, &count) in &self.0 {
            left = left.saturating_sub(count);
            if left == 0 {
                millis = needed;
                break;
            }
        }
        let (unit, name) =
            UNITS.into_iter().find(|&(unit, _)| millis % unit == 0).unwrap_or((1, "ms"));
        format!("{}{name}", millis / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_covers_all_but_one_in_a_hundred_and_is_rounded_up() {
        let mut lateness = Lateness::default();
        for _ in 0..98 {
            lateness.add(5);
        }
        assert_eq!(lateness.grace_for_most(), "5ms");
        lateness.add(3 * 3_600_000 + 1);
        lateness.add(Millis::MAX);
        assert_eq!(lateness.grace_for_most(), "4h");
    }
}
