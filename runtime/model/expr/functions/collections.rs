//! Functions of arrays and maps. Elements are handled as JSON text, so they keep their spelling.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::builtin::Builtin;
use super::parameters::{ANY, INTEGER, JSON, Parameter, TEXT};
use super::returns::Returns;
use super::text::{check_length, checked_text};
use crate::expr::Value;
use crate::expr::kinds;
use crate::json;
use crate::json::{members, write_array, write_object};
use crate::types::Type;

const KEY: Parameter = ANY.checked_by(|key| key.as_str().map(drop));
const DIRECTION: Parameter = TEXT.checked_by(|value| is_descending(value.as_str()?).map(drop));
const STEP: Parameter = INTEGER.checked_by(|value| series_step(value).map(drop));

const ELEMENT: Returns = Returns::stored(kinds::ANY, |call| call.element(0).map(Some));
const SAME_ARRAY: Returns =
    Returns::stored(kinds::JSON, |call| Ok(Some(Type::Array(call.element(0)?.into()))));
const COMMON_ARRAY: Returns =
    Returns::stored(kinds::JSON, |call| call.element(0).and(call.common(call.types)).map(Some));
const COMMON_MAP: Returns =
    Returns::stored(kinds::JSON, |call| call.map_value(0).and(call.common(call.types)).map(Some));
const SERIES: Returns =
    Returns::stored(kinds::JSON, |call| Ok(Some(Type::Array(call.common(call.types)?.into()))));
const MAP_KEYS: Returns = Returns::stored(kinds::JSON, |call| {
    call.map_value(0).map(|_| Some(Type::Array(Type::Text.into())))
});
const MAP_VALUES: Returns =
    Returns::stored(kinds::JSON, |call| Ok(Some(Type::Array(call.map_value(0)?.into()))));
