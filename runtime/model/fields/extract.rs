//! Takes a record's key and timestamp from fields of its JSON value.
//!
//! One walk over the object finds both fields and checks the syntax. Only those two fields are
//! decoded, and the key borrows from the value where it can. Whatever an error message needs is worked out
//! after the failure, so that good records pay nothing for it.

use std::borrow::Cow;
use std::io::Write as _;

use anyhow::{Error, Result, anyhow};

use super::path::FieldPath;
use super::time::{TimeUnit, event_time};
use crate::diagnostic::{excerpt, nearest};
use crate::identifier::FieldName;
use crate::json;
use crate::record::{Record, check_size};

/// How many of an object's fields a message lists.
const MAX_LISTED: usize = 30;

/// Applies a source's `key` and `time` settings: the fields that hold each record's key and timestamp.
#[derive(Clone, Debug)]
pub struct Extractor {
    key: Option<FieldPath>,
    time: Option<FieldPath>,
    time_unit: Option<TimeUnit>,
}

impl Extractor {
    /// Where no field is given, a record keeps its own key or timestamp.
    pub fn new(key: Option<FieldPath>, time: Option<FieldPath>) -> Self {
        Self { key, time, time_unit: None }
    }

    pub fn with_time_unit(self, time_unit: Option<TimeUnit>) -> Self {
        Self { time_unit, ..self }
    }

    /// The record with its key and timestamp replaced. A tombstone passes unchanged.
    pub fn apply<'a>(&self, record: Record<'a>, key_buffer: &'a mut Vec<u8>) -> Result<Record<'a>> {
        let (Some(value), Some(some_field)) =
            (record.value, self.key.as_ref().or(self.time.as_ref()))
        else {
            return Ok(record);
        };
        let object = str::from_utf8(value).map_err(|error| {
            anyhow!(
                "the value is not JSON: byte {} is not UTF-8; if the topic is binary, set \
                 `format = \"bytes\"` and leave out `key` and `time`",
                error.valid_up_to() + 1
            )
        })?;
        json::check_depth(object)?;

        let mut key = None;
        let mut time = None;
        json::for_each_member(object, |name, member| {
            if self.key.as_ref().is_some_and(|field| field.first == name) {
                key = Some(member);
            }
            if self.time.as_ref().is_some_and(|field| field.first == name) {
                time = Some(member);
            }
        })
        .map_err(|error| not_an_object(object, some_field, &error))?;

        let mut record = record;
        if let Some(field) = &self.key {
            record.key = key_text(descend("key", field, object, key)?, key_buffer)?;
            check_size("the record with its new key", record.size())?;
        }
        if let Some(field) = &self.time {
            record.timestamp = event_time(descend("time", field, object, time)?, self.time_unit)
                .map_err(|error| anyhow!("the time field `{field}`: {error}"))?;
        }
        Ok(record)
    }
}

/// Follows a field's path from `member`, which is what `object` holds under the first name.
/// `role` is "key" or "time", for the error message.
fn descend<'a>(
    role: &str,
    field: &FieldPath,
    object: &str,
    member: Option<&'a str>,
) -> Result<&'a str> {
    let mut value = member.ok_or_else(|| missing_field(role, field, &field.first, object))?;
    for name in &field.rest {
        // As in SQL, every field of null is null.
        if value == "null" {
            break;
        }
        let mut found = None;
        json::for_each_member(value, |candidate, member| {
            if candidate == *name {
                found = Some(member);
            }
        })
        .map_err(|error| not_an_object(value, field, &error))?;
        value = found.ok_or_else(|| missing_field(role, field, name, value))?;
    }
    Ok(value)
}

/// The key that a valid JSON value stands for: a string's contents, a number's digits, or compact JSON.
pub fn key_text<'a>(value: &'a str, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
    buffer.clear();
    match value.as_bytes() {
        b"null" => return Ok(None),
        [b'{' | b'[', ..] => json::compact(value, buffer),
        [b'"', ..] => match json::text(value)? {
            Cow::Borrowed(text) => return Ok(Some(text.as_bytes())),
            Cow::Owned(text) => buffer.extend_from_slice(text.as_bytes()),
        },
        spelling => match parse_integral_float(value) {
            Some(integer) => write!(buffer, "{integer}")?,
            None => return Ok(Some(spelling)),
        },
    }
    Ok(Some(buffer))
}

