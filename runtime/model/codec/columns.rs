//! Fits a key or a value to declared columns.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use crate::types::{CastMode, Caster, Columns, Type};
use crate::value::{Members, Value, eq_ignoring_case, match_names};

/// Whether there is just one column, and JSON spells its values as strings.
pub fn is_single_text_column(columns: &Columns) -> bool {
    matches!(columns[..], [(_, Type::Text | Type::Bytes)])
}

/// Gives names to an array's elements, or one name to a value. An object has names already.
pub fn with_names<'a>(
    value: Value<'a>,
    names: impl ExactSizeIterator<Item = &'a String> + Clone,
) -> Result<Members<'a>> {
    if value.is_object() {
        return value.into_members();
    }
    let values =
        if names.len() > 1 && value.is_array() { value.into_elements()? } else { vec![value] };
    ensure!(
        values.len() == names.len(),
        "{} does not have the columns `{}`",
        if let [only] = &values[..] { only.excerpt() } else { Value::Array(values).excerpt() },
        Vec::from_iter(names.map(String::as_str)).join("`, `")
    );
    Ok(names.map(Cow::from).zip(values).collect())
}

/// The members that a record's value has for these columns. An only column may be the whole value.
#[inline]
pub fn value_members<'a>(value: Value<'a>, columns: &'a Columns) -> Result<Members<'a>> {
    match value {
        Value::Object(members) => Ok(members),
        Value::Union(branch)
            if columns.iter().any(|(name, _)| eq_ignoring_case(name, &branch.0)) =>
        {
            Ok(vec![*branch])
        }
        _ if columns.len() == 1 => with_names(value, columns.iter().map(|(name, _)| name)),
        _ => value.into_members(),
    }
}

/// The value of each of a key's columns, before any cast. The key need not be an object that names them: it may
/// be the value of an only column, or an array with an element for each column.
pub fn key_values<'a>(key: Value<'a>, columns: &'a Columns) -> Result<Vec<Option<Value<'a>>>> {
    let mut given = with_names(key, columns.iter().map(|(name, _)| name))?;
    // An object that lacks the only column is either that column's own value, or wraps it under another name.
    if let [(name, kind)] = &columns[..]
        && !given.iter().any(|(own, _)| eq_ignoring_case(own, name))
    {
        if kind.is_composite() {
            return Ok(vec![Some(Value::Object(given))]);
        }
        if given.len() == 1 {
            return Ok(vec![given.pop().map(|(_, only)| only)]);
        }
    }
    match_names(given, columns)
}

/// Casts a value for each column. One that has no value is null.
pub fn cast<'a>(
    values: Vec<Option<Value<'a>>>,
    columns: &'a Columns,
    mode: CastMode,
) -> Result<Members<'a>> {
    Caster::new(mode).fields(values, columns)?.into_members()
}
