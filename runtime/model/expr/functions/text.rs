//! Functions of text. Positions count characters, starting at 1. A part of borrowed text is borrowed too.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use super::builtin::Builtin;
use super::parameters::{AS_TEXT, INTEGER, NUMBER, Parameter, TEXT};
use super::returns;
use crate::expr::Value;
use crate::json;
use crate::record::MAX_RECORD_BYTES;

const PART_NUMBER: Parameter = NUMBER.checked_by(|value| part_number(value).map(drop));
const WIDTH: Parameter = NUMBER.checked_by(|value| pad_width(value).map(drop));

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["length", "len", "char_length"], &[TEXT], returns::INT, |args| {
        Ok(Value::Int(args[0].as_str()?.chars().count() as i64))
    }),
    Builtin::new(&["lower", "lcase"], &[TEXT], returns::TEXT, |args| {
        change_case(args[0].take(), u8::is_ascii_uppercase, str::to_lowercase)
    }),
    Builtin::new(&["upper", "ucase"], &[TEXT], returns::TEXT, |args| {
        change_case(args[0].take(), u8::is_ascii_lowercase, str::to_uppercase)
    }),
    Builtin::new(&["trim"], &[TEXT, TEXT], returns::TEXT, |args| {
        trim(args, &[Side::Start, Side::End])
    })
    .last_is_optional(),
    Builtin::new(&["ltrim"], &[TEXT, TEXT], returns::TEXT, |args| trim(args, &[Side::Start]))
        .last_is_optional(),
    Builtin::new(&["rtrim"], &[TEXT, TEXT], returns::TEXT, |args| trim(args, &[Side::End]))
        .last_is_optional(),
    Builtin::new(&["substring", "substr"], &[TEXT, INTEGER, INTEGER], returns::TEXT, substring)
        .last_is_optional(),
    Builtin::new(&["left"], &[TEXT, INTEGER], returns::TEXT, |args| {
        let count = char_count(&args[1])?;
        slice(args[0].take(), |text| first_chars(text, count))
    }),
    Builtin::new(&["right"], &[TEXT, INTEGER], returns::TEXT, |args| {
        let count = char_count(&args[1])?;
        slice(args[0].take(), |text| last_chars(text, count))
    }),
    Builtin::new(&["||"], &[AS_TEXT, AS_TEXT], returns::TEXT, |args| concat("", args)),
    Builtin::new(&["concat"], &[AS_TEXT], returns::TEXT, |args| concat("", args))
        .last_repeats()
        .accepts_nulls(),
    Builtin::new(&["concat_ws"], &[TEXT, AS_TEXT], returns::TEXT, |args| match args[0].take() {
        Value::Text(separator) => concat(&separator, args),
        _ => Ok(Value::Null),
    })
    .last_repeats()
    .accepts_nulls(),
    Builtin::new(&["replace"], &[TEXT, TEXT, TEXT], returns::TEXT, replace),
    Builtin::new(&["split"], &[TEXT, TEXT], returns::TEXTS, split),
    Builtin::new(&["split_part"], &[TEXT, TEXT, PART_NUMBER], returns::TEXT, split_part),
    Builtin::new(&["position"], &[TEXT, TEXT], returns::INT, |args| position(&args[1], &args[0])),
    Builtin::new(&["instr"], &[TEXT, TEXT], returns::INT, |args| position(&args[0], &args[1])),
    Builtin::new(&["starts_with"], &[TEXT, TEXT], returns::BOOLEAN, |args| {
        Ok(Value::Bool(args[0].as_str()?.starts_with(args[1].as_str()?)))
    }),
    Builtin::new(&["ends_with"], &[TEXT, TEXT], returns::BOOLEAN, |args| {
        Ok(Value::Bool(args[0].as_str()?.ends_with(args[1].as_str()?)))
    }),
    Builtin::new(&["lpad"], &[TEXT, WIDTH, TEXT], returns::TEXT, |args| pad(args, Side::Start))
        .last_is_optional(),
    Builtin::new(&["rpad"], &[TEXT, WIDTH, TEXT], returns::TEXT, |args| pad(args, Side::End))
        .last_is_optional(),
    Builtin::new(&["reverse"], &[TEXT], returns::TEXT, |args| {
        checked_text(args[0].as_str()?.chars().rev().collect())
    }),
    Builtin::new(&["initcap"], &[TEXT], returns::TEXT, |args| {
        let words = args[0].as_str()?.split_inclusive(char::is_whitespace);
        let halves = words.map(|word| word.split_at(first_chars(word, 1).len()));
        checked_text(
            halves.map(|(initial, rest)| initial.to_uppercase() + &rest.to_lowercase()).collect(),
        )
    }),
    Builtin::new(&["chr"], &[NUMBER], returns::TEXT, |args| {
        let character = u32::try_from(args[0].to_i64()?).ok().and_then(char::from_u32);
        Ok(character.map_or(Value::Null, |character| Value::Text(character.to_string().into())))
    }),
    Builtin::new(&["mask"], &[TEXT], returns::TEXT, |args| mask(args, |_, _, _| true)),
    Builtin::new(&["mask_left"], &[TEXT, INTEGER], returns::TEXT, |args| {
        mask(args, |from_start, _, count| from_start < count)
    }),
    Builtin::new(&["mask_keep_left"], &[TEXT, INTEGER], returns::TEXT, |args| {
        mask(args, |from_start, _, count| from_start >= count)
    }),
    Builtin::new(&["mask_right"], &[TEXT, INTEGER], returns::TEXT, |args| {
        mask(args, |_, from_end, count| from_end < count)
    }),
    Builtin::new(&["mask_keep_right"], &[TEXT, INTEGER], returns::TEXT, |args| {
        mask(args, |_, from_end, count| from_end >= count)
    }),
];