const MAP_OF_ARRAYS: Returns = Returns::stored(kinds::JSON, |call| {
    Ok(Some(Type::Map(call.element(0).and(call.element(1))?.into())))
});
const MAP_OF_PAIRS: Returns = Returns::stored(kinds::JSON, |call| {
    let values = Vec::from_iter(call.types.iter().skip(1).step_by(2).cloned());
    Ok(Some(Type::Map(call.common(&values)?.into())))
});

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(
        &["array_length", "cardinality"],
        &[JSON],
        Returns::stored(kinds::NUMBER, |call| call.element(0).map(|_| Some(Type::Int))),
        |args| {
            let mut length = 0;
            json::for_each_element(&args[0].take().into_text()?, |_| length += 1)?;
            Ok(Value::Int(length))
        },
    ),
    Builtin::new(
        &["array_contains"],
        &[JSON, ANY],
        Returns::stored(kinds::BOOL, |call| call.element(0).map(|_| Some(Type::Boolean))),
        |args| {
            let mut is_found = false;
            // An array may mix types. An element of another type is unequal, and not an error.
            json::for_each_element(&args[0].take().into_text()?, |element| {
                let order = || Value::from_checked(element)?.compare(&args[1]);
                is_found = is_found || matches!(order(), Ok(Some(Ordering::Equal)));
            })?;
            Ok(Value::Bool(is_found))
        },
    ),
    Builtin::new(&["array_distinct"], &[JSON], SAME_ARRAY, |args| {
        array(distinct(elements(&args[0])?)?)
    }),
    Builtin::new(&["array_concat"], &[JSON, JSON], COMMON_ARRAY, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => array([elements(&args[0])?, elements(&args[1])?].concat()),
    })
    .accepts_nulls(),
    Builtin::new(&["array_union"], &[JSON, JSON], COMMON_ARRAY, |args| {
        array(distinct([elements(&args[0])?, elements(&args[1])?].concat())?)
    }),
    Builtin::new(&["array_intersect"], &[JSON, JSON], COMMON_ARRAY, |args| {
        array(distinct(filter(elements(&args[0])?, Keep::In, &elements(&args[1])?)?)?)
    }),
    Builtin::new(&["array_except"], &[JSON, JSON], COMMON_ARRAY, |args| {
        array(distinct(filter(elements(&args[0])?, Keep::NotIn, &elements(&args[1])?)?)?)
    }),
    Builtin::new(&["array_remove"], &[JSON, ANY], SAME_ARRAY, |args| match args[0] {
        Value::Null => Ok(Value::Null),
        _ => array(filter(elements(&args[0])?, Keep::NotIn, &[&args[1].to_json()])?),
    })
    .accepts_nulls(),
    Builtin::new(&["array_sort"], &[JSON, DIRECTION], SAME_ARRAY, array_sort).last_is_optional(),
    Builtin::new(&["array_min"], &[JSON], ELEMENT, |args| {
        value_or_null(sorted_non_nulls(&args[0])?.first())
    }),
    Builtin::new(&["array_max"], &[JSON], ELEMENT, |args| {
        value_or_null(sorted_non_nulls(&args[0])?.last())
    }),
    Builtin::new(
        &["array_join"],
        &[JSON, TEXT],
        Returns::stored(kinds::TEXT, |call| call.element(0).map(|_| Some(Type::Text))),
        array_join,
    )
    .last_is_optional(),
    Builtin::new(&["slice"], &[JSON, INTEGER, INTEGER], SAME_ARRAY, slice),
    Builtin::new(&["generate_series"], &[INTEGER, INTEGER, STEP], SERIES, generate_series)
        .last_is_optional(),
    Builtin::new(&["map"], &[KEY, ANY], MAP_OF_PAIRS, |args| {
        let (pairs, _) = args.as_chunks();
        let entries = pairs.iter().map(|[key, value]| Ok((key.as_str()?, value.to_json())));
        object(entries.collect::<Result<Vec<_>>>()?)
    })
    .last_pair_repeats()
    .accepts_nulls(),
    Builtin::new(&["as_map"], &[JSON, JSON], MAP_OF_ARRAYS, |args| {
        let keys = elements(&args[0])?.into_iter().map(json::text);
        let values = elements(&args[1])?.into_iter().chain(std::iter::repeat("null"));
        object(keys.collect::<Result<Vec<_>>>()?.into_iter().zip(values))
    }),
    Builtin::new(&["map_keys"], &[JSON], MAP_KEYS, |args| {
        text_array(members(json_of(&args[0])?)?.0.iter().map(|(key, _)| key))
    }),
    Builtin::new(&["map_values"], &[JSON], MAP_VALUES, |args| {
        array(members(json_of(&args[0])?)?.values())
    }),
    Builtin::new(&["map_union"], &[JSON, JSON], COMMON_MAP, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => object([members(json_of(&args[0])?)?.0, members(json_of(&args[1])?)?.0].concat()),
    })
    .accepts_nulls(),
    Builtin::new(
        &["split_to_map"],
        &[TEXT, TEXT, TEXT],
        Returns::stored(kinds::JSON, |_| Ok(Some(Type::Map(Type::Text.into())))),
        |args| {
            let entries = args[0].as_str()?.split(args[1].as_str()?);
            let key_separator = args[2].as_str()?;
            let pairs = entries.filter_map(|entry| entry.split_once(key_separator));
            object(pairs.map(|(key, value)| (key, Value::Text(value.into()).to_json())))
        },
    ),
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
    let texts = elements.into_iter().map(json::text).collect::<Result<Vec<_>>>()?;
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
fn is_descending(direction: &str) -> Result<bool> {
    let direction = direction.to_ascii_uppercase();
    ensure!(matches!(&*direction, "ASC" | "DESC"), "`array_sort` takes 'ASC' or 'DESC'");
    Ok(direction == "DESC")
}

fn series_step(number: &Value) -> Result<i64> {
    let step = number.to_i64()?;
    ensure!(step != 0, "`generate_series` cannot step by 0");
    Ok(step)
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
    json::elements(json_of(array)?)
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
