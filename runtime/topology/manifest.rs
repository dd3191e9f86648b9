//! `app.toml`, as written.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::graph::Graph;
use super::plan::{OnError, Start};
use super::problem::{Invalid, Problem};
use super::values::{self, FieldName, From, Name, Period, Size, Stores, Topic};
use crate::format::Format;
use crate::log::Guarantee;
use crate::sandbox;

/// The manifest format that this release reads. A manifest that names none is version 1.
const VERSION: i64 = 1;

/// A manifest whose names all resolve and whose steps form no cycle.
#[derive(Debug)]
pub struct Manifest {
    path: String,
    text: String,
    pub(super) document: Document,
    pub(super) graph: Graph,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Document {
    #[serde(rename = "version")]
    _version: Option<i64>,
    pub name: Spanned<Name>,
    pub component: Option<Spanned<String>>,
    #[serde(default)]
    pub guarantee: Guarantee,
    pub on_error: Option<Spanned<OnError>>,
    pub idle: Option<Period>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub source: IndexMap<Spanned<Name>, Source>,
    #[serde(default)]
    pub step: IndexMap<Spanned<Name>, Step>,
    #[serde(default)]
    pub sink: IndexMap<Spanned<Name>, Sink>,
}

#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as [source.NAME]"
)]
pub(super) struct Source {
    pub topic: Spanned<Topic>,
    #[serde(default)]
    pub format: Format,
    pub key: Option<Spanned<FieldName>>,
    pub time: Option<Spanned<FieldName>>,
    pub watermark_delay: Option<Period>,
    pub max_future: Option<Period>,
    pub idle: Option<Period>,
    #[serde(default)]
    pub start: Start,
    pub on_error: Option<Spanned<OnError>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [step.NAME]")]
pub(super) struct Step {
    #[serde(deserialize_with = "values::from")]
    pub from: Spanned<From>,
    /// With none, the step only merges what it reads.
    pub process: Option<Spanned<String>>,
    pub component: Option<Spanned<String>>,
    #[serde(default)]
    pub rekeys: bool,
    #[serde(default)]
    pub repartition: bool,
    #[serde(default)]
    pub stores: Stores,
    #[serde(default)]
    pub outputs: Vec<Name>,
    #[serde(default)]
    pub config: toml::Table,
    #[serde(default)]
    pub limits: Limits,
    pub on_error: Option<Spanned<OnError>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [sink.NAME]")]
pub(super) struct Sink {
    #[serde(deserialize_with = "values::from")]
    pub from: Spanned<From>,
    pub topic: Spanned<Topic>,
    #[serde(default)]
    pub format: Format,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { memory = \"64MiB\", time = \"1s\" }")]
pub(super) struct Limits {
    pub memory: Option<Size>,
    pub time: Option<Period>,
    pub output: Option<Size>,
}

impl Manifest {
    /// Reads a manifest's text. `path` only labels errors.
    pub fn parse(path: &str, text: &str) -> Result<Self, Invalid> {
        let read = || {
            check_version(text)?;
            let document = toml::from_str(text)?;
            let graph = Graph::new(&document)?;
            Ok(Self { path: path.to_owned(), text: text.to_owned(), document, graph })
        };
        read().map_err(|problem: Problem| problem.show(path, text))
    }

    /// Runs the application under another name, with its own state and offsets.
    pub fn rename(&mut self, name: &str) -> anyhow::Result<()> {
        *self.document.name.get_mut() = name.to_owned().try_into()?;
        Ok(())
    }

    /// Loads each component that a step uses, once. A failure is shown where the file is named.
    pub fn load_components<C>(
        &self,
        mut load: impl FnMut(&str, sandbox::Limits) -> anyhow::Result<C>,
    ) -> Result<IndexMap<String, C>, Invalid> {
        let mut components = IndexMap::new();
        for step in self.document.step.values() {
            if let Some(file) = self.document.component_of(step)
                && !components.contains_key(file.get_ref())
            {
                let component = load(file.get_ref(), self.document.limits_of(step))
                    .map_err(|error| self.show(&Problem::at(file, format!("{error:#}"))))?;
                components.insert(file.get_ref().clone(), component);
            }
        }
        Ok(components)
    }

    /// Shows that a step's processor would not start.
    pub fn refuse_step(&self, step: &str, cause: &anyhow::Error) -> Invalid {
        let place = self.document.step.keys().find(|name| name.get_ref().0 == step);
        self.show(&Problem::at(
            place.unwrap_or(&self.document.name),
            format!("step `{step}` cannot start: {cause:#}"),
        ))
    }

    pub(super) fn show(&self, problem: &Problem) -> Invalid {
        problem.show(&self.path, &self.text)
    }
}

impl Step {
    pub fn sources(&self) -> Vec<String> {
        self.from.get_ref().0.iter().map(|name| name.get_ref().clone()).collect()
    }
}

impl Document {
    pub fn limits_of(&self, step: &Step) -> sandbox::Limits {
        let (own, shared, default) = (&step.limits, &self.limits, sandbox::Limits::default());
        sandbox::Limits {
            memory: own.memory.or(shared.memory).map_or(default.memory, |size| size.0),
            time: own.time.or(shared.time).map_or(default.time, |period| period.0),
            output: own.output.or(shared.output).map_or(default.output, |size| size.0),
        }
    }

    pub fn component_of<'a>(&'a self, step: &'a Step) -> Option<&'a Spanned<String>> {
        step.process.as_ref().and(step.component.as_ref().or(self.component.as_ref()))
    }
}

/// Looks at the version alone, since a later one may have keys that this release does not know.
fn check_version(text: &str) -> Result<(), Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<Spanned<i64>>,
    }

    match toml::from_str::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() != VERSION => Err(Problem::at(
            &version,
            format!("this release reads manifests of version {VERSION}"),
        )
        .cure(
            "`version` is the manifest's format, not the application's; remove it or upgrade Weir",
        )),
        _ => Ok(()),
    }
}
