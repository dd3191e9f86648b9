//! How a manifest spells single values. Each is checked as it is read, so errors point at it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use toml::Spanned;

use weir_model::fields::parse_time;
use weir_model::record::time::{Millis, millis};
use weir_model::topic::check_users_topic_name;

/// The name of an application, source, step, sink, store or output. Names end up in topic names,
/// where dots part them.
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

/// A topic of the user's.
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

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl Period {
    /// Capped at about 70 million years, so that a few of them add up without overflow.
    pub fn millis(self) -> Millis {
        millis(self.0).min(Millis::MAX / 8)
    }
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

/// Epoch milliseconds, a TOML date-time, or a date-time in a string.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub struct Moment(pub Millis);

impl TryFrom<toml::Value> for Moment {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        match value {
            toml::Value::Integer(millis) if millis >= 0 => Ok(millis),
            toml::Value::String(text) => parse_time(&text),
            toml::Value::Datetime(moment) => parse_time(&moment.to_string()),
            other => parse_time(&other.to_string()),
        }
        .map(Self)
    }
}

/// One string or a list of them.
#[derive(Debug)]
pub struct Strings(pub Spanned<Vec<Spanned<String>>>);

impl Strings {
    pub fn iter(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.0.get_ref().iter()
    }
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = Spanned::<OneOrMany>::deserialize(deserializer)?;
        let whole = read.span();
        let strings = match read.into_inner() {
            OneOrMany::One(only) => vec![Spanned::new(whole.clone(), only)],
            OneOrMany::Many(strings) => strings,
        };
        Ok(Self(Spanned::new(whole, strings)))
    }
}

enum OneOrMany {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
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

        deserializer.deserialize_any(Either)
    }
}

/// `explode`: the arrays whose elements become rows.
#[derive(Debug)]
pub enum Arrays {
    /// Expressions, each with the name that its elements get.
    Named(indexmap::IndexMap<String, Spanned<String>>),
    /// Columns of the step's result, which their elements replace.
    Columns(Vec<String>),
}

impl Arrays {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Named(all) => all.is_empty(),
            Self::Columns(all) => all.is_empty(),
        }
    }
}

impl<'de> Deserialize<'de> for Arrays {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TableOrNames;

        impl<'de> Visitor<'de> for TableOrNames {
            type Value = Arrays;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a table such as { item = \"items\" }, or names of columns")
            }

            fn visit_str<E>(self, name: &str) -> Result<Arrays, E> {
                Ok(Arrays::Columns(vec![name.to_owned()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Arrays, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names)).map(Arrays::Columns)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Arrays, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(Arrays::Named)
            }
        }

        deserializer.deserialize_any(TableOrNames)
    }
}

/// `stores`: a list of names, or a table of names with their options.
#[derive(Debug, Default)]
pub struct Stores(pub indexmap::IndexMap<Name, StoreOptions>);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ttl = \"1d\" }")]
pub struct StoreOptions {
    pub ttl: Option<Period>,
    pub seed: Option<Spanned<Topic>>,
}

impl<'de> Deserialize<'de> for Stores {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListOrTable;

        impl<'de> Visitor<'de> for ListOrTable {
            type Value = Stores;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of names, or a table such as { recent = { ttl = \"1d\" } }")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Stores, A::Error> {
                let names = Vec::<Name>::deserialize(de::value::SeqAccessDeserializer::new(names))?;
                Ok(Stores(names.into_iter().map(|name| (name, StoreOptions::default())).collect()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Stores, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(table)).map(Stores)
            }
        }

        deserializer.deserialize_any(ListOrTable)
    }
}
