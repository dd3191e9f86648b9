//! Inside an application a key is text, as an expression would make it: that of its one value, or a
//! JSON array of several. So keys meet in joins, whatever formats they came in.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use crate::diagnostic::excerpt;
use crate::fields::{integer_in_disguise, key_text};
use crate::json::{self, Members};
use crate::types::{Columns, Type, fit_columns};

/// Puts in `out` the key that decoded JSON stands for. Returns false if that is null.
pub fn from_json(value: &str, out: &mut Vec<u8>) -> Result<bool> {
    let members = json::members(value).ok();
    let values = members.as_ref().map_or(vec![value], |members| members.values().collect());
    out.clear();
    if let [only] = values[..] {
        let mut buffer = Vec::new();
        // To Java it is another key than 0.
        let text =
            if only == "-0.0" { Some(only.as_bytes()) } else { key_text(only, &mut buffer)? };
        out.extend_from_slice(text.unwrap_or_default());
        return Ok(text.is_some());
    }
    json::write_array(values, out, |value, out| {
        match integer_in_disguise(value) {
            // Written anew, since one string has many spellings.
            _ if value.starts_with('"') => json::write(&json::text(value)?, out),
            Some(whole) => json::write(&whole, out),
            None => json::compact(value, out),
        }
        Ok(())
    })?;
    Ok(true)
}

/// A key's text as JSON: a number, a truth, an array or an object if it spells one, or else a string.
pub fn to_json(key: &str, is_text: bool) -> Result<Cow<'_, str>> {
    let is_json =
        !is_text && !key.starts_with(['"', 'n']) && json::check(key).is_ok_and(|it| it == key);
    Ok(if is_json { key.into() } else { serde_json::to_string(key)?.into() })
}

/// Whether text is all that these columns can hold.
pub fn are_text(columns: &Columns) -> bool {
    matches!(columns[..], [(_, Type::Text | Type::Bytes)])
}

/// Gives names to an array's elements, or one name to a value. An object has names already.
pub fn named<'a>(value: &'a str, names: &[&'a str]) -> Result<Members<'a>> {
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

/// Appends the object of these columns that a key or a value is. One column may come bare.
pub fn fit(value: &str, columns: &Columns, may_be_bare: bool, out: &mut Vec<u8>) -> Result<()> {
    fit_columns(columns, &fields(value, columns, may_be_bare)?, out)
}

/// The fields that a key or a value has for these columns. One column may come bare.
pub fn fields<'a>(value: &'a str, columns: &'a Columns, may_be_bare: bool) -> Result<Members<'a>> {
    let names = Vec::from_iter(columns.iter().map(|(name, _)| &**name));
    let mut given = match value.starts_with('{') || may_be_bare {
        true => named(value, &names)?,
        false => json::members(value)?,
    };
    if let [(name, kind)] = &columns[..]
        && may_be_bare
        && given.assign(names.iter().copied()) == [None]
        && (kind.is_composite() || given.0.len() == 1)
    {
        let only = given.values().next().filter(|_| !kind.is_composite());
        given = Members(vec![(name.into(), only.unwrap_or(value))]);
    }
    Ok(given)
}
