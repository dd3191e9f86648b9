//! The accumulator of `sum` and `avg`.
//!
//! Integers and decimals add up exactly. Floats are rounded at each addition, as in Java, unless rows can be taken
//! back. Then their sum is kept exactly too, so that taking a row out leaves what the other rows give.

use anyhow::{Context, Result, bail, ensure};

use weir_model::record::wire;
use weir_model::value::{Decimal, Value};

const DAMAGED: &str = "a stored sum is damaged";

/// The byte that says what kind of number a stored sum is.
const INTEGER: u8 = 0;
/// Four little-endian words: the sign in the top bit and the scale in the third byte, and 96 bits of digits.
const DECIMAL_96: u8 = 1;
const FLOAT: u8 = 2;
const DECIMAL: u8 = 3;

pub struct Total {
    sum: Value<'static>,
    count: i64,
    /// The floats among rows that can be taken back. They are not in `sum`.
    floats: Option<Box<FloatSum>>,
}

/// The exact sum of some floats.
#[derive(Default)]
struct FloatSum {
    /// Floats whose bits do not overlap, the smallest first, that add up to the finite values. This is Shewchuk's
    /// expansion, which has at most 40 parts.
    parts: Vec<f64>,
    /// How many values are finite, infinite, negatively infinite, and NaN.
    counts: [i64; 4],
}

/// What each of [`FloatSum::counts`] adds to the sum.
const CLASSES: [f64; 4] = [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

impl Default for Total {
    fn default() -> Self {
        Self { sum: Value::Int(0), count: 0, floats: None }
    }
}

impl Total {
    /// `delta` is 1, or -1 to take the value back. `may_retract` says whether that can happen to any row.
    #[inline]
    pub fn add(&mut self, value: &Value<'_>, delta: i64, may_retract: bool) -> Result<()> {
        match value {
            Value::Float(number) if may_retract => {
                self.floats.get_or_insert_default().add(*number, delta)?
            }
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) | Value::Timestamp(_) => {
                self.sum = if delta < 0 { self.sum.subtract(value) } else { self.sum.add(value) }?;
            }
            _ => return Err(value.type_error("a number", "DOUBLE")),
        }
        self.count += delta;
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.sum = self.sum.add(&other.sum)?;
        self.count += other.count;
        if let Some(more) = &other.floats {
            let floats = self.floats.get_or_insert_default();
            more.parts.iter().try_for_each(|&part| floats.add_finite(part))?;
            floats.counts.iter_mut().zip(more.counts).for_each(|(count, more)| *count += more);
        }
        Ok(())
    }

    #[inline]
    pub fn sum(&self) -> Result<Value<'static>> {
        match &self.floats {
            _ if self.count <= 0 => Ok(Value::Null),
            Some(floats) if !floats.is_empty() => self.sum.add(&Value::Float(floats.rounded())),
            _ => Ok(self.sum.clone()),
        }
    }

    pub fn mean(&self) -> Result<Value<'static>> {
        Ok(match self.sum()? {
            Value::Null => Value::Null,
            sum => Value::Float(sum.to_f64()? / self.count as f64),
        })
    }

    /// No less than what [`Self::write`] writes beyond a count and a number of 64 bits.
    #[inline]
    pub fn max_size(&self) -> usize {
        let digits = match &self.sum {
            Value::Int(_) | Value::Float(_) => 0,
            sum => sum.to_decimal().map_or(0, |sum| sum.to_bytes().len()),
        };
        digits + self.floats.as_ref().map_or(0, |floats| 40 + size_of_val(&floats.parts[..]))
    }

    /// The kind of number is stored too, since it decides how the next addition rounds.
    pub fn write(&self, out: &mut Vec<u8>) {
        wire::put_number(out, self.count);
        match &self.sum {
            Value::Int(sum) => {
                out.push(INTEGER);
                wire::put_number(out, *sum);
            }
            Value::Float(sum) => {
                out.push(FLOAT);
                out.extend(sum.to_le_bytes());
            }
            sum => {
                let sum = sum.to_decimal();
                debug_assert!(sum.is_some(), "a sum is not a number");
                let sum = sum.map_or(0.into(), std::borrow::Cow::into_owned);
                out.push(DECIMAL);
                wire::put_number(out, sum.scale());
                wire::put_bytes(out, Some(&sum.to_bytes()));
            }
        }
        if let Some(floats) = self.floats.as_ref().filter(|floats| !floats.is_empty()) {
            floats.counts.iter().for_each(|&count| wire::put_number(out, count));
            out.extend(floats.parts.iter().flat_map(|part| part.to_le_bytes()));
        }
    }

    pub fn read(bytes: &mut wire::Reader<'_>) -> Result<Self> {
        let count = bytes.number()?;
        let sum = match bytes.byte()? {
            INTEGER => Value::Int(bytes.number()?),
            FLOAT => Value::Float(f64::from_le_bytes(take(bytes)?)),
            DECIMAL => {
                let scale: u32 = bytes.number()?;
                Value::Decimal(
                    Decimal::from_bytes(bytes.bytes()?.context(DAMAGED)?, scale.into())
                        .context(DAMAGED)?,
                )
            }
            DECIMAL_96 => {
                let bits = i128::from_le_bytes(take(bytes)?);
                let digits = (bits.cast_unsigned() >> 32).cast_signed();
                Value::Decimal(Decimal::new(
                    if (bits as i32) < 0 { -digits } else { digits },
                    ((bits >> 16) as u8).into(),
                ))
            }
            kind => bail!("a stored sum is of the unknown kind {kind}"),
        };
        let mut floats = None;
        if !bytes.is_empty() {
            let counts = [bytes.number()?, bytes.number()?, bytes.number()?, bytes.number()?];
            let parts =
                bytes.0.as_chunks().0.iter().map(|&part| f64::from_le_bytes(part)).collect();
            floats = Some(FloatSum { parts, counts }.into());
        }
        Ok(Self { sum, count, floats })
    }
}

