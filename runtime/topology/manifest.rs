//! `app.toml`, as written.

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toml::Spanned;

use super::clauses::{EmitClause, JoinClause, WindowClause};
use super::edition::Edition;
use super::graph::Graph;
use super::operations::KeyFormat;
use super::plan::{OnError, Start};
use super::problem::{Invalid, Problem};
use super::recipe::Recipe;
use super::rules;
use super::values::{Name, Period, Size, Stores, Strings, Topic};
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
    pub edition: Edition,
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
    #[serde(default)]
    pub build: IndexMap<Spanned<String>, Recipe>,
    pub on_error: Option<Spanned<OnError>>,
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

/// A source or a table.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as [source.NAME] or [table.NAME]"
)]
pub(super) struct Source {
    pub topic: Spanned<Topic>,
    #[serde(default)]
    pub format: Format,
    /// Keys are read as they are, whichever it says.
    #[serde(rename = "key-format")]
    _key_format: Option<PlainKeys>,
    pub key: Option<Strings>,
    pub time: Option<Spanned<String>>,
    pub watermark_delay: Option<Period>,
    pub max_future: Option<Period>,
    pub idle: Option<Period>,
    pub advance_when_idle: Option<bool>,
    #[serde(default)]
    pub repartition: bool,
    pub on_error: Option<Spanned<OnError>>,
    pub start: Option<Spanned<Start>>,
    pub global: Option<Spanned<bool>>,
    pub preload: Option<Spanned<bool>>,
    pub history: Option<Spanned<Period>>,
    pub ttl: Option<Spanned<Period>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum PlainKeys {
    Text,
    Bytes,
}

/// Names, each with an expression.
pub(super) type Columns = Spanned<IndexMap<String, Spanned<String>>>;

/// With nothing but `from`, a step only merges what it reads.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [step.NAME]")]
pub(super) struct Step {
    pub from: Strings,
    pub join: Option<Spanned<JoinClause>>,
    pub filter: Option<Spanned<String>>,
    pub group_by: Option<Strings>,
    pub window: Option<Spanned<WindowClause>>,
    pub aggregate: Option<Columns>,
    pub having: Option<Spanned<String>>,
    pub select: Option<Columns>,
    pub key: Option<Strings>,
    pub emit: Option<Spanned<EmitClause>>,
    pub late: Option<Spanned<Topic>>,
    #[serde(rename = "as")]
    pub becomes: Option<Spanned<Becomes>>,
    pub ttl: Option<Spanned<Period>>,
    pub history: Option<Spanned<Period>>,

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
pub(super) enum Becomes {
    Stream,
    Table,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table such as [sink.NAME]")]
pub(super) struct Sink {
    pub from: Strings,
    pub topic: Spanned<Topic>,
    pub format: Option<Format>,
    pub key_format: Option<Spanned<KeyFormat>>,
    #[serde(default)]
    pub retractions: bool,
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
            rules::check(&document)?;
            let graph = Graph::new(&document)?;
            let edition = Edition::default();
            Ok(Self { path: path.to_owned(), text: text.to_owned(), document, graph, edition })
        };
        read().map_err(|problem: Problem| problem.show(path, text))
    }

    pub fn name(&self) -> &str {
        &self.document.name.get_ref().0
    }

    /// Runs the application under another name, with its own state and offsets.
    pub fn rename(&mut self, name: &str) -> anyhow::Result<()> {
        *self.document.name.get_mut() = name.to_owned().try_into()?;
        Ok(())
    }

    /// The topic of each source, table and seed, with what reads it.
    pub fn read_topics(&self) -> impl Iterator<Item = (&str, String)> {
        self.document.read_topics().map(|(topic, reader)| (topic.get_ref().0.as_str(), reader))
    }

    /// Each step that may call a guest, with its limits.
    pub fn limits(&self) -> impl Iterator<Item = (&str, sandbox::Limits)> {
        let steps = self
            .document
            .step
            .iter()
            .filter(|(_, step)| self.document.component_of(step).is_some());
        steps.map(|(name, step)| (&*name.get_ref().0, self.document.limits_of(step)))
    }

    /// The path of each component that it names, which may repeat.
    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.document.components().map(|file| file.get_ref().as_str())
    }

    /// What each component that `weir build` makes is made from.
    pub fn recipes(&self) -> IndexMap<String, Recipe> {
        self.document
            .build
            .iter()
            .map(|(file, recipe)| (file.get_ref().clone(), recipe.clone()))
            .collect()
    }

    /// Checks that building would do what is meant. Running needs no recipe, and minds no stray one.
    pub fn check_recipes(&self) -> Result<(), Invalid> {
        let (Document { build, .. }, named) =
            (&self.document, IndexSet::<_>::from_iter(self.components()));
        if let Some(file) = build.keys().find(|file| !named.contains(&**file.get_ref())) {
            let problem = Problem::at(file, "no `component` names this file");
            return Err(self.show(&problem.suggest(file.get_ref(), named)));
        }
        let Some(file) = self.document.components().next().filter(|_| build.is_empty()) else {
            return Ok(());
        };
        let cure = format!(
            "add a table `[build]` with a line such as `{:?} = \"app.py\"`",
            file.get_ref()
        );
        Err(self.show(&Problem::at(file, "nothing says what this is built from").cure(cure)))
    }

    /// Loads each component that a step may use, once. A failure is shown where the file is named.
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

    /// Shows that a step's guest would not start.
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

impl Source {
    pub fn is_global(&self) -> bool {
        self.global.as_ref().is_some_and(|global| *global.get_ref())
    }
}

impl Step {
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
        self.component.iter().chain(self.step.values().filter_map(|step| step.component.as_ref()))
    }

    pub fn step_named(&self, name: &str) -> Option<&Step> {
        self.step.iter().find(|(own, _)| own.get_ref().0 == name).map(|(_, step)| step)
    }

    pub fn limits_of(&self, step: &Step) -> sandbox::Limits {
        let (own, shared, default) = (&step.limits, &self.limits, sandbox::Limits::default());
        sandbox::Limits {
            memory: own.memory.or(shared.memory).map_or(default.memory, |size| size.0),
            time: own.time.or(shared.time).map_or(default.time, |period| period.0),
            output: own.output.or(shared.output).map_or(default.output, |size| size.0),
        }
    }

    pub fn component_of<'a>(&'a self, step: &'a Step) -> Option<&'a Spanned<String>> {
        step.component.as_ref().or(self.component.as_ref()).filter(|_| step.may_call_guest())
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
