//! Exact decimal numbers. Nearly all fit in 128 bits, and `bigdecimal` computes with the rest.

use std::cmp::Ordering;
use std::fmt;
use std::io::Write as _;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed as _, ToPrimitive as _};
use smallvec::SmallVec;

pub use bigdecimal::RoundingMode;

/// The most digits that a decimal may have, and its largest scale. Converting between digits and bits takes
/// quadratic time.
pub const MAX_DIGITS: u32 = 1000;

/// A float holds every integer below this, and every power of ten up to [`MAX_EXACT_POWER`], exactly.
const EXACT_FLOAT_LIMIT: u128 = 1 << 53;
const MAX_EXACT_POWER: u32 = 22;

/// The powers of ten that fit in an `i128`.
const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// An integer, divided by ten to the power of a scale. `1.5` and `1.50` are equal, but are spelled differently.
///
/// An operation gives `None` if its exact result would be over [`MAX_DIGITS`], and never rounds unless asked to.
#[derive(Clone, Debug)]
pub struct Decimal(Digits);

#[derive(Clone, Debug)]
enum Digits {
    Small(Small),
    /// The unscaled number does not fit in an `i128`. The scale is never negative.
    Big(Box<BigDecimal>),
}

/// It is packed so that the alignment of an `i128` does not make every value larger.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
struct Small {
    unscaled: i128,
    scale: u32,
}

impl Decimal {
    #[inline]
    pub fn new(unscaled: i128, scale: u32) -> Self {
        debug_assert!(scale <= MAX_DIGITS, "the scale {scale} is over the limit");
        Self(Digits::Small(Small { unscaled, scale }))
    }

    /// A negative scale multiplies the number, as in Java.
    fn from_big(unscaled: BigInt, scale: i64) -> Option<Self> {
        // Three bits make less than a digit, so this check is cheap and refuses nothing that fits.
        if scale.unsigned_abs() > MAX_DIGITS.into() || unscaled.bits() > 4 * u64::from(MAX_DIGITS) {
            return None;
        }
        let number = BigDecimal::new(unscaled, scale).with_scale(scale.max(0));
        match number.as_bigint_and_scale().0.to_i128() {
            Some(unscaled) => Some(Self::new(unscaled, scale.max(0) as u32)),
            None => {
                (number.digits() <= MAX_DIGITS.into()).then(|| Self(Digits::Big(number.into())))
            }
        }
    }

    /// Reads the unscaled number from big-endian two's complement, which is how Java keeps it.
    #[inline]
    pub fn from_bytes(unscaled: &[u8], scale: i64) -> Option<Self> {
        match (unscaled, u32::try_from(scale)) {
            (&[first, ref rest @ ..], Ok(scale @ ..=MAX_DIGITS))
                if rest.len() < size_of::<i128>() =>
            {
                let start = i128::from(first.cast_signed());
                Some(Self::new(
                    rest.iter().fold(start, |high, &low| high << 8 | i128::from(low)),
                    scale,
                ))
            }
            _ => Self::from_big(BigInt::from_signed_bytes_be(unscaled), scale),
        }
    }

