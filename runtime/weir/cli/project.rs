//! `weir new` and `weir build`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;

use weir_engine::node::Definition;
use weir_model::codec::SchemaRegistry;
use weir_plan::{Language, Manifest, Name};

use super::{report, terminal, usage};
use crate::project::{self, Project};

#[derive(Args)]
pub struct New {
    /// The folder to make. Its last part names the application
    name: PathBuf,
    /// The language of its processor
    #[arg(long, value_name = "LANGUAGE", ignore_case = true)]
    lang: Language,
}

#[derive(Args)]
pub struct Build {
    /// A manifest, or a folder that holds app.toml
    #[arg(default_value = ".")]
    app: PathBuf,
    /// Report each component as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub struct Built<'a> {
    component: &'a str,
    bytes: usize,
    seconds: f64,
}

impl New {
    pub fn run(self) -> Result<()> {
        let folder = std::path::absolute(&self.name)?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Name(name) = name.try_into().map_err(usage)?;
        project::create(&self.name, &name, self.lang)?;
        writeln!(std::io::stdout(), "created {}", self.name.display())?;
        terminal::say("in that folder, run `weir build` and `weir test`, or `weir dev`");
        Ok(())
    }
}

impl Build {
    pub fn run(self) -> Result<()> {
        let (manifest, project) = open(&self.app, &SchemaRegistry::default())?;
        manifest.check_recipes()?;
        if project.recipes.is_empty() {
            terminal::say("there is nothing to build: the application has no component, or is SQL");
        }
        for component in project.recipes.keys() {
            report::print(&build(&project, component)?, self.json, ToString::to_string)?;
        }
        Ok(())
    }
}

pub fn open(app: &Path, registry: &SchemaRegistry) -> Result<(Manifest, Project)> {
    let definition = Definition::read(app)?;
    let manifest = definition.manifest(None, registry)?;
    let project =
        Project::new(&definition.path, &manifest).context("cannot find the working folder")?;
    Ok((manifest, project))
}

pub fn build<'a>(project: &Project, component: &'a str) -> Result<Built<'a>> {
    let began = Instant::now();
    let bytes = project.build(component)?;
    Ok(Built { component, bytes, seconds: began.elapsed().as_secs_f64() })
}

/// For commands that take the components as they are.
pub fn warn_if_stale(app: &Path) {
    // Whatever is wrong with it, the command itself will say.
    let Ok((_, project)) = open(app, &SchemaRegistry::default()) else { return };
    for component in project.recipes.keys() {
        if let Some(input) = project.newer_input(component) {
            tracing::warn!("{} is newer than {component}; run `weir build`", input.display());
        }
    }
}

impl std::fmt::Display for Built<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { component, bytes, seconds } = *self;
        write!(f, "built {component} ({}) in {seconds:.1} s", ByteSize(bytes as u64))
    }
}