/// The side of a text that is trimmed or padded.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Start,
    End,
}

/// Fails if a result of this size could not fit in a record.
pub fn check_length(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_RECORD_BYTES,
        "the result would be over the limit of {} MiB; make it from less",
        MAX_RECORD_BYTES >> 20
    );
    Ok(())
}

/// Makes a value of newly built text, or fails if the text is too long.
pub fn checked_text(text: String) -> Result<Value<'static>> {
    check_length(text.len())?;
    Ok(Value::Text(text.into()))
}

/// Returns the part of a text value that `part` picks. The part is copied only if the text is owned.
pub fn slice(text: Value<'_>, part: impl FnOnce(&str) -> &str) -> Result<Value<'_>> {
    Ok(Value::Text(match text.into_text()? {
        Cow::Borrowed(text) => part(text).into(),
        Cow::Owned(text) => part(&text).to_owned().into(),
    }))
}

pub fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(at, _)| &text[..at])
}

fn last_chars(text: &str, count: usize) -> &str {
    text.char_indices().rev().take(count).last().map_or("", |(at, _)| &text[at..])
}

/// Reads a number of characters. A negative number counts as 0.
fn char_count(number: &Value) -> Result<usize> {
    Ok(number.to_i64()?.try_into().unwrap_or(0))
}

/// Applies `change` to the text. ASCII text in which no byte `changes` is returned without a copy.
fn change_case(
    value: Value,
    changes: fn(&u8) -> bool,
    change: fn(&str) -> String,
) -> Result<Value> {
    let text = value.as_str()?;
    if text.bytes().all(|byte| byte.is_ascii() && !changes(&byte)) {
        return Ok(value);
    }
    checked_text(change(text))
}

/// Removes the characters of the second argument from `sides`, or white space if there is no second argument.
fn trim<'a>(args: &mut [Value<'a>], sides: &[Side]) -> Result<Value<'a>> {
    let text = args[0].take();
    // The set is sorted for a binary search, since both the text and the set may be long.
    let mut set = SmallVec::<[char; 8]>::new();
    set.extend(args.get(1).map_or(Ok(""), Value::as_str)?.chars());
    set.sort_unstable();
    let is_trimmed =
        |c: char| if args.len() > 1 { set.binary_search(&c).is_ok() } else { c.is_whitespace() };
    slice(text, |mut text| {
        if sides.contains(&Side::Start) {
            text = text.trim_start_matches(is_trimmed);
        }
        if sides.contains(&Side::End) {
            text = text.trim_end_matches(is_trimmed);
        }
        text
    })
}