fn take<const N: usize>(bytes: &mut wire::Reader<'_>) -> Result<[u8; N]> {
    bytes.0.split_off(..N).and_then(|taken| taken.try_into().ok()).context(DAMAGED)
}

/// The rounded sum of two floats, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
    let sum = large + small;
    (sum, small - (sum - large))
}

impl FloatSum {
    fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.counts == [0; 4]
    }

    fn add(&mut self, number: f64, delta: i64) -> Result<()> {
        if number.is_finite() {
            self.add_finite(number * delta as f64)?;
            self.counts[0] += delta;
        } else {
            self.counts[CLASSES.iter().position(|&class| class == number).unwrap_or(3)] += delta;
        }
        Ok(())
    }

    fn add_finite(&mut self, mut number: f64) -> Result<()> {
        self.parts.retain_mut(|part| {
            (number, *part) = two_sum(number, *part);
            *part != 0.0
        });
        ensure!(number.is_finite(), "the sum overflows a DOUBLE");
        if number != 0.0 {
            self.parts.push(number);
        }
        Ok(())
    }

    /// The nearest float to the sum, which does not depend on the order of the additions.
    fn rounded(&self) -> f64 {
        let mut parts = self.parts.iter().rev().copied();
        let (mut sum, mut lost) = (0.0, 0.0);
        while lost == 0.0
            && let Some(part) = parts.next()
        {
            (sum, lost) = two_sum(sum, part);
        }
        // If exactly half a unit was lost, the smaller parts decide which way to round.
        if parts.next().is_some_and(|next| (next > 0.0) == (lost > 0.0))
            && (sum + 2.0 * lost) - sum == 2.0 * lost
        {
            sum += 2.0 * lost;
        }
        CLASSES
            .iter()
            .zip(self.counts)
            .filter(|&(_, count)| count > 0)
            .fold(sum, |sum, (class, _)| sum + class)
    }
}
