//! A manifest that has been read and checked, and what it names.

pub(crate) mod build;
pub(crate) mod clauses;
pub(crate) mod document;
pub(crate) mod graph;
pub(crate) mod rules;
pub(crate) mod topic_formats;

use std::collections::BTreeMap;

use anyhow::Context;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::guest;
use weir_model::topic::Purpose;

use self::build::Recipe;
use self::document::Document;
use self::graph::Graph;
use self::topic_formats::Schemas;
use crate::invalid::Invalid;
use crate::source_text::Written;
use crate::topology::app_version::AppVersion;

/// The manifest format that this release reads. A manifest that names none is version 1.
const VERSION: i64 = 1;

/// A manifest whose names all resolve and whose steps form no cycle.
#[derive(Debug)]
pub struct Manifest {
    written: Written,
    /// The manifest itself, even if the user wrote something else.
    pub toml: String,
    /// The schemas' files that have been read, by their paths from the manifest's folder.
    pub files: BTreeMap<String, String>,
    pub(super) schemas: Schemas,
    pub(super) document: Document,
    pub(super) graph: Graph,
    pub app_version: AppVersion,
    /// It was accepted when it was stored, perhaps by a release that checked less.
    pub(super) is_stored: bool,
}

/// A topic that is to be created if it is missing.
pub struct Declared<'a> {
    pub topic: &'a str,
    pub partitions: u32,
    pub purpose: Purpose,
}

impl Manifest {
    /// Reads a manifest's text. `path` only labels errors.
    pub fn parse(path: &str, text: &str) -> Result<Self, Invalid> {
        Self::made_from(Written { path: path.into(), text: text.into(), places: Vec::new() }, text)
    }

    /// Reads a manifest whose mistakes are to be shown in what it was made from.
    pub fn made_from(written: Written, toml: &str) -> Result<Self, Invalid> {
        let read = || {
            check_version(toml)?;
            let document = toml::from_str(toml)?;
            rules::check(&document)?;
            Ok((Graph::new(&document)?, document))
        };
        let (graph, document) = read().map_err(|diagnostic| written.show(diagnostic))?;
        let (app_version, files, schemas) = Default::default();
        Ok(Self {
            written,
            toml: toml.to_owned(),
            files,
            schemas,
            document,
            graph,
            app_version,
            is_stored: false,
        })
    }

    /// Reads a manifest that was stored, with the texts of its schemas' files.
    pub fn stored(
        (toml, files): (&str, &BTreeMap<String, String>),
        name: &str,
        app_version: &AppVersion,
    ) -> anyhow::Result<Self> {
        let mut manifest = Self::parse("app.toml", toml)?;
        manifest.load_schemas(|file| {
            files.get(file).cloned().with_context(|| format!("{file} was not stored"))
        })?;
        manifest.rename(name)?;
        Ok(Self { app_version: app_version.clone(), is_stored: true, ..manifest })
    }

    /// Its text without the steps' `config`, which may hold secrets and decides nothing of the plan.
    pub fn toml_without_config(&self) -> anyhow::Result<String> {
        let mut document: toml::Table = self.toml.parse()?;
        let steps = document.get_mut("step").and_then(toml::Value::as_table_mut);
        for step in steps.into_iter().flatten().filter_map(|(_, step)| step.as_table_mut()) {
            step.remove("config");
        }
        Ok(document.to_string())
    }

    /// Compiles the schemas that it has in files, which it cannot be planned without.
    pub fn load_schemas(
        &mut self,
        mut read: impl FnMut(&str) -> anyhow::Result<String>,
    ) -> Result<(), Invalid> {
        let mut keep = |file: &str| {
            let text = read(file)?;
            self.files.insert(file.to_owned(), text.clone());
            Ok(text)
        };
        let mut ends = self.document.ends();
        let loaded = ends.try_for_each(|end| end.load_schemas(&mut self.schemas, &mut keep));
        loaded.map_err(|diagnostic| self.written.show(diagnostic))
    }

    /// The topics whose partitions it states.
    pub fn declared_topics(&self) -> impl Iterator<Item = Declared<'_>> {
        self.document.ends().filter_map(|end| {
            let purpose = if end.is_compacted { Purpose::Table } else { Purpose::Records };
            Some(Declared { topic: &end.topic.get_ref().0, partitions: end.partitions?, purpose })
        })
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

    /// Each step, source or sink that may call a guest, with its limits.
    pub fn limits(&self) -> impl Iterator<Item = (&str, guest::Limits)> {
        self.document.guests().map(|(name, _, limits)| (&*name.get_ref().0, limits))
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
            let diagnostic = Diagnostic::at(file, "no `component` names this file");
            return Err(self.show(diagnostic.suggest(file.get_ref(), named)));
        }
        let is_unsaid = build.is_empty() && self.written.places.is_empty();
        let Some(file) = self.document.components().next().filter(|_| is_unsaid) else {
            return Ok(());
        };
        let help = format!(
            "add a table `[build]` with a line such as `{:?} = \"app.py\"`",
            file.get_ref()
        );
        Err(self.show(Diagnostic::at(file, "nothing says what this is built from").with_help(help)))
    }

    /// Loads each component that a step may use, once. A failure is shown where the file is named.
    pub fn load_components<C>(
        &self,
        mut load: impl FnMut(&str, guest::Limits) -> anyhow::Result<C>,
    ) -> Result<IndexMap<String, C>, Invalid> {
        let mut components = IndexMap::new();
        for (_, file, limits) in self.document.guests() {
            if !components.contains_key(file.get_ref()) {
                let component = load(file.get_ref(), limits)
                    .map_err(|error| self.show(Diagnostic::caused(file, &error)))?;
                components.insert(file.get_ref().clone(), component);
            }
        }
        Ok(components)
    }

    /// Shows that a step's guest would not start.
    pub fn refuse_step(&self, step: &str, cause: &anyhow::Error) -> Invalid {
        let place =
            self.document.guests().map(|(name, ..)| name).find(|name| name.get_ref().0 == step);
        self.show(Diagnostic::at(
            place.unwrap_or(&self.document.name),
            format!("step `{step}` cannot start: {cause:#}"),
        ))
    }

    pub(super) fn show(&self, diagnostic: Diagnostic) -> Invalid {
        self.written.show(diagnostic)
    }
}

/// Looks at the version alone, since a later one may have keys that this release does not know.
fn check_version(text: &str) -> Result<(), Diagnostic> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<Spanned<i64>>,
    }

    match toml::from_str::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() != VERSION => Err(Diagnostic::at(
            &version,
            format!("this release reads manifests of version {VERSION}"),
        )
        .with_help(
            "`version` is the manifest's format, not the application's; remove it or upgrade Weir",
        )),
        _ => Ok(()),
    }
}