/// A negative start counts from the end, and a start of 0 is the same as 1.
fn substring<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let start = args[1].to_i64()?;
    let length = args.get(2).map_or(Ok(usize::MAX), char_count)?;
    let distance = start.unsigned_abs() as usize;
    slice(args[0].take(), |text| match start {
        ..0 => first_chars(last_chars(text, distance), length),
        _ => {
            let skipped = first_chars(text, distance.saturating_sub(1));
            first_chars(&text[skipped.len()..], length)
        }
    })
}

/// Joins the arguments that are not null.
fn concat<'a>(separator: &str, args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let mut out = String::new();
    for (position, arg) in args.iter_mut().filter(|arg| !arg.is_null()).enumerate() {
        let before = if position > 0 { separator } else { "" };
        let text = arg.take().into_text()?;
        check_length(out.len() + before.len() + text.len())?;
        out.extend([before, &text]);
    }
    Ok(Value::Text(out.into()))
}

fn replace<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let (text, from, to) = (args[0].as_str()?, args[1].as_str()?, args[2].as_str()?);
    let count = if from.is_empty() { 0 } else { text.matches(from).count() };
    if count == 0 {
        return Ok(args[0].take());
    }
    check_length((text.len() - count * from.len()).saturating_add(count.saturating_mul(to.len())))?;
    checked_text(text.replace(from, to))
}

/// Splits text at each separator. An empty separator splits the text into its characters.
fn split_parts<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty())
}

fn split<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let mut out = vec![b'['];
    for part in split_parts(args[0].as_str()?, args[1].as_str()?) {
        if out.len() > 1 {
            out.push(b',');
        }
        json::write(part, &mut out);
        check_length(out.len() + 1)?;
    }
    out.push(b']');
    Ok(Value::Json(json::into_string(out).into()))
}

/// Reads the number of the part that `split_part` returns.
fn part_number(number: &Value) -> Result<i64> {
    let number = number.to_i64()?;
    ensure!(number != 0, "`split_part` has no part 0; the first is 1, and the last is -1");
    Ok(number)
}

fn split_part<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let text = args[0].take();
    let separator = args[1].as_str()?;
    let number = part_number(&args[2])?;
    let distance = number.unsigned_abs() as usize;
    slice(text, |text| {
        let index = match number {
            ..0 => split_parts(text, separator).count().checked_sub(distance),
            _ => Some(distance - 1),
        };
        index.and_then(|index| split_parts(text, separator).nth(index)).unwrap_or_default()
    })
}

/// The position of the first occurrence of `wanted` in `text`, or 0 if there is none.
fn position(text: &Value, wanted: &Value) -> Result<Value<'static>> {
    let text = text.as_str()?;
    let found = text.find(wanted.as_str()?);
    Ok(Value::Int(found.map_or(0, |at| text[..at].chars().count() as i64 + 1)))
}

/// Reads the width that `lpad` or `rpad` fills.
fn pad_width(number: &Value) -> Result<usize> {
    let width = char_count(number)?;
    check_length(width)?;
    Ok(width)
}

/// Pads the text to a width. Text that is longer than the width is cut to it.
fn pad<'a>(args: &mut [Value<'a>], side: Side) -> Result<Value<'a>> {
    let width = pad_width(&args[1])?;
    let text = first_chars(args[0].as_str()?, width);
    let filler = args.get(2).map_or(Ok(" "), Value::as_str)?;
    let padding: String = filler.chars().cycle().take(width - text.chars().count()).collect();
    checked_text(match side {
        Side::Start => padding + text,
        Side::End => text.to_owned() + &padding,
    })
}

/// Masks the characters that `hides` selects. `hides` is given a character's index from the start, its index
/// from the end, and the call's second argument.
fn mask(args: &[Value], hides: fn(usize, usize, usize) -> bool) -> Result<Value<'static>> {
    let text = args[0].as_str()?;
    let count = args.get(1).map_or(Ok(0), char_count)?;
    let indexes = (0..text.chars().count()).rev().enumerate();
    let masked =
        text.chars().zip(indexes).map(|(character, (from_start, from_end))| match character {
            _ if !hides(from_start, from_end, count) => character,
            _ if character.is_uppercase() => 'X',
            _ if character.is_lowercase() => 'x',
            _ if character.is_numeric() => 'n',
            _ => '-',
        });
    checked_text(masked.collect())
}
