//! Functions of arrays and maps. They hand elements on as they are spelled.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::Builtin;
use super::text::{built, check_length};
use crate::expr::kinds::{ANY, BOOL, JSON, NUMBER, TEXT};
use crate::expr::{Value, json};
use crate::json::{elements, members, write_array, write_object};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["array_length", "cardinality"], &[JSON], NUMBER, |args| {
        let mut length = 0;
        json::for_each_element(&args[0].take().into_text()?, |_| length += 1)?;
        Ok(Value::Int(length))
    }),
    Builtin::new(&["array_contains"], &[JSON, ANY], BOOL, |args| {
        let mut is_there = false;
        // An array may mix types, and an element of another type is merely not equal.
        json::for_each_element(&args[0].take().into_text()?, |element| {
            let order = || Value::from_checked(element)?.compare(&args[1]);
            is_there = is_there || matches!(order(), Ok(Some(std::cmp::Ordering::Equal)));
        })?;
        Ok(Value::Bool(is_there))
    }),
    Builtin::new(&["array_distinct"], &[JSON], JSON, |args| array(distinct(items(&args[0])?)?)),
    Builtin::new(&["array_concat"], &[JSON, JSON], JSON, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => array([items(&args[0])?, items(&args[1])?].concat()),
    })
    .sees_nulls(),
    Builtin::new(&["array_union"], &[JSON, JSON], JSON, |args| {
        array(distinct([items(&args[0])?, items(&args[1])?].concat())?)
    }),
    Builtin::new(&["array_intersect"], &[JSON, JSON], JSON, |args| {
        array(distinct(among(items(&args[0])?, &items(&args[1])?, true)?)?)
    }),
    Builtin::new(&["array_except"], &[JSON, JSON], JSON, |args| {
        array(distinct(among(items(&args[0])?, &items(&args[1])?, false)?)?)
    }),
    Builtin::new(&["array_remove"], &[JSON, ANY], JSON, |args| match args[0] {
        Value::Null => Ok(Value::Null),
        _ => array(among(items(&args[0])?, &[&args[1].to_json()], false)?),
    })
    .sees_nulls(),
    Builtin::new(&["array_sort"], &[JSON, TEXT], JSON, |args| {
        let is_descending = is_descending(args.get(1).map_or(Ok("ASC"), Value::as_str)?)?;
        let (mut all, count) = (sorted(&args[0])?, items(&args[0])?.len());
        if is_descending {
            all.reverse();
        }
        all.resize(count, "null");
        array(all)
    })
    .last_is_optional(),
    Builtin::new(&["array_min"], &[JSON], ANY, |args| owned(sorted(&args[0])?.first())),
    Builtin::new(&["array_max"], &[JSON], ANY, |args| owned(sorted(&args[0])?.last())),
    Builtin::new(&["array_join"], &[JSON, TEXT], TEXT, |args| {
        let (all, separator) = (items(&args[0])?, args.get(1).map_or(Ok(","), Value::as_str)?);
        check_length(all.len().saturating_mul(separator.len()))?;
        built(all.into_iter().map(crate::json::text).collect::<Result<Vec<_>>>()?.join(separator))
    })
    .last_is_optional(),
    Builtin::new(&["slice"], &[JSON, NUMBER, NUMBER], JSON, |args| {
        let (all, from, to) = (items(&args[0])?, args[1].to_i64()?, args[2].to_i64()?);
        let part =
            || all.get(usize::try_from(from).ok()?.checked_sub(1)?..usize::try_from(to).ok()?);
        part().map_or(Ok(Value::Null), array)
    }),
    Builtin::new(&["generate_series"], &[NUMBER, NUMBER, NUMBER], JSON, |args| {
        let (from, to) = (args[0].to_i64()?, args[1].to_i64()?);
        let step = args.get(2).map_or(Ok(if to < from { -1 } else { 1 }), step)?;
        let all = std::iter::successors(Some(from), |number| number.checked_add(step));
        let all = all.take_while(|&number| if step > 0 { number <= to } else { number >= to });
        array(all.map(|number| number.to_string()))
    })
    .last_is_optional(),
    Builtin::new(&["map"], &[ANY, ANY], JSON, |args| {
        check_pairs(args.len())?;
        let pairs =
            args.as_chunks().0.iter().map(|[key, value]| Ok((key.as_str()?, value.to_json())));
        object(pairs.collect::<Result<Vec<_>>>()?)
    })
    .last_repeats()
    .sees_nulls(),
    Builtin::new(&["as_map"], &[JSON, JSON], JSON, |args| {
        let keys = items(&args[0])?.into_iter().map(crate::json::text);
        let values = items(&args[1])?.into_iter().chain(std::iter::repeat("null"));
        object(keys.collect::<Result<Vec<_>>>()?.into_iter().zip(values))
    }),
    Builtin::new(&["map_keys"], &[JSON], JSON, |args| {
        texts(members(spelling(&args[0]))?.0.iter().map(|it| &it.0))
    }),
    Builtin::new(&["map_values"], &[JSON], JSON, |args| {
        array(members(spelling(&args[0]))?.values())
    }),
    Builtin::new(&["map_union"], &[JSON, JSON], JSON, |args| match args {
        [Value::Null, only] | [only, Value::Null] => Ok(only.take()),
        _ => object([members(spelling(&args[0]))?.0, members(spelling(&args[1]))?.0].concat()),
    })
    .sees_nulls(),
    Builtin::new(&["split_to_map"], &[TEXT, TEXT, TEXT], JSON, |args| {
        let (entries, between) = (args[0].as_str()?.split(args[1].as_str()?), args[2].as_str()?);
        let pairs = entries.filter_map(|entry| entry.split_once(between));
        object(pairs.map(|(key, value)| (key, Value::Text(value.into()).to_json())))
    }),
];

