//! Parses a manifest, and checks all that its text alone can show. This file has [`Manifest`], the result.
//!
//! - `document`: the TOML as serde reads it.
//! - `clauses`: a step's `window`, `emit` and `join`.
//! - `topic_formats`: the formats and schemas of topics.
//! - `build`: the `[build]` table.
//! - `rules`: which settings go together.
//! - `graph`: resolves names, and orders the steps.

pub(crate) mod build;
pub(crate) mod clauses;
pub(crate) mod document;
pub(crate) mod graph;
mod rules;
pub(crate) mod topic_formats;

use std::collections::BTreeMap;

use anyhow::Context;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::guest;
use weir_model::topic::TopicPurpose;

use self::build::Recipe;
use self::document::Document;
use self::graph::Graph;
use self::topic_formats::Schemas;
use crate::diagnostics::{Invalid, SourceText};
use crate::topology::app_version::AppVersion;

/// The manifest format that this release reads. A manifest that names none is version 1.
const FORMAT_VERSION: i64 = 1;

/// A manifest whose names all resolve and whose steps form no cycle.
#[derive(Debug)]
pub struct Manifest {
    source_text: SourceText,
    /// The manifest's text. If the user wrote SQL, this is the manifest that was generated from it.
    pub toml: String,
    /// The texts of the schema files that have been read, by their paths from the manifest's folder.
    pub files: BTreeMap<String, String>,
    pub(crate) schemas: Schemas,
    pub(crate) document: Document,
    pub(crate) graph: Graph,
    pub app_version: AppVersion,
    /// Whether the manifest was accepted and stored earlier, perhaps by a release that checked less.
    pub(crate) is_stored: bool,
}

/// A topic whose partitions the manifest states, so that Weir creates it if it is missing.
pub struct DeclaredTopic<'a> {
    pub topic: &'a str,
    pub partitions: u32,
    pub purpose: TopicPurpose,
}

impl Manifest {
    /// Reads a manifest's text. `path` only labels errors.
    pub fn parse(path: &str, text: &str) -> Result<Self, Invalid> {
        Self::parse_generated(
            SourceText { path: path.into(), text: text.into(), source_map: Vec::new() },
            text,
        )
    }

    /// Reads the manifest `toml`, which was generated from `source_text`. Diagnostics quote `source_text`.
    pub fn parse_generated(source_text: SourceText, toml: &str) -> Result<Self, Invalid> {
        let read = || {
            check_version(toml)?;
            let document = toml::from_str(toml)?;
            rules::check(&document)?;
            Ok((Graph::new(&document)?, document))
        };
        let (graph, document) = read().map_err(|diagnostic| source_text.render(diagnostic))?;
        Ok(Self {
            source_text,
            toml: toml.to_owned(),
            files: BTreeMap::new(),
            schemas: Schemas::new(),
            document,
            graph,
            app_version: AppVersion::default(),
            is_stored: false,
        })
    }

    /// Reads a manifest that was stored, given its text and the texts of its schema files.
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

    /// The manifest's text without the steps' `config`, which may hold secrets and does not affect the plan.
    pub fn toml_without_config(&self) -> anyhow::Result<String> {
        let mut document: toml::Table = self.toml.parse()?;
        let steps = document.get_mut("step").and_then(toml::Value::as_table_mut);
        for step in steps.into_iter().flatten().filter_map(|(_, step)| step.as_table_mut()) {
            step.remove("config");
        }
        Ok(document.to_string())
    }

    /// Compiles the schema files that the manifest names. This must be done before the manifest is planned.
    /// `read` gives the text of a file.
    pub fn load_schemas(
        &mut self,
        mut read: impl FnMut(&str) -> anyhow::Result<String>,
    ) -> Result<(), Invalid> {
        let mut read_and_keep = |file: &str| {
            let text = read(file)?;
            self.files.insert(file.to_owned(), text.clone());
            Ok(text)
        };
        for endpoint in self.document.endpoints() {
            endpoint
                .load_schemas(&mut self.schemas, &mut read_and_keep)
                .map_err(|diagnostic| self.source_text.render(diagnostic))?;
        }
        Ok(())
    }

