//! Integers, however JSON spells them.

use crate::fields::parse_integral_float;
use crate::json;

/// The integer that valid JSON is, or that a string holds, if it fits in `N`. `7.0` counts as an integer.
pub fn parse_integer<N: TryFrom<i128>>(value: &str) -> Option<N> {
    let text = json::text(value).ok()?;
    let text = text.trim();
    let number = text.parse().ok().or_else(|| parse_integral_float(text).map(i128::from));
    number?.try_into().ok()
}
