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

use super::usage::usage_error;
use super::{report, terminal};
use crate::project::{self, Project};

#[derive(Args)]
pub struct NewCommand {
    /// The folder to create. Its last part names the application
    name: PathBuf,
    /// The language of its processor
    #[arg(long, value_name = "LANGUAGE", ignore_case = true)]
    lang: Language,
}

#[derive(Args)]
pub struct BuildCommand {
    /// A manifest, or a folder that holds app.toml
    #[arg(default_value = ".")]
    app: PathBuf,
    /// Report each component as a line of JSON
    #[arg(long)]
    json: bool,
}

/// The report of one component's build.
#[derive(Serialize)]
pub struct BuildReport<'a> {
    component: &'a str,
    bytes: usize,
    seconds: f64,
}

impl NewCommand {
    pub fn run(self) -> Result<()> {
        let folder = std::path::absolute(&self.name)?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Name(name) = name.try_into().map_err(usage_error)?;
        project::create(&self.name, &name, self.lang)?;
        writeln!(std::io::stdout(), "created {}", self.name.display())?;
        terminal::print_message("in that folder, run `weir build` and `weir test`, or `weir dev`");
        Ok(())
    }
}

impl BuildCommand {
    pub fn run(self) -> Result<()> {
        let (manifest, project) = open(&self.app, &SchemaRegistry::default())?;
        manifest.check_recipes()?;
        if project.recipes.is_empty() {
            terminal::print_message(
                "there is nothing to build: the application has no component, or is SQL",
            );
        }
        for component in project.recipes.keys() {
            report::print(&build(&project, component)?, self.json, ToString::to_string)?;
        }
        Ok(())
    }
}

/// Reads an application's manifest, and returns it with the project that it describes.
pub fn open(app: &Path, registry: &SchemaRegistry) -> Result<(Manifest, Project)> {
    let definition = Definition::read(app)?;
    let manifest = definition.manifest(None, registry)?;
    let project =
        Project::new(&definition.path, &manifest).context("cannot find the working folder")?;
    Ok((manifest, project))
}

pub fn build<'a>(project: &Project, component: &'a str) -> Result<BuildReport<'a>> {
    let began = Instant::now();
    let bytes = project.build(component)?;
    Ok(BuildReport { component, bytes, seconds: began.elapsed().as_secs_f64() })
}

/// Warns of each component that is older than its sources. Commands that do not build call this.
pub fn warn_if_stale(app: &Path) {
    // If the manifest is invalid, the command itself reports that.
    let Ok((_, project)) = open(app, &SchemaRegistry::default()) else { return };
    for component in project.recipes.keys() {
        if let Some(input) = project.newer_input(component) {
            tracing::warn!("{} is newer than {component}; run `weir build`", input.display());
        }
    }
}

impl std::fmt::Display for BuildReport<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { component, bytes, seconds } = *self;
        write!(f, "built {component} ({}) in {seconds:.1} s", ByteSize(bytes as u64))
    }
}
