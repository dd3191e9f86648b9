//! Functions of text. Positions count characters, from 1, and a part of borrowed text is borrowed.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::Builtin;
use crate::expr::kinds::{ANY, BOOL, JSON, NUMBER, TEXT};
use crate::expr::{Value, json};
use crate::record::MAX_RECORD_BYTES;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["length", "len", "char_length"], &[TEXT], NUMBER, |args| {
        Ok(Value::Int(args[0].as_str()?.chars().count() as i64))
    }),
    Builtin::new(&["lower", "lcase"], &[TEXT], TEXT, |args| {
        recase(args[0].take(), u8::is_ascii_uppercase, str::to_lowercase)
    }),
    Builtin::new(&["upper", "ucase"], &[TEXT], TEXT, |args| {
        recase(args[0].take(), u8::is_ascii_lowercase, str::to_uppercase)
    }),
    Builtin::new(&["trim"], &[TEXT, TEXT], TEXT, |args| trim(args, true, true)).last_is_optional(),
    Builtin::new(&["ltrim"], &[TEXT, TEXT], TEXT, |args| trim(args, true, false))
        .last_is_optional(),
    Builtin::new(&["rtrim"], &[TEXT, TEXT], TEXT, |args| trim(args, false, true))
        .last_is_optional(),
    Builtin::new(&["substring", "substr"], &[TEXT, NUMBER, NUMBER], TEXT, substring)
        .last_is_optional(),
    Builtin::new(&["left"], &[TEXT, NUMBER], TEXT, |args| {
        let count = count(&args[1])?;
        slice(args[0].take(), |text| first(text, count))
    }),
    Builtin::new(&["right"], &[TEXT, NUMBER], TEXT, |args| {
        let count = count(&args[1])?;
        slice(args[0].take(), |text| last(text, count))
    }),
    Builtin::new(&["||"], &[ANY, ANY], TEXT, |args| concat("", args)),
    Builtin::new(&["concat"], &[ANY], TEXT, |args| concat("", args)).last_repeats().sees_nulls(),
    Builtin::new(&["concat_ws"], &[TEXT, ANY], TEXT, |args| match args[0].take() {
        Value::Text(separator) => concat(&separator, args),
        _ => Ok(Value::Null),
    })
    .last_repeats()
    .sees_nulls(),
    Builtin::new(&["replace"], &[TEXT, TEXT, TEXT], TEXT, replace),
    Builtin::new(&["split"], &[TEXT, TEXT], JSON, split),
    Builtin::new(&["split_part"], &[TEXT, TEXT, NUMBER], TEXT, split_part),
    Builtin::new(&["position"], &[TEXT, TEXT], NUMBER, |args| position(&args[1], &args[0])),
    Builtin::new(&["instr"], &[TEXT, TEXT], NUMBER, |args| position(&args[0], &args[1])),
    Builtin::new(&["starts_with"], &[TEXT, TEXT], BOOL, |args| {
        Ok(Value::Bool(args[0].as_str()?.starts_with(args[1].as_str()?)))
    }),
    Builtin::new(&["ends_with"], &[TEXT, TEXT], BOOL, |args| {
        Ok(Value::Bool(args[0].as_str()?.ends_with(args[1].as_str()?)))
    }),
    Builtin::new(&["lpad"], &[TEXT, NUMBER, TEXT], TEXT, |args| pad(args, true)).last_is_optional(),
    Builtin::new(&["rpad"], &[TEXT, NUMBER, TEXT], TEXT, |args| pad(args, false))
        .last_is_optional(),
    Builtin::new(&["reverse"], &[TEXT], TEXT, |args| {
        built(args[0].as_str()?.chars().rev().collect())
    }),
    Builtin::new(&["initcap"], &[TEXT], TEXT, |args| {
        let words = args[0].as_str()?.split_inclusive(char::is_whitespace);
        let halves = words.map(|word| word.split_at(first(word, 1).len()));
        built(halves.map(|(first, rest)| first.to_uppercase() + &rest.to_lowercase()).collect())
    }),
    Builtin::new(&["chr"], &[NUMBER], TEXT, |args| {
        let character = u32::try_from(args[0].to_i64()?).ok().and_then(char::from_u32);
        Ok(character.map_or(Value::Null, |it| Value::Text(it.to_string().into())))
    }),
    Builtin::new(&["mask"], &[TEXT], TEXT, |args| mask(args, |_, _, _| true)),
    Builtin::new(&["mask_left"], &[TEXT, NUMBER], TEXT, |args| mask(args, |at, _, n| at < n)),
    Builtin::new(&["mask_keep_left"], &[TEXT, NUMBER], TEXT, |args| mask(args, |at, _, n| at >= n)),
    Builtin::new(&["mask_right"], &[TEXT, NUMBER], TEXT, |args| mask(args, |_, back, n| back < n)),
    Builtin::new(&["mask_keep_right"], &[TEXT, NUMBER], TEXT, |args| {
        mask(args, |_, back, n| back >= n)
    }),
];

pub fn check_length(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_RECORD_BYTES,
        "the result would be over the limit of {} MiB; make it from less",
        MAX_RECORD_BYTES >> 20
    );
    Ok(())
}

