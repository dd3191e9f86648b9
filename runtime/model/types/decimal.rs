//! Exact decimals of more digits than expressions compute with.

use anyhow::{Context, Result, ensure};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use crate::diagnostic::excerpt;
use crate::json;

/// The most digits that a decimal may have. Converting between digits and bits takes quadratic time.
const MAX_DIGITS: u64 = 1000;

/// The number that valid JSON is, or that a string holds.
pub fn parse(value: &str) -> Result<BigDecimal> {
    let text = json::text(value)?;
    let number = Some(text.trim()).filter(|text| text.len() as u64 <= 2 * MAX_DIGITS);
    let number = number.and_then(|text| text.parse::<BigDecimal>().ok());
    number
        .filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS)
        .with_context(|| format!("{} is not a decimal number", excerpt(value)))
}

/// The unscaled digits of a number. A number that does not fit the precision and scale exactly is refused.
pub fn unscaled(number: &BigDecimal, precision: u64, scale: u64) -> Result<BigInt> {
    ensure!(scale <= MAX_DIGITS, "the scale is over the limit of {MAX_DIGITS} digits");
    let scaled = number.with_scale(scale.cast_signed());
    ensure!(
        scaled == *number && scaled.digits() <= precision,
        "{} does not fit DECIMAL({precision}, {scale})",
        excerpt(&number.to_plain_string())
    );
    Ok(scaled.into_bigint_and_scale().0)
}

/// Appends a JSON number with every digit.
pub fn write(unscaled: BigInt, scale: i64, out: &mut Vec<u8>) -> Result<()> {
    // Ten bits make about three digits.
    ensure!(
        unscaled.bits() * 3 / 10 <= MAX_DIGITS && scale.unsigned_abs() <= MAX_DIGITS,
        "a decimal is over the limit of {MAX_DIGITS} digits"
    );
    let number = BigDecimal::new(unscaled, scale).with_scale(scale.max(0));
    out.extend_from_slice(number.to_plain_string().as_bytes());
    Ok(())
}

/// Like [`write()`], but from big-endian two's complement, which is how Java keeps the digits.
pub fn write_from_bytes(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Result<()> {
    write(BigInt::from_signed_bytes_be(unscaled), scale, out)
}