pub(super) fn is_descending(direction: &str) -> Result<bool> {
    let direction = direction.to_ascii_uppercase();
    ensure!(matches!(&*direction, "ASC" | "DESC"), "`array_sort` takes 'ASC' or 'DESC'");
    Ok(direction == "DESC")
}

pub(super) fn step(number: &Value) -> Result<i64> {
    let step = number.to_i64()?;
    ensure!(step != 0, "`generate_series` cannot step by 0");
    Ok(step)
}

pub(super) fn check_pairs(arguments: usize) -> Result<()> {
    ensure!(arguments.is_multiple_of(2), "`map` takes pairs, as in MAP('a' := 1)");
    Ok(())
}

fn spelling<'a>(value: &'a Value) -> &'a str {
    if let Value::Json(text) = value { text } else { "null" }
}

fn items<'a>(array: &'a Value) -> Result<Vec<&'a str>> {
    elements(spelling(array))
}

fn owned(item: Option<&&str>) -> Result<Value<'static>> {
    Value::from_checked(item.unwrap_or(&"null")).map(Value::into_owned)
}

/// Equal values have equal keys, however they are spelled.
fn key(item: &str) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    Value::from_checked(item)?.write_sort_key(&mut key);
    Ok(key)
}

fn distinct(items: Vec<&str>) -> Result<Vec<&str>> {
    let mut first = IndexMap::new();
    for item in items {
        first.entry(key(item)?).or_insert(item);
    }
    Ok(first.into_values().collect())
}

/// Those that are, or that are not, among `others`.
fn among<'a>(items: Vec<&'a str>, others: &[&str], is_kept: bool) -> Result<Vec<&'a str>> {
    let others = others.iter().map(|other| key(other)).collect::<Result<HashSet<_>>>()?;
    let kept =
        items.into_iter().map(|item| Ok((others.contains(&key(item)?) == is_kept).then_some(item)));
    kept.filter_map(Result::transpose).collect()
}

/// Without the nulls.
fn sorted<'a>(array: &'a Value) -> Result<Vec<&'a str>> {
    let items = items(array)?.into_iter().enumerate().filter(|(_, item)| *item != "null");
    let keyed = items.map(|(place, item)| Ok(((key(item)?, place), item)));
    Ok(keyed.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
}

fn append(item: impl AsRef<str>, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(item.as_ref().as_bytes());
    check_length(out.len() + 1)
}

/// Of items that are JSON.
fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value<'static>> {
    let mut out = Vec::new();
    write_array(items, &mut out, append).map(|()| Value::Json(json::into_string(out).into()))
}

pub fn texts(items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value<'static>> {
    array(items.into_iter().map(|item| Value::Text(item.as_ref().into()).to_json()))
}

/// Of two members with one name, the later wins.
fn object<K: AsRef<str> + Eq + std::hash::Hash>(
    members: impl IntoIterator<Item = (K, impl AsRef<str>)>,
) -> Result<Value<'static>> {
    let (members, mut out) = (IndexMap::<K, _>::from_iter(members), Vec::new());
    write_object(members, &mut out, append).map(|()| Value::Json(json::into_string(out).into()))
}