pub fn built(text: String) -> Result<Value<'static>> {
    check_length(text.len())?;
    Ok(Value::Text(text.into()))
}

/// A part of a text value.
pub fn slice(text: Value<'_>, part: impl FnOnce(&str) -> &str) -> Result<Value<'_>> {
    Ok(Value::Text(match text.into_text()? {
        Cow::Borrowed(text) => part(text).into(),
        Cow::Owned(text) => part(&text).to_owned().into(),
    }))
}

pub fn first(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(at, _)| &text[..at])
}

fn last(text: &str, count: usize) -> &str {
    text.char_indices().rev().take(count).last().map_or("", |(at, _)| &text[at..])
}

/// Less than none is none.
fn count(number: &Value) -> Result<usize> {
    Ok(number.to_i64()?.try_into().unwrap_or(0))
}

fn recase(value: Value, changes: fn(&u8) -> bool, change: fn(&str) -> String) -> Result<Value> {
    let text = value.as_str()?;
    if text.bytes().all(|byte| byte.is_ascii() && !changes(&byte)) {
        return Ok(value);
    }
    built(change(text))
}

fn trim<'a>(args: &mut [Value<'a>], at_start: bool, at_end: bool) -> Result<Value<'a>> {
    let text = args[0].take();
    // Sorted, since both the text and the set may be long.
    let mut set = smallvec::SmallVec::<[char; 8]>::new();
    set.extend(args.get(1).map_or(Ok(""), Value::as_str)?.chars());
    set.sort_unstable();
    let goes =
        |c: char| if args.len() > 1 { set.binary_search(&c).is_ok() } else { c.is_whitespace() };
    slice(text, |text| {
        let text = if at_start { text.trim_start_matches(goes) } else { text };
        if at_end { text.trim_end_matches(goes) } else { text }
    })
}

fn substring<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let start = args[1].to_i64()?;
    let length = args.get(2).map_or(Ok(usize::MAX), count)?;
    let distance = start.unsigned_abs() as usize;
    slice(args[0].take(), |text| match start {
        ..0 => first(last(text, distance), length),
        _ => first(&text[first(text, distance.saturating_sub(1)).len()..], length),
    })
}

fn concat<'a>(separator: &str, args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let mut out = String::new();
    for (position, arg) in args.iter_mut().filter(|arg| !arg.is_null()).enumerate() {
        let (before, text) = (if position > 0 { separator } else { "" }, arg.take().into_text()?);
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
    built(text.replace(from, to))
}

/// An empty separator parts every character.
fn parts<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty())
}

fn split<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let mut out = vec![b'['];
    for part in parts(args[0].as_str()?, args[1].as_str()?) {
        if out.len() > 1 {
            out.push(b',');
        }
        json::write(part, &mut out);
        check_length(out.len() + 1)?;
    }
    out.push(b']');
    Ok(Value::Json(json::into_string(out).into()))
}

/// The part that `split_part` is to give.
pub(super) fn part_number(number: &Value) -> Result<i64> {
    let number = number.to_i64()?;
    ensure!(number != 0, "`split_part` has no part 0; the first is 1, and the last is -1");
    Ok(number)
}

fn split_part<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let (text, separator, number) = (args[0].take(), args[1].as_str()?, part_number(&args[2])?);
    let distance = number.unsigned_abs() as usize;
    slice(text, |text| {
        let index = match number {
            ..0 => parts(text, separator).count().checked_sub(distance),
            _ => Some(distance - 1),
        };
        index.and_then(|index| parts(text, separator).nth(index)).unwrap_or_default()
    })
}

fn position(text: &Value, wanted: &Value) -> Result<Value<'static>> {
    let text = text.as_str()?;
    let found = text.find(wanted.as_str()?);
    Ok(Value::Int(found.map_or(0, |at| text[..at].chars().count() as i64 + 1)))
}

/// The width that `lpad` or `rpad` is to fill.
pub(super) fn width(number: &Value) -> Result<usize> {
    let width = count(number)?;
    check_length(width).map(|()| width)
}

fn pad<'a>(args: &mut [Value<'a>], at_start: bool) -> Result<Value<'a>> {
    let width = width(&args[1])?;
    let text = first(args[0].as_str()?, width);
    let filler = args.get(2).map_or(Ok(" "), Value::as_str)?;
    let padding: String = filler.chars().cycle().take(width - text.chars().count()).collect();
    built(if at_start { padding + text } else { text.to_owned() + &padding })
}

/// `hides` is given a character's place from the start and from the end, and the call's number.
fn mask(args: &[Value], hides: fn(usize, usize, usize) -> bool) -> Result<Value<'static>> {
    let (text, number) = (args[0].as_str()?, args.get(1).map_or(Ok(0), count)?);
    let places = (0..text.chars().count()).rev().enumerate();
    let masked = text.chars().zip(places).map(|(character, (at, back))| match character {
        _ if !hides(at, back, number) => character,
        _ if character.is_uppercase() => 'X',
        _ if character.is_lowercase() => 'x',
        _ if character.is_numeric() => 'n',
        _ => '-',
    });
    built(masked.collect())
}
