//! Encodes plain values as bytes that sort as the values do. Stores hold these bytes, so the encoding must never
//! change.

use std::cmp::Ordering;

use super::{Decimal, Value};
use crate::json;

const NULL: u8 = 1;
const BOOL: u8 = 2;
/// Times have this class too, since a time comes back from a row as a number.
const NUMBER: u8 = 3;
const TEXT: u8 = 4;
const JSON: u8 = 5;

/// The byte that follows [`NUMBER`].
const NEGATIVE_INFINITY: u8 = 0;
const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
const INFINITY: u8 = 4;
const NAN: u8 = 5;

/// Added to the power of ten, so that a negative power sorts first as an unsigned number.
const POWER_BIAS: usize = 0x8000;

impl Value<'_> {
    /// Appends the value's sort key, which starts with the class of its type and is not a prefix of any other
    /// key. Equal numbers have equal keys, whatever their types.
    #[inline]
    pub fn write_sort_key(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Null => out.push(NULL),
            Self::Bool(truth) => out.extend([BOOL, u8::from(truth)]),
            Self::Text(ref text) => write_utf8(TEXT, text.bytes(), out),
            // Without its `Z`, a whole second is a prefix of its fractions, and so sorts before them.
            Self::Temporal(time) => {
                write_utf8(TEXT, time.to_string().trim_end_matches('Z').bytes(), out)
            }
            Self::Json(ref text) => write_utf8(JSON, json::compacted(text), out),
            _ if let Some(number) = self.to_decimal() => write_finite(&number, out),
            Self::Float(f64::NEG_INFINITY) => out.extend([NUMBER, NEGATIVE_INFINITY]),
            Self::Float(f64::INFINITY) => out.extend([NUMBER, INFINITY]),
            Self::Float(_) => out.extend([NUMBER, NAN]),
            _ => write_utf8(JSON, self.to_json().bytes(), out),
        }
    }
}

/// Except for zero, the sign is followed by the power of ten, then a byte for each pair of digits, then 0. In a
/// negative number, all of those are inverted.
fn write_finite(number: &Decimal, out: &mut Vec<u8>) {
    let sign = match number.sign() {
        Ordering::Less => NEGATIVE,
        Ordering::Equal => return out.extend([NUMBER, ZERO]),
        Ordering::Greater => POSITIVE,
    };
    out.extend([NUMBER, sign]);
    let start = out.len();
    number.with_digits(|digits| {
        out.extend(((POWER_BIAS + digits.len() - number.scale() as usize) as u16).to_be_bytes());
        for pair in digits.trim_end_matches('0').as_bytes().chunks(2) {
            out.push(1 + (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0'));
        }
    });
    out.push(0);
    if sign == NEGATIVE {
        for byte in &mut out[start..] {
            *byte = !*byte;
        }
    }
}

/// UTF-8 never has the byte 255, so adding 1 to each byte cannot overflow, and frees 0 to mark the end.
fn write_utf8(class: u8, bytes: impl Iterator<Item = u8>, out: &mut Vec<u8>) {
    out.push(class);
    out.extend(bytes.map(|byte| byte + 1));
    out.push(0);
}
