//! Functions of text that holds JSON. Text that is not JSON gives null, and is not an error.

use anyhow::{Context, Result};

use super::builtin::Builtin;
use super::collections::text_array;
use super::parameters::{ANY, Parameter, TEXT};
use super::returns::{self, Returns};
use super::text::checked_text;
use crate::diagnostic::excerpt;
use crate::expr::Value;
use crate::expr::kinds;
use crate::json;
use crate::types::Type;

const PATH: Parameter = TEXT.checked_by(|path| follow_path(None, path.as_str()?).map(drop));

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["extractjsonfield"], &[TEXT, PATH], returns::TEXT, |args| {
        let document = json::check(args[0].as_str()?).ok();
        match follow_path(document, args[1].as_str()?)? {
            None | Some("null") => Ok(Value::Null),
            Some(found) => checked_text(json::text(found)?.into()),
        }
    }),
    Builtin::new(&["is_json_string"], &[TEXT], returns::BOOLEAN, |args| {
        Ok(Value::Bool(args[0].as_str().and_then(json::check).is_ok()))
    })
    .accepts_nulls(),
    Builtin::new(
        &["to_json_string"],
        &[ANY],
        Returns::stored(kinds::TEXT, |_| Ok(Some(Type::Text))),
        |args| checked_text(args[0].to_json()),
    )
    .accepts_nulls(),
    Builtin::new(&["json_array_length"], &[TEXT], returns::INT, |args| {
        let elements = json::check(args[0].as_str()?).and_then(json::elements);
        Ok(elements.map_or(Value::Null, |elements| Value::Int(elements.len() as i64)))
    }),
    Builtin::new(&["json_keys"], &[TEXT], returns::TEXTS, |args| {
        let members = json::check(args[0].as_str()?).and_then(json::members);
        members.map_or(Ok(Value::Null), |members| text_array(members.0.iter().map(|(key, _)| key)))
    }),
];

/// Returns the JSON at a path such as `$.log.tags[0]`. The whole path is checked, even with no `document`.
fn follow_path<'a>(document: Option<&'a str>, path: &str) -> Result<Option<&'a str>> {
    let invalid = || format!("{} is not a path; write one like '$.a.b[0]'", excerpt(path));
    let segments = path
        .strip_prefix('$')
        .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        .with_context(invalid)?;
    let mut found = document;
    for segment in segments.split(['.', '[']).skip(1) {
        found = match segment.strip_suffix(']') {
            Some(index) => {
                let index: usize = index.parse().ok().with_context(invalid)?;
                found.and_then(|array| json::elements(array).ok()?.get(index).copied())
            }
            None => found.and_then(|object| json::members(object).ok()?.get(segment)),
        };
    }
    Ok(found)
}
