//! The single values of a manifest, such as names, durations and sizes. Each value is checked as it is
//! deserialized, so that an error points at it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::fields::parse_time;
use weir_model::record::time::{Millis, millis};
use weir_model::topic::check_users_topic_name;

/// The name of an application, source, step, sink, store or output. A name has no dot, because dots
/// separate the names that make up an internal topic's name.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            (1..=64).contains(&name.len()) && name.chars().all(allowed),
            "{name:?} cannot be a name: use 1 to 64 ASCII letters, digits, `-` or `_`"
        );
        Ok(Self(name))
    }
}

/// The name of one of the user's topics, and never of an internal topic.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub struct Topic(pub String);

impl TryFrom<String> for Topic {
    type Error = Error;

    fn try_from(topic: String) -> Result<Self> {
        check_users_topic_name(&topic)?;
        Ok(Self(topic))
    }
}

/// A duration, such as `"90m"`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl Period {
    /// The duration, capped at about 36 million years so that a few periods add up without overflow.
    pub fn millis(self) -> Millis {
        millis(self.0).min(Millis::MAX / 8)
    }
}

/// The milliseconds of an optional setting.
pub(crate) fn optional_millis(period: &Option<Spanned<Period>>) -> Option<Millis> {
    period.as_ref().map(|period| period.get_ref().millis())
}

/// The milliseconds of a setting that must not be zero. `what` names the setting in the diagnostic.
pub(crate) fn positive_millis(period: &Spanned<Period>, what: &str) -> Result<Millis, Diagnostic> {
    let millis = period.get_ref().millis();
    if millis <= 0 {
        return Err(Diagnostic::at(period, format!("{what} must be at least 1ms")));
    }
    Ok(millis)
}

impl TryFrom<toml::Value> for Period {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        let text = value.as_str().unwrap_or_default();
        let period = humantime::parse_duration(text);
        period.map(Self).context(format!(
            "{value} is not a duration; write one like \"1ms\", \"90m\" or \"30d\""
        ))
    }
}

/// A number of bytes, such as `"64MiB"`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub usize);

impl TryFrom<toml::Value> for Size {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        let text = value.as_str().unwrap_or_default();
        let size = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.0.try_into().ok());
        size.map(Self)
            .context(format!("{value} is not a size; write one like \"512KiB\" or \"64MiB\""))
    }
}

/// A point in time, written as epoch milliseconds, a TOML date-time, or a date-time in a string.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub struct Timestamp(pub Millis);

impl TryFrom<toml::Value> for Timestamp {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        match value {
            toml::Value::Integer(millis) if millis >= 0 => Ok(millis),
            toml::Value::String(text) => parse_time(&text),
            toml::Value::Datetime(time) => parse_time(&time.to_string()),
            other => parse_time(&other.to_string()),
        }
        .map(Self)
    }
}

/// A list of strings. A single string may be written without the brackets.
#[derive(Debug)]
pub struct StringList(pub Spanned<Vec<Spanned<String>>>);

impl StringList {
    pub fn iter(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.0.get_ref().iter()
    }
}

impl<'de> Deserialize<'de> for StringList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = Spanned::<OneOrMany>::deserialize(deserializer)?;
        let span = read.span();
        let strings = match read.into_inner() {
            OneOrMany::One(only) => vec![Spanned::new(span.clone(), only)],
            OneOrMany::Many(strings) => strings,
        };
        Ok(Self(Spanned::new(span, strings)))
    }
}

enum OneOrMany {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrList;

        impl<'de> Visitor<'de> for StringOrList {
            type Value = OneOrMany;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string, or a list of them")
            }

            fn visit_str<E>(self, text: &str) -> Result<OneOrMany, E> {
                Ok(OneOrMany::One(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<OneOrMany, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(OneOrMany::Many)
            }
        }

        deserializer.deserialize_any(StringOrList)
    }
}

/// A step's `explode`: the arrays whose elements become rows.
#[derive(Debug)]
pub enum ExplodeClause {
    /// Expressions that give arrays, by the name of the column that their elements go in.
    Named(IndexMap<String, Spanned<String>>),
    /// Array columns of the step's result. In each new row, an element takes the place of its array.
    Columns(Vec<String>),
}

impl ExplodeClause {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Named(arrays) => arrays.is_empty(),
            Self::Columns(names) => names.is_empty(),
        }
    }
}

impl<'de> Deserialize<'de> for ExplodeClause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TableOrNames;

        impl<'de> Visitor<'de> for TableOrNames {
            type Value = ExplodeClause;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a table such as { item = \"items\" }, or names of columns")
            }

            fn visit_str<E>(self, name: &str) -> Result<ExplodeClause, E> {
                Ok(ExplodeClause::Columns(vec![name.to_owned()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<ExplodeClause, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names))
                    .map(ExplodeClause::Columns)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<ExplodeClause, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(ExplodeClause::Named)
            }
        }

        deserializer.deserialize_any(TableOrNames)
    }
}

/// A step's `stores`: a list of names, or a table of names with their options.
#[derive(Debug, Default)]
pub struct StoresClause(pub IndexMap<Name, StoreOptions>);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ttl = \"1d\" }")]
pub struct StoreOptions {
    pub ttl: Option<Period>,
    /// The topic that gives the store its first contents.
    pub seed: Option<Spanned<Topic>>,
}

impl<'de> Deserialize<'de> for StoresClause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListOrTable;

        impl<'de> Visitor<'de> for ListOrTable {
            type Value = StoresClause;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of names, or a table such as { recent = { ttl = \"1d\" } }")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<StoresClause, A::Error> {
                let names = Vec::<Name>::deserialize(de::value::SeqAccessDeserializer::new(names))?;
                Ok(StoresClause(
                    names.into_iter().map(|name| (name, StoreOptions::default())).collect(),
                ))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<StoresClause, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(StoresClause)
            }
        }

        deserializer.deserialize_any(ListOrTable)
    }
}
