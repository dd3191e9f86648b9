//! `app.toml` as written, in the form that serde reads. docs/manifest.md explains each key.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use weir_model::codec::{Encoding, KeyWindow, SubjectNameStrategy};
use weir_model::fields::TimeUnit;
use weir_model::guest::{self, FunctionKind};
use weir_model::topic::Guarantee;
use weir_model::types::Format;

use super::build::Recipe;
use super::clauses::{EmitClause, JoinClause, WindowClause};
use super::topic_formats::{
    ColumnTypes, Delimiter, Endpoint, KeyFormatName, Partitions, SchemaName,
};
use crate::topology::inputs::StartPosition;
use crate::topology::on_error::OnError;
use crate::values::{ExplodeClause, Name, Period, Size, StoresClause, StringList, Topic};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    /// The manifest's format, which is checked before the rest is read.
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
    pub limits: LimitsClause,
    #[serde(default)]
    pub source: IndexMap<Spanned<Name>, SourceSection>,
    #[serde(default)]
    pub table: IndexMap<Spanned<Name>, SourceSection>,
    #[serde(default)]
    pub step: IndexMap<Spanned<Name>, Step>,
    #[serde(default)]
    pub sink: IndexMap<Spanned<Name>, SinkSection>,
}

/// A `[source.NAME]` or a `[table.NAME]`. It repeats some fields of [`SinkSection`], since serde cannot
/// flatten a struct and still give spans or refuse unknown keys.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as [source.NAME] or [table.NAME]"
)]
pub(crate) struct SourceSection {
    pub topic: Spanned<Topic>,
    pub partitions: Option<Partitions>,
    pub format: Option<Spanned<Encoding>>,
    pub key_format: Option<Spanned<KeyFormatName>>,
    schema: Option<Spanned<SchemaName>>,
    key_schema: Option<Spanned<SchemaName>>,
    columns: Option<ColumnTypes>,
    key_columns: Option<ColumnTypes>,
    registry: Option<Spanned<bool>>,
    delimiter: Option<Spanned<Delimiter>>,
    component: Option<Spanned<String>>,
    decode: Option<Spanned<String>>,
    pub windowed_keys: Option<Spanned<KeyWindow>>,
    pub key: Option<StringList>,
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
    pub start: Option<Spanned<StartPosition>>,
    pub global: Option<Spanned<bool>>,
    pub preload: Option<Spanned<bool>>,
    pub history: Option<Spanned<Period>>,
    pub ttl: Option<Spanned<Period>>,
}

/// Column names, each with the expression that computes the column.
pub(crate) type ColumnExpressions = Spanned<IndexMap<String, Spanned<String>>>;

/// A `[step.NAME]`. With nothing but `from`, a step only merges what it reads.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [step.NAME]")]
pub(crate) struct Step {
    pub from: StringList,
    pub join: Option<Spanned<JoinClause>>,
    pub filter: Option<Spanned<String>>,
    pub group_by: Option<StringList>,
    /// If false, a null in any part of `group-by` leaves the record with no key.
    pub group_nulls: Option<Spanned<bool>>,
    pub window: Option<Spanned<WindowClause>>,
    pub aggregate: Option<ColumnExpressions>,
    pub having: Option<Spanned<String>>,
    pub select: Option<ColumnExpressions>,
    pub explode: Option<Spanned<ExplodeClause>>,
    pub key: Option<StringList>,
    pub emit: Option<Spanned<EmitClause>>,
    pub late: Option<Spanned<Topic>>,
    #[serde(rename = "as")]
    pub output_kind: Option<Spanned<OutputKind>>,
    pub ttl: Option<Spanned<Period>>,
    pub history: Option<Spanned<Period>>,

    /// If this is set, the step's expressions may call only these functions of its component.
    pub calls: Option<IndexMap<Spanned<String>, FunctionKind>>,
    pub process: Option<Spanned<String>>,
    pub component: Option<Spanned<String>>,
    /// Whether the processor may change keys.
    #[serde(default)]
    pub rekeys: bool,
    #[serde(default)]
    pub repartition: bool,
    #[serde(default)]
    pub stores: StoresClause,
    #[serde(default)]
    pub tables: Vec<Spanned<String>>,
    #[serde(default)]
    pub outputs: Vec<Name>,
    /// The format of the values that the processor emits.
    pub format: Option<Format>,
    #[serde(default)]
    pub config: toml::Table,
    #[serde(default)]
    pub limits: LimitsClause,
    pub on_error: Option<Spanned<OnError>>,
}

/// A step's `as`, which converts its output.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OutputKind {
    Stream,
    Table,
}

/// A `[sink.NAME]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [sink.NAME]")]
pub(crate) struct SinkSection {
    pub from: StringList,
    pub topic: Spanned<Topic>,
    pub partitions: Option<Partitions>,
    pub format: Option<Spanned<Encoding>>,
    pub key_format: Option<Spanned<KeyFormatName>>,
    schema: Option<Spanned<SchemaName>>,
    key_schema: Option<Spanned<SchemaName>>,
    columns: Option<ColumnTypes>,
    key_columns: Option<ColumnTypes>,
    registry: Option<Spanned<bool>>,
    delimiter: Option<Spanned<Delimiter>>,
    component: Option<Spanned<String>>,
    encode: Option<Spanned<String>>,
    #[serde(default)]
    subject_naming: SubjectNameStrategy,
    pub windowed_keys: Option<Spanned<bool>>,
    /// The expression for the timestamp of the written records. By default that is their event time.
    pub time: Option<Spanned<String>>,
    pub time_unit: Option<TimeUnit>,
    #[serde(default)]
    pub compact: bool,
    pub on_error: Option<Spanned<OnError>>,
    #[serde(default)]
    pub retractions: bool,
}