    /// The unscaled number in as few bytes as [`Self::from_bytes`] can read it from.
    #[inline]
    pub fn to_bytes(&self) -> SmallVec<[u8; 16]> {
        match &self.0 {
            &Digits::Small(Small { unscaled, .. }) => {
                let sign_bits =
                    if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
                SmallVec::from_slice(&unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..])
            }
            Digits::Big(number) => number.as_bigint_and_scale().0.to_signed_bytes_be().into(),
        }
    }

    /// Reads a number as JSON or SQL writes it, with or without an exponent.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = match text.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], text[at + 1..].parse::<i32>().ok()?),
            None => (text, 0),
        };
        let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits).as_bytes();
        let point = unsigned.iter().position(|&byte| byte == b'.').unwrap_or(unsigned.len());
        let (integer, fraction) =
            (&unsigned[..point], unsigned.get(point + 1..).unwrap_or_default());
        let count = integer.len() + fraction.len();
        let all = || integer.iter().chain(fraction);
        if !(1..=2 * MAX_DIGITS as usize).contains(&count) || !all().all(u8::is_ascii_digit) {
            return None;
        }
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let scale = fraction.len() as i64 - i64::from(exponent);
        if count < POWERS.len()
            && let Ok(scale @ ..=MAX_DIGITS) = u32::try_from(scale)
        {
            let magnitude = all().fold(0, |high, digit| high * 10 + i128::from(digit - b'0'));
            return Some(Self::new(sign * magnitude, scale));
        }
        Self::from_big(sign * BigInt::parse_bytes(&Vec::from_iter(all().copied()), 10)?, scale)
    }

    /// The shortest decimal that reads back as this float, or `None` if the float is not finite.
    pub fn from_f64(number: f64) -> Option<Self> {
        let mut text = std::io::Cursor::new([0; 32]);
        write!(text, "{number:e}").ok()?;
        Self::parse(str::from_utf8(&text.get_ref()[..text.position() as usize]).ok()?)
    }

    /// The nearest float, which is infinite if the number is too large for one.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        if let Digits::Small(Small { unscaled, scale }) = self.0
            && unscaled.unsigned_abs() < EXACT_FLOAT_LIMIT
            && scale <= MAX_EXACT_POWER
        {
            // Both sides of this division are exact, so it rounds correctly.
            return unscaled as i64 as f64 / POWERS[scale as usize] as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// The number as an integer, if it has no fraction.
    pub fn to_i128(&self) -> Option<i128> {
        match self.with_scale(0)?.0 {
            Digits::Small(small) => Some(small.unscaled),
            Digits::Big(_) => None,
        }
    }

    #[inline]
    pub fn scale(&self) -> u32 {
        match &self.0 {
            Digits::Small(small) => small.scale,
            Digits::Big(number) => number.fractional_digit_count() as u32,
        }
    }

    /// How many digits the unscaled number has.
    #[inline]
    pub fn digits(&self) -> u32 {
        match &self.0 {
            &Digits::Small(Small { unscaled, .. }) => {
                1 + unscaled.unsigned_abs().checked_ilog10().unwrap_or(0)
            }
            Digits::Big(number) => number.digits() as u32,
        }
    }

    /// How the number compares with zero.
    pub fn sign(&self) -> Ordering {
        match &self.0 {
            &Digits::Small(Small { unscaled, .. }) => unscaled.cmp(&0),
            Digits::Big(number) if number.is_negative() => Ordering::Less,
            Digits::Big(_) => Ordering::Greater,
        }
    }

    /// Calls `read` with the digits of the unscaled number, without its sign.
    pub fn with_digits<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        match &self.0 {
            &Digits::Small(Small { unscaled, .. }) => {
                // Dividing 128 bits is slow.
                match u64::try_from(unscaled.unsigned_abs()) {
                    Ok(narrow) => read(itoa::Buffer::new().format(narrow)),
                    Err(_) => read(itoa::Buffer::new().format(unscaled.unsigned_abs())),
                }
            }
            Digits::Big(number) => read(&number.as_bigint_and_scale().0.magnitude().to_string()),
        }
    }

    /// Appends every digit, with no exponent.
    pub fn write(&self, out: &mut Vec<u8>) {
        if self.sign().is_lt() {
            out.push(b'-');
        }
        let scale = self.scale() as usize;
        self.with_digits(|digits| {
            let (integer, fraction) =
                digits.as_bytes().split_at(digits.len().saturating_sub(scale));
            out.extend_from_slice(if integer.is_empty() { b"0" } else { integer });
            if scale > 0 {
                out.push(b'.');
                out.resize(out.len() + scale - fraction.len(), b'0');
                out.extend_from_slice(fraction);
            }
        });
    }

    /// The same number with another scale, or `None` if that would drop a digit other than zero.
    #[inline]
    pub fn with_scale(&self, scale: u32) -> Option<Self> {
        let rounded = self.round(scale.into(), RoundingMode::Down)?;
        (scale >= self.scale() || rounded == *self).then_some(rounded)
    }

    /// Rounds to a number of decimal places, which is then the scale. A negative number of places rounds
    /// before the point.
    pub fn round(&self, places: i64, mode: RoundingMode) -> Option<Self> {
        if places.unsigned_abs() > MAX_DIGITS.into() {
            return None;
        }
        if let (&Digits::Small(Small { unscaled, scale }), Ok(places)) =
            (&self.0, u32::try_from(places))
            && let Some(&power) = POWERS.get(scale.abs_diff(places) as usize)
        {
            if places >= scale {
                if let Some(unscaled) = unscaled.checked_mul(power) {
                    return Some(Self::new(unscaled, places));
                }
            } else if let Some(unscaled) = divide_small(unscaled, power, mode) {
                return Some(Self::new(unscaled, places));
            }
        }
        let (unscaled, scale) =
            self.to_big().with_scale_round(places, mode).into_bigint_and_scale();
        Self::from_big(unscaled, scale)
    }

    #[inline]
    pub fn add(&self, other: &Self) -> Option<Self> {
        self.combine(other, i128::checked_add, |a, b| a + b)
    }

    #[inline]
    pub fn subtract(&self, other: &Self) -> Option<Self> {
        self.combine(other, i128::checked_sub, |a, b| a - b)
    }

    /// The remainder has the sign of `self`. Dividing by zero gives `None`.
    pub fn remainder(&self, other: &Self) -> Option<Self> {
        if other.sign().is_eq() {
            return None;
        }
        self.combine(other, i128::checked_rem, |a, b| a % b)
    }

    #[inline]
    pub fn multiply(&self, other: &Self) -> Option<Self> {
        let scale = self.scale() + other.scale();
        if let (Digits::Small(a), Digits::Small(b), ..=MAX_DIGITS) = (&self.0, &other.0, scale)
            && let Some(product) = { a.unscaled }.checked_mul(b.unscaled)
        {
            return Some(Self::new(product, scale));
        }
        Self::from_big(
            self.unscaled_at(self.scale()) * other.unscaled_at(other.scale()),
            scale.into(),
        )
    }

    /// The quotient at a scale, with a half rounded away from zero. Dividing by zero gives `None`.
    pub fn divide(&self, other: &Self, scale: u32) -> Option<Self> {
        if other.sign().is_eq() || scale > MAX_DIGITS {
            return None;
        }
        // One digit past the scale decides the rounding.
        let common = self.scale().max(other.scale());
        let quotient = self.unscaled_at(common + scale + 1) / other.unscaled_at(common);
        let rounded = BigDecimal::new(quotient, 1).with_scale_round(0, RoundingMode::HalfUp);
        Self::from_big(rounded.into_bigint_and_scale().0, scale.into())
    }

    /// Applies an operation to both unscaled numbers, at the larger of their scales.
    #[inline]
    fn combine(
        &self,
        other: &Self,
        small: fn(i128, i128) -> Option<i128>,
        big: fn(BigInt, BigInt) -> BigInt,
    ) -> Option<Self> {
        let scale = self.scale().max(other.scale());
        match self.small_at(scale).zip(other.small_at(scale)).and_then(|(a, b)| small(a, b)) {
            Some(result) => Some(Self::new(result, scale)),
            None => {
                Self::from_big(big(self.unscaled_at(scale), other.unscaled_at(scale)), scale.into())
            }
        }
    }

    /// The unscaled number at a scale that is at least its own, if that fits in 128 bits.
    #[inline]
    fn small_at(&self, wanted: u32) -> Option<i128> {
        let Digits::Small(Small { unscaled, scale }) = self.0 else { return None };
        if scale == wanted {
            Some(unscaled)
        } else {
            unscaled.checked_mul(*POWERS.get((wanted - scale) as usize)?)
        }
    }

    /// The unscaled number at a scale that is at least its own.
    fn unscaled_at(&self, scale: u32) -> BigInt {
        self.to_big().with_scale(scale.into()).into_bigint_and_scale().0
    }

    fn to_big(&self) -> BigDecimal {
        match &self.0 {
            &Digits::Small(Small { unscaled, scale }) => {
                BigDecimal::new(unscaled.into(), scale.into())
            }
            Digits::Big(number) => BigDecimal::clone(number),
        }
    }
}

/// Divides by a power of ten. Returns `None` for a way of rounding that is left to `bigdecimal`.
fn divide_small(number: i128, power: i128, mode: RoundingMode) -> Option<i128> {
    let (quotient, rest) = (number / power, number % power);
    let goes_away_from_zero = match mode {
        RoundingMode::Down => false,
        RoundingMode::HalfUp => rest.abs() >= power / 2,
        RoundingMode::Floor => rest < 0,
        RoundingMode::Ceiling => rest > 0,
        _ => return None,
    };
    Some(if goes_away_from_zero { quotient + rest.signum() } else { quotient })
}

impl From<i64> for Decimal {
    #[inline]
    fn from(number: i64) -> Self {
        Self::new(number.into(), 0)
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale().max(other.scale());
        match (self.small_at(scale), other.small_at(scale)) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => self.unscaled_at(scale).cmp(&other.unscaled_at(scale)),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
