//! Functions of text that holds JSON or a URL. Text that holds neither gives null.

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::Builtin;
use super::collections::texts;
use super::text::built;
use crate::diagnostic::excerpt;
use crate::expr::Value;
use crate::expr::kinds::{ANY, BOOL, JSON, NUMBER, TEXT};
use crate::json;

/// As a form's fields have them.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["extractjsonfield"], &[TEXT, TEXT], TEXT, |args| {
        let found = follow(json::check(args[0].as_str()?).ok(), args[1].as_str()?)?;
        found.filter(|&it| it != "null").map_or(Ok(Value::Null), |it| built(json::text(it)?.into()))
    }),
    Builtin::new(&["is_json_string"], &[TEXT], BOOL, |args| {
        Ok(Value::Bool(args[0].as_str().and_then(json::check).is_ok()))
    })
    .sees_nulls(),
    Builtin::new(&["to_json_string"], &[ANY], TEXT, |args| built(args[0].to_json())).sees_nulls(),
    Builtin::new(&["json_array_length"], &[TEXT], NUMBER, |args| {
        let items = json::check(args[0].as_str()?).and_then(json::elements);
        Ok(items.map_or(Value::Null, |items| Value::Int(items.len() as i64)))
    }),
    Builtin::new(&["json_keys"], &[TEXT], JSON, |args| {
        let members = json::check(args[0].as_str()?).and_then(json::members);
        members.map_or(Ok(Value::Null), |members| texts(members.0.iter().map(|it| &it.0)))
    }),
    Builtin::new(&["url_extract_protocol"], &[TEXT], TEXT, |args| {
        part(args, |url| Some(url.scheme().into()))
    }),
    Builtin::new(&["url_extract_host"], &[TEXT], TEXT, |args| {
        part(args, |url| url.host_str().map(Into::into))
    }),
    Builtin::new(&["url_extract_path"], &[TEXT], TEXT, |args| {
        part(args, |url| Some(decoded(url.path())))
    }),
    Builtin::new(&["url_extract_query"], &[TEXT], TEXT, |args| {
        part(args, |url| url.query().map(decoded))
    }),
    Builtin::new(&["url_extract_fragment"], &[TEXT], TEXT, |args| {
        part(args, |url| url.fragment().map(decoded))
    }),
    Builtin::new(&["url_extract_parameter"], &[TEXT, TEXT], TEXT, |args| {
        let wanted = args[1].as_str()?;
        part(args, |url| Some(url.query_pairs().find(|(name, _)| name == wanted)?.1.into()))
    }),
    Builtin::new(&["url_extract_port"], &[TEXT], NUMBER, |args| {
        let port = Url::parse(args[0].as_str()?).ok().and_then(|url| url.port());
        Ok(port.map_or(Value::Null, |port| Value::Int(port.into())))
    }),
    Builtin::new(&["url_encode_param"], &[TEXT], TEXT, |args| {
        built(utf8_percent_encode(args[0].as_str()?, ESCAPED).to_string().replace(' ', "+"))
    }),
    Builtin::new(&["url_decode_param"], &[TEXT], TEXT, |args| {
        built(decoded(&args[0].as_str()?.replace('+', " ")))
    }),
];

/// Follows a path such as `$.log.tags[0]`.
pub fn follow<'a>(mut found: Option<&'a str>, path: &str) -> Result<Option<&'a str>> {
    let wrong = || format!("{} is not a path; write one like '$.a.b[0]'", excerpt(path));
    let steps = path
        .strip_prefix('$')
        .filter(|it| it.is_empty() || it.starts_with(['.', '[']))
        .with_context(wrong)?;
    for step in steps.split(['.', '[']).skip(1) {
        found = match step.strip_suffix(']') {
            Some(index) => {
                let index: usize = index.parse().ok().with_context(wrong)?;
                found.and_then(|array| json::elements(array).ok()?.get(index).copied())
            }
            None => found.and_then(|object| json::members(object).ok()?.get(step)),
        };
    }
    Ok(found)
}

fn part(args: &[Value], read: impl FnOnce(&Url) -> Option<String>) -> Result<Value<'static>> {
    Url::parse(args[0].as_str()?).ok().and_then(|url| read(&url)).map_or(Ok(Value::Null), built)
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