/// The `limits` of the application or of one step, which bound what a guest may use.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { memory = \"64MiB\", time = \"1s\" }")]
pub(crate) struct LimitsClause {
    pub memory: Option<Size>,
    pub time: Option<Period>,
    pub output: Option<Size>,
}

impl SourceSection {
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
    /// Whether the step's `select` reads the rows that `explode` makes, and not the rows before it.
    pub fn selects_exploded(&self) -> bool {
        self.explode
            .as_ref()
            .is_some_and(|explode| matches!(explode.get_ref(), ExplodeClause::Named(_)))
    }

    /// The names in `from`.
    pub fn input_names(&self) -> Vec<String> {
        self.from.iter().map(|name| name.get_ref().clone()).collect()
    }

    pub fn output_kind(&self) -> Option<OutputKind> {
        self.output_kind.as_ref().map(|kind| *kind.get_ref())
    }

    /// All of the step's expressions.
    pub fn expressions(&self) -> impl Iterator<Item = &Spanned<String>> {
        let on = self.join.iter().filter_map(|join| join.get_ref().on.as_ref());
        let keys = self.group_by.iter().chain(&self.key).flat_map(StringList::iter);
        let columns = self
            .aggregate
            .iter()
            .chain(&self.select)
            .flat_map(|columns| columns.get_ref().values());
        let arrays = match self.explode.as_ref().map(Spanned::get_ref) {
            Some(ExplodeClause::Named(arrays)) => Some(arrays.values()),
            Some(ExplodeClause::Columns(_)) | None => None,
        };
        on.chain(&self.filter)
            .chain(&self.having)
            .chain(keys)
            .chain(columns)
            .chain(arrays.into_iter().flatten())
    }

    fn may_call_guest(&self) -> bool {
        self.process.is_some() || self.expressions().next().is_some()
    }
}

/// Builds an [`Endpoint`] from the fields that [`SourceSection`] and [`SinkSection`] both have.
macro_rules! endpoint {
    ($document:ident, $name:ident, $section:ident, $is_compacted:expr, $($field:ident: $value:expr),*) => {
        Endpoint {
            name: $name,
            topic: &$section.topic,
            partitions: $section.partitions.map(|count| count.0),
            is_compacted: $is_compacted,
            format: &$section.format,
            key_format: &$section.key_format,
            schemas: [&$section.key_schema, &$section.schema],
            columns: [&$section.key_columns, &$section.columns],
            registry: &$section.registry,
            delimiter: &$section.delimiter,
            component: $section.component.as_ref().or($document.component.as_ref()),
            $($field: $value),*
        }
    };
}

impl Document {
    /// The sources, then the tables.
    pub fn inputs(&self) -> impl Iterator<Item = (&Spanned<Name>, &SourceSection)> {
        self.source.iter().chain(&self.table)
    }

    /// The topic of each source, table and seed, with a phrase that names its reader, such as "table
    /// `zones`".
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

    /// The path of each component that the manifest names. A path may repeat.
    pub fn components(&self) -> impl Iterator<Item = &Spanned<String>> {
        let steps = self.step.values().filter_map(|step| step.component.as_ref());
        self.component
            .iter()
            .chain(steps)
            .chain(self.endpoints().filter_map(|endpoint| endpoint.component))
    }

    /// The name of each step, source or sink that may call a guest, with its component and limits.
    pub fn guests(
        &self,
    ) -> impl Iterator<Item = (&Spanned<Name>, &Spanned<String>, guest::Limits)> {
        let steps = self.step.iter().filter_map(|(name, step)| {
            Some((name, self.component_of(step)?, self.limits_of(&step.limits)))
        });
        let endpoints = self.endpoints().filter(|endpoint| endpoint.function.is_some());
        steps.chain(endpoints.filter_map(|endpoint| {
            Some((endpoint.name, endpoint.component?, self.limits_of(&self.limits)))
        }))
    }

    /// The sources, then the tables, then the sinks.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> {
        let inputs = self.inputs().map(|(name, source)| self.source_endpoint(name, source));
        inputs.chain(self.sink.iter().map(|(name, sink)| self.sink_endpoint(name, sink)))
    }

    pub fn source_endpoint<'a>(
        &'a self,
        name: &'a Spanned<Name>,
        source: &'a SourceSection,
    ) -> Endpoint<'a> {
        let is_compacted = self.table.contains_key(name);
        endpoint!(self, name, source, is_compacted, is_sink: false, naming: SubjectNameStrategy::Topic, function: &source.decode)
    }

    pub fn sink_endpoint<'a>(
        &'a self,
        name: &'a Spanned<Name>,
        sink: &'a SinkSection,
    ) -> Endpoint<'a> {
        endpoint!(self, name, sink, sink.compact, is_sink: true, naming: sink.subject_naming, function: &sink.encode)
    }

    pub fn step_named(&self, name: &str) -> Option<&Step> {
        self.step.iter().find(|(key, _)| key.get_ref().0 == name).map(|(_, step)| step)
    }

    /// Resolves limits: each comes from `own`, or else from the application's, or else is the default.
    pub fn limits_of(&self, own: &LimitsClause) -> guest::Limits {
        let shared = &self.limits;
        let default = guest::Limits::default();
        guest::Limits {
            memory: own.memory.or(shared.memory).map_or(default.memory, |size| size.0),
            time: own.time.or(shared.time).map_or(default.time, |period| period.0),
            output: own.output.or(shared.output).map_or(default.output, |size| size.0),
        }
    }

    /// The step's component, or else the application's. `None` if nothing in the step could call a guest.
    pub fn component_of<'a>(&'a self, step: &'a Step) -> Option<&'a Spanned<String>> {
        step.component.as_ref().or(self.component.as_ref()).filter(|_| step.may_call_guest())
    }
}
