//! Functions of arrays and maps. Elements are handled as JSON text, so they keep their spelling.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::builtin::Builtin;
use super::text::{check_length, checked_text};
use crate::expr::kinds::{ANY, BOOL, JSON, NUMBER, TEXT};
use crate::expr::{Value, json};
use crate::json::{members, write_array, write_object};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["array_length", "cardinality"], &[JSON], NUMBER, |args| {
        let mut length = 0;
        json::for_each_element(&args[0].take().into_text()?, |_| length += 1)?;
        Ok(Value::Int(length))
    }),
    Builtin::new(&["array_contains"], &[JSON, ANY], BOOL, |args| {
        let mut is_found = false;
        // An array may mix types. An element of another type is unequal, and not an error.
        json::for_each_element(&args[0].take().into_text()?, |element| {
            let order = || Value::from_checked(element)?.compare(&args[1]);
            is_found = is_found || matches!(order(), Ok(Some(Ordering::Equal)));
        })?;
        Ok(Value::Bool(is_found))
    }),
    Builtin::new(&["array_distinct"], &[JSON], JSON, |args| array(distinct(elements(&args[0])?)?)),
    Builtin::new(&["array_concat"], &[JSON, JSON], JSON, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => array([elements(&args[0])?, elements(&args[1])?].concat()),
    })
    .accepts_nulls(),
    Builtin::new(&["array_union"], &[JSON, JSON], JSON, |args| {
        array(distinct([elements(&args[0])?, elements(&args[1])?].concat())?)
    }),
    Builtin::new(&["array_intersect"], &[JSON, JSON], JSON, |args| {
        array(distinct(filter(elements(&args[0])?, Keep::In, &elements(&args[1])?)?)?)
    }),
    Builtin::new(&["array_except"], &[JSON, JSON], JSON, |args| {
        array(distinct(filter(elements(&args[0])?, Keep::NotIn, &elements(&args[1])?)?)?)
    }),
    Builtin::new(&["array_remove"], &[JSON, ANY], JSON, |args| match args[0] {
        Value::Null => Ok(Value::Null),
        _ => array(filter(elements(&args[0])?, Keep::NotIn, &[&args[1].to_json()])?),
    })
    .accepts_nulls(),
    Builtin::new(&["array_sort"], &[JSON, TEXT], JSON, array_sort).last_is_optional(),
    Builtin::new(&["array_min"], &[JSON], ANY, |args| {
        value_or_null(sorted_non_nulls(&args[0])?.first())
    }),
    Builtin::new(&["array_max"], &[JSON], ANY, |args| {
        value_or_null(sorted_non_nulls(&args[0])?.last())
    }),
    Builtin::new(&["array_join"], &[JSON, TEXT], TEXT, array_join).last_is_optional(),
    Builtin::new(&["slice"], &[JSON, NUMBER, NUMBER], JSON, slice),
    Builtin::new(&["generate_series"], &[NUMBER, NUMBER, NUMBER], JSON, generate_series)
        .last_is_optional(),
    Builtin::new(&["map"], &[ANY, ANY], JSON, |args| {
        check_pairs(args.len())?;
        let (pairs, _) = args.as_chunks();
        let entries = pairs.iter().map(|[key, value]| Ok((key.as_str()?, value.to_json())));
        object(entries.collect::<Result<Vec<_>>>()?)
    })
    .last_repeats()
    .accepts_nulls(),
    Builtin::new(&["as_map"], &[JSON, JSON], JSON, |args| {
        let keys = elements(&args[0])?.into_iter().map(crate::json::text);
        let values = elements(&args[1])?.into_iter().chain(std::iter::repeat("null"));
        object(keys.collect::<Result<Vec<_>>>()?.into_iter().zip(values))
    }),
    Builtin::new(&["map_keys"], &[JSON], JSON, |args| {
        text_array(members(json_of(&args[0])?)?.0.iter().map(|(key, _)| key))
    }),
    Builtin::new(&["map_values"], &[JSON], JSON, |args| {
        array(members(json_of(&args[0])?)?.values())
    }),
    Builtin::new(&["map_union"], &[JSON, JSON], JSON, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => object([members(json_of(&args[0])?)?.0, members(json_of(&args[1])?)?.0].concat()),
    })
    .accepts_nulls(),
    Builtin::new(&["split_to_map"], &[TEXT, TEXT, TEXT], JSON, |args| {
        let entries = args[0].as_str()?.split(args[1].as_str()?);
        let key_separator = args[2].as_str()?;
        let pairs = entries.filter_map(|entry| entry.split_once(key_separator));
        object(pairs.map(|(key, value)| (key, Value::Text(value.into()).to_json())))
    }),
];

/// Nulls go last in either direction.
fn array_sort<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let is_descending = is_descending(args.get(1).map_or(Ok("ASC"), Value::as_str)?)?;
    let mut sorted = sorted_non_nulls(&args[0])?;
    let length = elements(&args[0])?.len();
    if is_descending {
        sorted.reverse();
    }
    sorted.resize(length, "null");
    array(sorted)
}

