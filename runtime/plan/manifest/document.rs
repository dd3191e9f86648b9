//! `app.toml`, as written.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use weir_model::codec::{Encoding, KeyWindow, Naming};
use weir_model::fields::TimeUnit;
use weir_model::guest::{self, FunctionKind};
use weir_model::topic::Guarantee;
use weir_model::types::Format;

use super::build::Recipe;
use super::clauses::{EmitClause, JoinClause, WindowClause};
use super::topic_formats::{Delimiter, End, KeyFormatName, Partitions, SchemaName, Types};
use crate::topology::{OnError, Start};
use crate::values::{Arrays, Name, Period, Size, Stores, Strings, Topic};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    #[serde(rename = "version")]
    _version: Option<i64>,
    pub name: Spanned<Name>,
    pub component: Option<Spanned<String>>,
    #[serde(default)]
    pub guarantee: Guarantee,
    #[serde(default)]
    pub build: IndexMap<Spanned<String>, Recipe>,
    pub on_error: Option<Spanned<OnError>>,
    pub watermark_delay: Option<Period>,
    pub max_future: Option<Period>,
    pub idle: Option<Period>,
    #[serde(default)]
    pub advance_when_idle: bool,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub source: IndexMap<Spanned<Name>, Source>,
    #[serde(default)]
    pub table: IndexMap<Spanned<Name>, Source>,
    #[serde(default)]
    pub step: IndexMap<Spanned<Name>, Step>,
    #[serde(default)]
    pub sink: IndexMap<Spanned<Name>, Sink>,
}

/// A source or a table. It repeats some fields of [`Sink`], since serde cannot flatten a struct and
/// still give places or refuse unknown keys.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as [source.NAME] or [table.NAME]"
)]
pub(crate) struct Source {
    pub topic: Spanned<Topic>,
    pub partitions: Option<Partitions>,
    pub format: Option<Spanned<Encoding>>,
    pub key_format: Option<Spanned<KeyFormatName>>,
    schema: Option<Spanned<SchemaName>>,
    key_schema: Option<Spanned<SchemaName>>,
    columns: Option<Types>,
    key_columns: Option<Types>,
    registry: Option<Spanned<bool>>,
    delimiter: Option<Spanned<Delimiter>>,
    component: Option<Spanned<String>>,
    decode: Option<Spanned<String>>,
    pub windowed_keys: Option<Spanned<KeyWindow>>,
    pub key: Option<Strings>,
    pub time: Option<Spanned<String>>,
    pub time_unit: Option<Spanned<TimeUnit>>,
    pub time_format: Option<Spanned<String>>,
    pub watermark_delay: Option<Period>,
    pub max_future: Option<Period>,
    pub idle: Option<Period>,
    pub advance_when_idle: Option<bool>,
    #[serde(default)]
    pub repartition: bool,
    #[serde(default)]
    pub copartitioned: bool,
    pub on_error: Option<Spanned<OnError>>,
    pub start: Option<Spanned<Start>>,
    pub global: Option<Spanned<bool>>,
    pub preload: Option<Spanned<bool>>,
    pub history: Option<Spanned<Period>>,
    pub ttl: Option<Spanned<Period>>,
}

/// Names, each with an expression.
pub(crate) type Columns = Spanned<IndexMap<String, Spanned<String>>>;

/// With nothing but `from`, a step only merges what it reads.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [step.NAME]")]
pub(crate) struct Step {
    pub from: Strings,
    pub join: Option<Spanned<JoinClause>>,
    pub filter: Option<Spanned<String>>,
    pub group_by: Option<Strings>,
    /// If false, a null in any part of `group-by` leaves the record with no key.
    pub group_nulls: Option<Spanned<bool>>,
    pub window: Option<Spanned<WindowClause>>,
    pub aggregate: Option<Columns>,
    pub having: Option<Spanned<String>>,
    pub select: Option<Columns>,
    pub explode: Option<Spanned<Arrays>>,
    pub key: Option<Strings>,
    pub emit: Option<Spanned<EmitClause>>,
    pub late: Option<Spanned<Topic>>,
    #[serde(rename = "as")]
    pub becomes: Option<Spanned<Becomes>>,
    pub ttl: Option<Spanned<Period>>,
    pub history: Option<Spanned<Period>>,