/// Reads an integer that is spelled as a float, such as `7.0` or `7e0`. Exporters write ids that way, and such an
/// id must match `7` in a join.
pub fn parse_integral_float(number: &str) -> Option<i64> {
    // A double tells apart all decimals of up to 15 digits. The length allows for a point and an exponent too.
    const EXACT_BELOW: f64 = 1e15;
    const MAX_LENGTH: usize = 19;
    if number.contains(['e', 'E']) && number.len() <= MAX_LENGTH {
        let float = number.parse::<f64>().ok()?;
        return (float.fract() == 0.0 && float.abs() < EXACT_BELOW).then_some(float as i64);
    }
    let (integer, fraction) = number.split_once('.')?;
    integer.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

#[cold]
fn not_an_object(value: &str, field: &FieldPath, error: &serde_json::Error) -> Error {
    let shown = excerpt(value);
    let syntax_error = json::check_syntax(value).err();
    if syntax_error.is_none() && error.is_data() {
        return anyhow!(
            "{shown} is not a JSON object, so there is no field `{field}`; correct `key` and \
             `time`, or leave them out to keep the record's own"
        );
    }
    let error = syntax_error.as_ref().unwrap_or(error);
    anyhow!(
        "the value {shown} is not JSON: {} at line {}, column {} of it; if the topic holds plain \
         text, set `format = \"text\"` and leave out `key` and `time`",
        json::describe_error(error),
        error.line(),
        error.column()
    )
}

#[cold]
fn missing_field(role: &str, field: &FieldPath, missing: &str, object: &str) -> Error {
    let mut names = Vec::new();
    let walked = json::for_each_member(object, |name, _| names.push(name));
    debug_assert!(walked.is_ok(), "the object has been walked once already");
    let names = || names.iter().map(Cow::as_ref);
    let spell = |name| excerpt(&FieldName(name).to_string());

    let dotted = field.to_string();
    let help = match names().find(|name| *name == dotted).or_else(|| nearest(missing, names())) {
        Some(near) => format!("did you mean {}?", spell(near)),
        None if names().next().is_none() => "the object is empty".into(),
        None => {
            let listed: Vec<_> = names().take(MAX_LISTED).map(spell).collect();
            let more = if names().count() > MAX_LISTED { ", …" } else { "" };
            format!("the fields there are {}{more}", listed.join(", "))
        }
    };
    anyhow!("the {role} field `{field}` is not in the value; {help}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::assert_refused;

    /// The key and timestamp of a record that came with the key `old` and the timestamp 1.
    fn extract(key: &str, time: &str, value: &str) -> Result<(Option<String>, i64)> {
        let field = |text: &str| FieldPath::parse(text).ok();
        let value = Some(value.as_bytes());
        let record = Record { key: Some(b"old"), value, timestamp: 1, ..Record::default() };
        let mut buffer = b"stale".to_vec();
        let record = Extractor::new(field(key), field(time)).apply(record, &mut buffer)?;
        assert_eq!(record.value, value);
        Ok((record.key.map(|key| String::from_utf8_lossy(key).into()), record.timestamp))
    }

    #[test]
    fn a_key_is_the_text_of_the_value() {
        for (value, key) in [
            ("7", Some("7")),
            ("7.0", Some("7")),
            ("1.2e1", Some("12")),
            ("7.50", Some("7.50")),
            ("123456789012345678901234567890", Some("123456789012345678901234567890")),
            (r#""a""#, Some("a")),
            (r#""""#, Some("")),
            (r#""\u00e9\n""#, Some("é\n")),
            ("true", Some("true")),
            ("[1, \"a b\"]", Some("[1,\"a b\"]")),
            ("null", None),
        ] {
            let object = format!(r#" {{"x":{{"k":0}}, "\u006b" : {value} }} "#);
            assert_eq!(extract("k", "", &object).unwrap(), (key.map(Into::into), 1));
        }
    }

    #[test]
    fn paths_descend_and_may_share_their_start() {
        let value = r#"{"a":{"id":"x","at":"1970-01-01T00:00:02Z"},"n":null,"t":5}"#;
        assert_eq!(extract("a.id", "a.at", value).unwrap(), (Some("x".into()), 2000));
        assert_eq!(extract("t", "t", value).unwrap(), (Some("5".into()), 5));
        assert_eq!(extract("n.id", "", value).unwrap(), (None, 1));
        assert_eq!(extract("", "t", value).unwrap(), (Some("old".into()), 5));
    }

    #[test]
    fn tombstones_and_unread_values_pass() {
        assert_eq!(extract("", "", "not JSON").unwrap(), (Some("old".into()), 1));
        let tombstone = Record { key: Some(b"k"), timestamp: 3, ..Record::default() };
        let extractor = Extractor::new(Some(FieldPath::named("a")), Some(FieldPath::named("b")));
        assert_eq!(extractor.apply(tombstone, &mut Vec::new()).unwrap(), tombstone);
    }

    #[test]
    fn failures_name_the_field_and_give_help() {
        let value = r#"{"UserID":1,"a.b":2,"at":null}"#;
        assert_refused(extract("userid", "", value), &["key field `userid`", "mean `UserID`?"]);
        assert_refused(extract("a.b", "", value), &["mean `\"a.b\"`?"]);
        assert_refused(extract("", "zone", value), &["time field", "`UserID`, `\"a.b\"`, `at`"]);
        assert_refused(extract("", "at", value), &["time field `at`", "null"]);
        assert_refused(extract("UserID.x", "", value), &["`1` is not a JSON object"]);
        assert_refused(extract("k", "", "[1]"), &["not a JSON object"]);
        assert_refused(extract("k", "", "12 monkeys"), &["column 4", "format = \"text\""]);
        assert_refused(extract("k", "", r#"{"k":1} x"#), &["column 9"]);
        assert_refused(extract("k", "", r#"{"k":"\ud800"}"#), &["surrogate"]);
        assert_refused(extract("k", "", &"[".repeat(1 << 20)), &["limit of 128"]);
    }
}
