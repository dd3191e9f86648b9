//! Takes a record's key and timestamp from fields of its value. Unlike in an expression, a missing field is an
//! error. Whatever its message needs is worked out after the failure, so that good records pay nothing for it.

use anyhow::{Error, Result, anyhow};

use super::path::FieldPath;
use super::reader::{FieldReader, FieldTree, ROOT};
use super::time::{TimeUnit, event_time};
use crate::diagnostic::{excerpt, nearest};
use crate::identifier::FieldName;
use crate::json;
use crate::record::{Record, check_size};
use crate::value::{Encoded, key};

/// How many of an object's fields a message lists.
const MAX_LISTED: usize = 30;

/// Applies a source's `key` and `time` settings: the fields that hold each record's key and timestamp.
#[derive(Clone, Debug)]
pub struct Extractor {
    fields: FieldTree,
    key: Option<Field>,
    time: Option<Field>,
    time_unit: Option<TimeUnit>,
}

#[derive(Clone, Debug)]
struct Field {
    /// "key" or "time".
    role: &'static str,
    path: FieldPath,
    /// The index in the tree of each name in the path.
    steps: Vec<usize>,
}

impl Extractor {
    /// Where no field is given, a record keeps its own key or timestamp.
    pub fn new(key: Option<FieldPath>, time: Option<FieldPath>) -> Self {
        let mut fields = FieldTree::default();
        let mut add = |role, path: FieldPath| {
            let steps = path.names().scan(ROOT, |parent, name| {
                *parent = fields.child(*parent, name);
                Some(*parent)
            });
            Field { role, steps: steps.collect(), path }
        };
        let (key, time) = (key.map(|path| add("key", path)), time.map(|path| add("time", path)));
        Self { fields, key, time, time_unit: None }
    }

    pub fn with_time_unit(self, time_unit: Option<TimeUnit>) -> Self {
        Self { time_unit, ..self }
    }

    /// The names of the fields that it reads, directly in the value.
    pub fn columns_read(&self) -> Vec<String> {
        self.fields.columns()
    }

    /// The record with its key and timestamp replaced. A tombstone passes unchanged.
    pub fn apply<'a>(
        &'a self,
        mut record: Record<'a>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Record<'a>> {
        if record.value.is_none() {
            return Ok(record);
        }
        let counters = &mut Vec::new();
        let mut reader = FieldReader::new(&self.fields, record.value, counters);
        let mut find = |field: &Field| field.find(&mut reader, record.value.unwrap_or_default());
        let key = self.key.as_ref().map(&mut find).transpose()?;
        if let Some(field) = &self.time {
            record.timestamp = event_time(find(field)?.to_json(buffer)?, self.time_unit)
                .map_err(|error| anyhow!("the time field `{}`: {error}", field.path))?;
        }
        if let Some(key) = key {
            record.key = key::of_one(key.value()?, buffer)?;
            check_size("the record with its new key", record.size())?;
        }
        Ok(record)
    }
}

impl Field {
    #[inline]
    fn find<'a>(&self, reader: &mut FieldReader<'a, '_>, whole: &[u8]) -> Result<Encoded<'a>> {
        let mut parent = ROOT;
        let mut found = Encoded::NULL;
        for (depth, &step) in self.steps.iter().enumerate() {
            found = match reader.get(step) {
                Ok(Some(value)) => value,
                // As in SQL, every field of null is null.
                Ok(None) if parent != ROOT && found.is_null() => break,
                Ok(None) => {
                    return Err(self.missing(depth, reader.get(parent)?.unwrap_or(Encoded::NULL)));
                }
                Err(error) => {
                    return Err(self.unreadable(
                        error,
                        Some(found).filter(|_| parent != ROOT),
                        whole,
                    ));
                }
            };
            parent = step;
        }
        Ok(found)
    }

    /// Rewords an error with the settings that could be wrong. `parent` is the part of the value that was
    /// searched, unless that was the `whole`.
    #[cold]
    fn unreadable(&self, error: Error, parent: Option<Encoded>, whole: &[u8]) -> Error {
        let buffer = &mut Vec::new();
        let searched = parent.map_or_else(|| Encoded::unchecked(whole), Ok);
        let Ok(text) = searched.and_then(|searched| searched.to_json(buffer)) else {
            return match str::from_utf8(whole) {
                Ok(_) => error,
                Err(_) => anyhow!("the value is not JSON: {error} and leave out `key` and `time`"),
            };
        };
        match json::check_syntax(text) {
            _ if json::check_depth(text).is_err() => error,
            Ok(()) => anyhow!(
                "{} is not a JSON object, so there is no field `{}`; correct `key` and `time`, or leave them \
                 out to keep the record's own",
                excerpt(text),
                self.path
            ),
            Err(error) => anyhow!(
                "the value {}; if the topic holds plain text, set `format = \"text\"` and leave out `key` and `time`",
                json::not_json(text, &error)
            ),
        }
    }

    /// The error for an object that lacks the name at this depth of the path.
    #[cold]
    fn missing(&self, depth: usize, object: Encoded) -> Error {
        let Self { role, path, .. } = self;
        let names = object.member_names();
        let names = || names.iter().map(String::as_str);
        let spell = |name| excerpt(&FieldName(name).to_string());

        let dotted = path.to_string();
        let missing = path.names().nth(depth).unwrap_or_default();
        let help = match names().find(|name| *name == dotted).or_else(|| nearest(missing, names()))
        {
            Some(near) => format!("did you mean {}?", spell(near)),
            None if object.is_null() => "the value is null".into(),
            None if names().next().is_none() => "the object is empty".into(),
            None => {
                let listed: Vec<_> = names().take(MAX_LISTED).map(spell).collect();
                let more = if names().count() > MAX_LISTED { ", …" } else { "" };
                format!("the fields there are {}{more}", listed.join(", "))
            }
        };
        anyhow!("the {role} field `{path}` is not in the value; {help}")
    }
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
        let extractor = Extractor::new(field(key), field(time));
        let record = extractor.apply(record, &mut buffer)?;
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