    /// The only functions of its component that its expressions may call.
    pub calls: Option<IndexMap<Spanned<String>, FunctionKind>>,
    pub process: Option<Spanned<String>>,
    pub component: Option<Spanned<String>>,
    #[serde(default)]
    pub rekeys: bool,
    #[serde(default)]
    pub repartition: bool,
    #[serde(default)]
    pub stores: Stores,
    #[serde(default)]
    pub tables: Vec<Spanned<String>>,
    #[serde(default)]
    pub outputs: Vec<Name>,
    /// Of what the processor emits.
    pub format: Option<Format>,
    #[serde(default)]
    pub config: toml::Table,
    #[serde(default)]
    pub limits: Limits,
    pub on_error: Option<Spanned<OnError>>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Becomes {
    Stream,
    Table,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [sink.NAME]")]
pub(crate) struct Sink {
    pub from: Strings,
    pub topic: Spanned<Topic>,
    pub partitions: Option<Partitions>,
    pub format: Option<Spanned<Encoding>>,
    pub key_format: Option<Spanned<KeyFormatName>>,
    schema: Option<Spanned<SchemaName>>,
    key_schema: Option<Spanned<SchemaName>>,
    columns: Option<Types>,
    key_columns: Option<Types>,
    registry: Option<Spanned<bool>>,
    delimiter: Option<Spanned<Delimiter>>,
    component: Option<Spanned<String>>,
    encode: Option<Spanned<String>>,
    #[serde(default)]
    subject_naming: Naming,
    pub windowed_keys: Option<Spanned<bool>>,
    /// The timestamp of the records that it writes, if not their event time.
    pub time: Option<Spanned<String>>,
    pub time_unit: Option<TimeUnit>,
    #[serde(default)]
    pub compact: bool,
    pub on_error: Option<Spanned<OnError>>,
    #[serde(default)]
    pub retractions: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { memory = \"64MiB\", time = \"1s\" }")]
pub(crate) struct Limits {
    pub memory: Option<Size>,
    pub time: Option<Period>,
    pub output: Option<Size>,
}

impl Source {
    /// The expression that gives a record's event time, with the unit of its numbers.
    pub fn event_time(&self) -> Option<(Spanned<String>, Option<TimeUnit>)> {
        let time = self.time.as_ref()?;
        let expression = match &self.time_format {
            Some(pattern) => {
                let quoted = pattern.get_ref().replace('\'', "''");
                Spanned::new(
                    pattern.span(),
                    format!("parse_timestamp({}, '{quoted}')", time.get_ref()),
                )
            }
            None => time.clone(),
        };
        Some((expression, self.time_unit.as_ref().map(|unit| *unit.get_ref())))
    }
    pub fn is_global(&self) -> bool {
        self.global.as_ref().is_some_and(|global| *global.get_ref())
    }
}

impl Step {
    /// Whether its `select` reads the rows of its `explode`, and not those that come before.
    pub fn selects_exploded(&self) -> bool {
        self.explode.as_ref().is_some_and(|it| matches!(it.get_ref(), Arrays::Named(_)))
    }

    pub fn sources(&self) -> Vec<String> {
        self.from.iter().map(|name| name.get_ref().clone()).collect()
    }

    pub fn becomes(&self) -> Option<Becomes> {
        self.becomes.as_ref().map(|becomes| *becomes.get_ref())
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Spanned<String>> {
        let on = self.join.iter().filter_map(|join| join.get_ref().on.as_ref());
        let keys = self.group_by.iter().chain(&self.key).flat_map(Strings::iter);
        let columns = self
            .aggregate
            .iter()
            .chain(&self.select)
            .flat_map(|columns| columns.get_ref().values());
        on.chain(&self.filter).chain(&self.having).chain(keys).chain(columns)
    }

    fn may_call_guest(&self) -> bool {
        self.process.is_some() || self.expressions().next().is_some()
    }
}

/// Gathers the settings that a source and a sink spell alike.
macro_rules! end {
    ($document:ident, $name:ident, $it:ident, $is_compacted:expr, $($own:ident: $value:expr),*) => {
        End {
            name: $name,
            topic: &$it.topic,
            partitions: $it.partitions.map(|count| count.0),
            is_compacted: $is_compacted,
            format: &$it.format,
            key_format: &$it.key_format,
            schemas: [&$it.key_schema, &$it.schema],
            columns: [&$it.key_columns, &$it.columns],
            registry: &$it.registry,
            delimiter: &$it.delimiter,
            component: $it.component.as_ref().or($document.component.as_ref()),
            $($own: $value),*
        }
    };
}

impl Document {
    /// The sources, then the tables.
    pub fn inputs(&self) -> impl Iterator<Item = (&Spanned<Name>, &Source)> {
        self.source.iter().chain(&self.table)
    }

    pub fn read_topics(&self) -> impl Iterator<Item = (&Spanned<Topic>, String)> {
        let inputs = self.inputs().map(|(name, source)| {
            let noun = if self.table.contains_key(name) { "table" } else { "source" };
            (&source.topic, format!("{noun} `{}`", name.get_ref().0))
        });
        let seeds = self.step.iter().flat_map(|(name, step)| {
            let topics = step.stores.0.values().filter_map(|store| store.seed.as_ref());
            topics.map(|topic| (topic, format!("step `{}`", name.get_ref().0)))
        });
        inputs.chain(seeds)
    }

    pub fn components(&self) -> impl Iterator<Item = &Spanned<String>> {
        let steps = self.step.values().filter_map(|step| step.component.as_ref());
        self.component.iter().chain(steps).chain(self.ends().filter_map(|end| end.component))
    }

    /// The name of each step, source or sink that may call a guest, with its component and limits.
    pub fn guests(
        &self,
    ) -> impl Iterator<Item = (&Spanned<Name>, &Spanned<String>, guest::Limits)> {
        let steps = self.step.iter().filter_map(|(name, step)| {
            Some((name, self.component_of(step)?, self.limits_of(&step.limits)))
        });
        let ends = self.ends().filter(|end| end.function.is_some());
        steps.chain(
            ends.filter_map(|end| Some((end.name, end.component?, self.limits_of(&self.limits)))),
        )
    }

    pub fn ends(&self) -> impl Iterator<Item = End<'_>> {
        let inputs = self.inputs().map(|(name, source)| self.end_of_source(name, source));
        inputs.chain(self.sink.iter().map(|(name, sink)| self.end_of_sink(name, sink)))
    }

    pub fn end_of_source<'a>(&'a self, name: &'a Spanned<Name>, source: &'a Source) -> End<'a> {
        let is_compacted = self.table.contains_key(name);
        end!(self, name, source, is_compacted, is_sink: false, naming: Naming::Topic, function: &source.decode)
    }

    pub fn end_of_sink<'a>(&'a self, name: &'a Spanned<Name>, sink: &'a Sink) -> End<'a> {
        end!(self, name, sink, sink.compact, is_sink: true, naming: sink.subject_naming, function: &sink.encode)
    }

    pub fn step_named(&self, name: &str) -> Option<&Step> {
        self.step.iter().find(|(own, _)| own.get_ref().0 == name).map(|(_, step)| step)
    }

    pub fn limits_of(&self, own: &Limits) -> guest::Limits {
        let (shared, default) = (&self.limits, guest::Limits::default());
        guest::Limits {
            memory: own.memory.or(shared.memory).map_or(default.memory, |size| size.0),
            time: own.time.or(shared.time).map_or(default.time, |period| period.0),
            output: own.output.or(shared.output).map_or(default.output, |size| size.0),
        }
    }

    pub fn component_of<'a>(&'a self, step: &'a Step) -> Option<&'a Spanned<String>> {
        step.component.as_ref().or(self.component.as_ref()).filter(|_| step.may_call_guest())
    }
}