fn array_join<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let elements = elements(&args[0])?;
    let separator = args.get(1).map_or(Ok(","), Value::as_str)?;
    check_length(elements.len().saturating_mul(separator.len()))?;
    let texts = elements.into_iter().map(crate::json::text).collect::<Result<Vec<_>>>()?;
    checked_text(texts.join(separator))
}

/// Positions count from 1, and both ends are included. A range that leaves the array gives null.
fn slice<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let elements = elements(&args[0])?;
    let (from, to) = (args[1].to_i64()?, args[2].to_i64()?);
    let (Ok(from @ 1..), Ok(to)) = (usize::try_from(from), usize::try_from(to)) else {
        return Ok(Value::Null);
    };
    elements.get(from - 1..to).map_or(Ok(Value::Null), array)
}

fn generate_series<'a>(args: &mut [Value<'a>]) -> Result<Value<'a>> {
    let (from, to) = (args[0].to_i64()?, args[1].to_i64()?);
    let step = match args.get(2) {
        Some(step) => series_step(step)?,
        None if to < from => -1,
        None => 1,
    };
    let series = std::iter::successors(Some(from), |number| number.checked_add(step))
        .take_while(|&number| if step > 0 { number <= to } else { number >= to });
    array(series.map(|number| number.to_string()))
}

/// Reads the direction of `array_sort`.
pub(super) fn is_descending(direction: &str) -> Result<bool> {
    let direction = direction.to_ascii_uppercase();
    ensure!(matches!(&*direction, "ASC" | "DESC"), "`array_sort` takes 'ASC' or 'DESC'");
    Ok(direction == "DESC")
}

pub(super) fn series_step(number: &Value) -> Result<i64> {
    let step = number.to_i64()?;
    ensure!(step != 0, "`generate_series` cannot step by 0");
    Ok(step)
}

pub(super) fn check_pairs(arguments: usize) -> Result<()> {
    ensure!(arguments.is_multiple_of(2), "`map` takes pairs, as in MAP('a' := 1)");
    Ok(())
}

/// The JSON of an argument that has been checked to be an array or an object.
fn json_of<'a>(value: &'a Value) -> Result<&'a str> {
    match value {
        Value::Json(text) => Ok(text),
        _ => bail!("internal error: {} was taken for an array or object", value.describe()),
    }
}

/// The JSON of each element of an array.
fn elements<'a>(array: &'a Value) -> Result<Vec<&'a str>> {
    crate::json::elements(json_of(array)?)
}

fn value_or_null(element: Option<&&str>) -> Result<Value<'static>> {
    Value::from_checked(element.unwrap_or(&"null")).map(Value::into_owned)
}

/// Equal elements have equal sort keys, however they are spelled.
fn sort_key(element: &str) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    Value::from_checked(element)?.write_sort_key(&mut key);
    Ok(key)
}

/// Keeps the first of each set of equal elements.
fn distinct(elements: Vec<&str>) -> Result<Vec<&str>> {
    let mut firsts = IndexMap::new();
    for element in elements {
        firsts.entry(sort_key(element)?).or_insert(element);
    }
    Ok(firsts.into_values().collect())
}

#[derive(Clone, Copy)]
enum Keep {
    In,
    NotIn,
}

/// Keeps the elements that are in `others`, or those that are not.
fn filter<'a>(elements: Vec<&'a str>, keep: Keep, others: &[&str]) -> Result<Vec<&'a str>> {
    let others = others.iter().map(|other| sort_key(other)).collect::<Result<HashSet<_>>>()?;
    let keep_if_wanted = |element: &'a str| {
        let is_in = others.contains(&sort_key(element)?);
        let is_kept = match keep {
            Keep::In => is_in,
            Keep::NotIn => !is_in,
        };
        Ok(is_kept.then_some(element))
    };
    elements.into_iter().map(keep_if_wanted).filter_map(Result::transpose).collect()
}

/// Sorts the elements that are not null. Equal elements keep their order.
fn sorted_non_nulls<'a>(array: &'a Value) -> Result<Vec<&'a str>> {
    let non_nulls =
        elements(array)?.into_iter().enumerate().filter(|(_, element)| *element != "null");
    let keyed = non_nulls.map(|(index, element)| Ok(((sort_key(element)?, index), element)));
    Ok(keyed.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
}

/// Appends JSON, and checks the length of the result with its closing bracket.
fn append(json: impl AsRef<str>, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(json.as_ref().as_bytes());
    check_length(out.len() + 1)
}

/// Builds an array from the JSON of its elements.
fn array(elements: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value<'static>> {
    let mut out = Vec::new();
    write_array(elements, &mut out, append)?;
    Ok(Value::Json(json::into_string(out).into()))
}

/// Builds an array of strings.
pub fn text_array(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value<'static>> {
    array(texts.into_iter().map(|text| Value::Text(text.as_ref().into()).to_json()))
}

/// Builds an object from the name and the JSON of each member. Of two members with one name, the later wins.
fn object<K: AsRef<str> + Eq + Hash>(
    members: impl IntoIterator<Item = (K, impl AsRef<str>)>,
) -> Result<Value<'static>> {
    let members = IndexMap::<K, _>::from_iter(members);
    let mut out = Vec::new();
    write_object(members, &mut out, append)?;
    Ok(Value::Json(json::into_string(out).into()))
}
