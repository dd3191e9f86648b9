//! Approximate percentiles, by counting values in buckets that grow geometrically, as DDSketch does. Unlike
//! the crates that implement DDSketch, this sketch can take a value back.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use weir_model::expr::Value;
use weir_model::record::wire;

/// A value's bucket is its first three significant digits, from 100 to 999. So a percentile is off by at
/// most half a percent, and round numbers stay exact.
const BUCKETS_PER_DECADE: i32 = 900;

/// Puts the bucket of the least positive double above 0, which is the bucket of zero.
const FIRST_DECADE: i32 = -330;

/// How many values each bucket has. Every count is positive.
#[derive(Default)]
pub struct Sketch(BTreeMap<i32, i64>);

fn bucket(value: f64) -> i32 {
    if !value.is_normal() {
        return 0;
    }
    let decade = value.abs().log10().floor();
    // Rounding up to 1000 gives the first bucket of the next decade.
    let digits = (value.abs() / 10_f64.powf(decade) * 100.0).round() as i32;
    ((decade as i32 - FIRST_DECADE) * BUCKETS_PER_DECADE + digits - 100) * value.signum() as i32
}

/// The value that stands for a bucket.
fn value(bucket: i32) -> f64 {
    let decade = bucket.abs() / BUCKETS_PER_DECADE + FIRST_DECADE;
    let digits = bucket.abs() % BUCKETS_PER_DECADE + 100;
    let magnitude: f64 = format!("{digits}e{}", decade - 2).parse().unwrap_or_default();
    magnitude.min(f64::MAX) * f64::from(bucket.signum())
}

impl Sketch {
    pub fn add(&mut self, value: f64, delta: i64) {
        self.count(bucket(value), delta);
    }

    fn count(&mut self, bucket: i32, delta: i64) {
        let count = self.0.entry(bucket).or_default();
        *count += delta;
        if *count <= 0 {
            self.0.remove(&bucket);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (bucket, count) in other.0 {
            self.count(bucket, count);
        }
    }

    /// The least value that at least `share` of the values do not exceed.
    pub fn percentile(&self, share: f64) -> Value<'static> {
        // A share is a decimal fraction, and so may be a little larger as a double.
        let wanted = (share * self.0.values().sum::<i64>() as f64 * (1.0 - 1e-12)).ceil() as i64;
        let mut seen = 0;
        for (&bucket, count) in &self.0 {
            seen += count;
            if seen >= wanted {
                return Value::Float(value(bucket));
            }
        }
        Value::Null
    }

    /// No less than what [`Self::write`] writes.
    pub fn max_size(&self) -> usize {
        15 * self.0.len()
    }

    /// Each bucket is stored as its distance from the one before, and then its count.
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut previous = 0;
        for (&bucket, &count) in &self.0 {
            debug_assert!(count > 0, "a sketch's bucket has the count {count}");
            wire::put_number(out, bucket - previous);
            wire::put_number(out, count);
            previous = bucket;
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        let mut buckets = Vec::new();
        let mut bucket = 0_i32;
        while !bytes.is_empty() {
            bucket = bucket.checked_add(bytes.number()?).context("a stored sketch is damaged")?;
            let count = bytes.number()?;
            ensure!(count > 0, "a stored sketch has a bucket with the count {count}");
            buckets.push((bucket, count));
        }
        Ok(Self(BTreeMap::from_iter(buckets)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_within_half_a_percent_and_keeps_order() {
        let magnitudes = (-3000..3080).map(|tenth| 10_f64.powf(f64::from(tenth) / 10.0));
        let mut values =
            Vec::from_iter(magnitudes.chain([0.0, 999.6, 1004.9, f64::MAX]).flat_map(|v| [v, -v]));
        values.sort_by(f64::total_cmp);
        assert!(values.iter().map(|&number| bucket(number)).is_sorted());
        for number in values {
            assert!((value(bucket(number)) - number).abs() <= number.abs() * 0.00501, "{number}");
        }
        for round in [0.0, 1.0, 0.25, 120.0, -35_000.0] {
            assert_eq!(value(bucket(round)), round);
        }
    }
}
