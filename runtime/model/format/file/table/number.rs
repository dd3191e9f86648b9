//! Tells the cells that are numbers from those that are text.
//!
//! A number keeps its digits and only has its spelling brought to JSON's, so nothing is rounded.

use crate::json;
use crate::value::{Value, key};

/// The fewest digits after a `+` that make a telephone number, which is text.
const MIN_TELEPHONE_DIGITS: usize = 8;

/// What locales put between thousands, beside commas and points.
const GROUP_MARKS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// The parts of a cell that is a number. The exponent includes its `e`.
struct Number<'a> {
    negative: bool,
    integer: &'a str,
    fraction: &'a str,
    exponent: &'a str,
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn parse(cell: &str) -> Option<Number<'_>> {
    let unsigned = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    let (integer, rest) = split_digits(unsigned);
    let (fraction, exponent) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let has_digits = !(integer.is_empty() && fraction.is_empty());
    let is_code = integer.len() > 1 && integer.starts_with('0');
    let is_telephone =
        cell.starts_with('+') && rest.is_empty() && integer.len() >= MIN_TELEPHONE_DIGITS;
    // An id such as 12e3456 is beyond any JSON reader's numbers.
    let has_valid_exponent = exponent.is_empty() || unsigned.parse().is_ok_and(f64::is_finite);
    let negative = cell.starts_with(['-', '−']);
    (has_digits && !is_code && !is_telephone && has_valid_exponent).then_some(Number {
        negative,
        integer,
        fraction,
        exponent,
    })
}

pub fn is_number(cell: &str) -> bool {
    parse(cell).is_some()
}

/// Whether the cell is digits around a bare `E`, as in `12E3`. Programs write a power of ten with a point or a sign.
pub fn may_be_code(cell: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    cell.split_once(['e', 'E']).is_some_and(|(before, after)| is_digits(before) && is_digits(after))
}

/// Whether a key that is made of the cell as a number is spelled as the cell is.
pub fn keeps_spelling(cell: &str) -> bool {
    let mut json = Vec::new();
    let is_number = write(cell, &mut json);
    let buffer = &mut Vec::new();
    is_number
        && key::of_one(Value::Json(json::into_string(json).into()), buffer)
            .is_ok_and(|key| key == Some(cell.as_bytes()))
}

/// Whether the cell is a usual stand-in for a missing number.
pub fn is_placeholder(cell: &str) -> bool {
    let placeholders = ["-", "?", "na", "n/a", "#n/a", "nan", "null", "none"];
    placeholders.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(cell))
}

/// Appends the cell as a JSON number. Returns false, and appends nothing, if the cell is not a number.
pub fn write(cell: &str, json: &mut Vec<u8>) -> bool {
    let Some(Number { negative, integer, fraction, exponent }) = parse(cell) else { return false };
    if negative {
        json.push(b'-');
    }
    json.extend_from_slice(if integer.is_empty() { b"0" } else { integer.as_bytes() });
    if !fraction.is_empty() {
        json.push(b'.');
        json.extend_from_slice(fraction.as_bytes());
    }
    json.extend_from_slice(exponent.as_bytes());
    true
}

/// Why a cell that is not written as a number may yet be meant as one.
pub fn ambiguity(cell: &str) -> Option<&'static str> {
    let bracketed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let magnitude = bracketed.or_else(|| cell.strip_suffix('-'));
    if magnitude.is_some_and(|digits| is_number(digits) || is_grouped(digits)) {
        Some("may be a negative number, in brackets or with its minus sign last")
    } else if is_grouped(cell.strip_prefix(['-', '−', '+']).unwrap_or(cell)) {
        Some("may be a number with a decimal comma or a thousands separator")
    } else if cell.contains(is_full_width_digit)
        && cell.chars().all(|c| is_full_width_digit(c) || "-.－．".contains(c))
    {
        Some("is a number in full-width digits")
    } else {
        None
    }
}

fn is_full_width_digit(character: char) -> bool {
    ('０'..='９').contains(&character)
}

/// Matches `12,5`, `1,234.5` and `1.234,5`, but not the list `1,2,3` or the address `10.100.200.1`.
fn is_grouped(text: &str) -> bool {
    let is_mark = |c| c == ',' || GROUP_MARKS.contains(&c);
    let groups: Vec<_> = text.split(|c| c == '.' || is_mark(c)).collect();
    let [_, inner @ .., _] = &groups[..] else { return false };
    text.contains(is_mark)
        && groups.iter().all(|group| !group.is_empty() && split_digits(group).1.is_empty())
        && inner.iter().all(|group| group.len() == 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        for (cell, expected) in [
            (".79", "0.79"),
            ("-.5", "-0.5"),
            ("−3", "-3"),
            ("+5", "5"),
            ("5.", "5"),
            ("0", "0"),
            ("12.50", "12.50"),
            ("1.5E+03", "1.5E+03"),
            ("123456789012345678901234567890", "123456789012345678901234567890"),
        ] {
            let mut json = Vec::new();
            assert!(write(cell, &mut json), "{cell}");
            assert_eq!(json, expected.as_bytes());
        }
    }

    #[test]
    fn codes_and_words_are_text() {
        let cells = ["007", "-", ".", "1e", "e5", "NaN", "inf", "--1", "12e3456", "+15551234567"];
        for cell in cells.into_iter().chain(["1,2,3", "10.100.200.1", "2020-07-01", "5 kg"]) {
            assert!(!is_number(cell) && ambiguity(cell).is_none(), "{cell}");
        }
    }

    #[test]
    fn local_spellings_are_ambiguous() {
        for cell in ["12,5", "-1,234.5", "1.234,5", "1\u{a0}234", "(12.5)", "12.5-", "１２"] {
            assert!(ambiguity(cell).is_some(), "{cell}");
        }
    }
}