    pub fn declared_topics(&self) -> impl Iterator<Item = DeclaredTopic<'_>> {
        self.document.endpoints().filter_map(|endpoint| {
            let purpose =
                if endpoint.is_compacted { TopicPurpose::Table } else { TopicPurpose::Records };
            let topic = &endpoint.topic.get_ref().0;
            Some(DeclaredTopic { topic, partitions: endpoint.partitions?, purpose })
        })
    }

    pub fn name(&self) -> &str {
        &self.document.name.get_ref().0
    }

    /// Gives the application another name, under which it has its own state and offsets.
    pub fn rename(&mut self, name: &str) -> anyhow::Result<()> {
        *self.document.name.get_mut() = name.to_owned().try_into()?;
        Ok(())
    }

    /// The topic of each source, table and seed, with a phrase that names its reader, such as "table
    /// `zones`".
    pub fn read_topics(&self) -> impl Iterator<Item = (&str, String)> {
        self.document.read_topics().map(|(topic, reader)| (topic.get_ref().0.as_str(), reader))
    }

    /// Each step, source or sink that may call a guest, with its limits.
    pub fn limits(&self) -> impl Iterator<Item = (&str, guest::Limits)> {
        self.document.guests().map(|(name, _, limits)| (&*name.get_ref().0, limits))
    }

    /// The path of each component that the manifest names. A path may repeat.
    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.document.components().map(|file| file.get_ref().as_str())
    }

    /// How `weir build` makes each component, by the component's path.
    pub fn recipes(&self) -> IndexMap<String, Recipe> {
        self.document
            .build
            .iter()
            .map(|(file, recipe)| (file.get_ref().clone(), recipe.clone()))
            .collect()
    }

    /// Checks the `[build]` table before a build. Running needs no recipe, and ignores a stray recipe.
    pub fn check_recipes(&self) -> Result<(), Invalid> {
        let build = &self.document.build;
        let named = IndexSet::<_>::from_iter(self.components());
        if let Some(file) = build.keys().find(|file| !named.contains(&**file.get_ref())) {
            let diagnostic = Diagnostic::at(file, "no `component` names this file");
            return Err(self.render(diagnostic.suggest(file.get_ref(), named)));
        }
        let is_generated = !self.source_text.source_map.is_empty();
        if is_generated || !build.is_empty() {
            return Ok(());
        }
        let Some(file) = self.document.components().next() else { return Ok(()) };
        let help = format!(
            "add a table `[build]` with a line such as `{:?} = \"app.py\"`",
            file.get_ref()
        );
        Err(self
            .render(Diagnostic::at(file, "nothing says what this is built from").with_help(help)))
    }

    /// Loads each component that may be called, once. An error points at the setting that names the file.
    pub fn load_components<C>(
        &self,
        mut load: impl FnMut(&str, guest::Limits) -> anyhow::Result<C>,
    ) -> Result<IndexMap<String, C>, Invalid> {
        let mut components = IndexMap::new();
        for (_, file, limits) in self.document.guests() {
            if !components.contains_key(file.get_ref()) {
                let component = load(file.get_ref(), limits)
                    .map_err(|error| self.render(Diagnostic::from_error_at(file, &error)))?;
                components.insert(file.get_ref().clone(), component);
            }
        }
        Ok(components)
    }

    /// The error for a step whose guest would not start. It points at the step in the manifest.
    pub fn step_start_error(&self, step: &str, cause: &anyhow::Error) -> Invalid {
        let place =
            self.document.guests().map(|(name, ..)| name).find(|name| name.get_ref().0 == step);
        self.render(Diagnostic::at(
            place.unwrap_or(&self.document.name),
            format!("step `{step}` cannot start: {cause:#}"),
        ))
    }

    pub(crate) fn render(&self, diagnostic: Diagnostic) -> Invalid {
        self.source_text.render(diagnostic)
    }
}

/// Checks `version` before the rest is read, since a later format may have keys that this release lacks.
fn check_version(text: &str) -> Result<(), Diagnostic> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<Spanned<i64>>,
    }

    match toml::from_str::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() != FORMAT_VERSION => Err(Diagnostic::at(
            &version,
            format!("this release reads manifests of version {FORMAT_VERSION}"),
        )
        .with_help(
            "`version` is the manifest's format, not the application's; remove it or upgrade Weir",
        )),
        _ => Ok(()),
    }
}
