//! Inside an application a key is text, as an expression would make it: the text of its one value, or a
//! JSON array of several values. So keys match in joins, whatever encodings they came in.
//!
//! The functions that match JSON to columns serve values too.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use crate::diagnostic::excerpt;
use crate::fields::{key_text, parse_integral_float};
use crate::json::{self, Members};
use crate::types::{Columns, Type, coerce_columns};

/// Puts in `out` the key that decoded JSON stands for. Returns false if the key is null.
pub fn from_json(value: &str, out: &mut Vec<u8>) -> Result<bool> {
    let members = json::members(value).ok();
    let values = members.as_ref().map_or(vec![value], |members| members.values().collect());
    out.clear();
    if let [only] = values[..] {
        let mut buffer = Vec::new();
        // To Java, -0.0 and 0 are different keys.
        let text =
            if only == "-0.0" { Some(only.as_bytes()) } else { key_text(only, &mut buffer)? };
        out.extend_from_slice(text.unwrap_or_default());
        return Ok(text.is_some());
    }
    json::write_array(values, out, |value, out| {
        match parse_integral_float(value) {
            // A string is written again, since escapes give one string many spellings.
            _ if value.starts_with('"') => json::write(&json::text(value)?, out),
            Some(integer) => json::write(&integer, out),
            None => json::compact(value, out),
        }
        Ok(())
    })?;
    Ok(true)
}

/// A key's text as JSON. Text that spells a number, a boolean, an array or an object is taken as such, unless
/// `is_text` is set. Any other text becomes a string.
pub fn to_json(key: &str, is_text: bool) -> Result<Cow<'_, str>> {
    let is_json = !is_text
        && !key.starts_with(['"', 'n'])
        && json::check(key).is_ok_and(|trimmed| trimmed == key);
    Ok(if is_json { key.into() } else { serde_json::to_string(key)?.into() })
}

/// Whether there is just one column, and JSON spells its values as strings.
pub fn is_single_text_column(columns: &Columns) -> bool {
    matches!(columns[..], [(_, Type::Text | Type::Bytes)])
}

/// Gives names to an array's elements, or one name to a value. An object has names already.
pub fn with_names<'a>(value: &'a str, names: &[&'a str]) -> Result<Members<'a>> {
    let values = match (value.as_bytes(), names) {
        ([b'{', ..], _) => return json::members(value),
        ([b'[', ..], [_, _, ..]) => json::elements(value)?,
        _ => vec![value],
    };
    ensure!(
        values.len() == names.len(),
        "{} does not have the columns `{}`",
        excerpt(value),
        names.join("`, `")
    );
    Ok(Members(names.iter().map(|&name| name.into()).zip(values).collect()))
}

/// Appends a key or a value as an object of these columns. [`members_for`] explains `may_be_bare`.
pub fn coerce(value: &str, columns: &Columns, may_be_bare: bool, out: &mut Vec<u8>) -> Result<()> {
    coerce_columns(columns, &members_for(value, columns, may_be_bare)?, out)
}

/// The members that a key or a value has for these columns. With `may_be_bare`, the JSON need not be an object
/// that names them: it may be the value of an only column, or an array with an element for each column.
pub fn members_for<'a>(
    value: &'a str,
    columns: &'a Columns,
    may_be_bare: bool,
) -> Result<Members<'a>> {
    let names = Vec::from_iter(columns.iter().map(|(name, _)| &**name));
    let mut given = if value.starts_with('{') || may_be_bare {
        with_names(value, &names)?
    } else {
        json::members(value)?
    };
    // An object that lacks the only column is either that column's own value, or wraps it under another name.
    if let [(name, kind)] = &columns[..]
        && may_be_bare
        && given.match_names(names.iter().copied()) == [None]
        && (kind.is_composite() || given.0.len() == 1)
    {
        let only = given.values().next().filter(|_| !kind.is_composite());
        given = Members(vec![(name.into(), only.unwrap_or(value))]);
    }
    Ok(given)
}
