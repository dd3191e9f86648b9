//! `weir check`, and loading an application for any command.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use weir_engine::node::{Application, Definition};
use weir_model::codec::SchemaRegistry;
use weir_sandbox::{Compiler, Sandbox};

use super::formats::Schemas;
use crate::api::hosted::apps::PlanReport;

#[derive(Args)]
pub struct App {
    /// A manifest, a .sql file, or a folder that holds app.toml or app.sql
    #[arg(default_value = ".")]
    pub app: PathBuf,
    /// Use this name in place of the manifest's. State and offsets belong to the name
    #[arg(long)]
    pub name: Option<String>,
}

impl App {
    /// The one that the manifest is in.
    pub fn folder(&self) -> &Path {
        self.app.parent().filter(|_| !self.app.is_dir()).unwrap_or(&self.app)
    }

    pub fn load(&self, registry: &SchemaRegistry) -> Result<Application> {
        Application::load(
            &Definition::read(&self.app)?,
            self.name.as_deref(),
            &sandbox()?,
            registry,
        )
    }
}

pub fn sandbox() -> Result<Sandbox> {
    Sandbox::new(Compiler::for_user(Some(std::env::current_exe()?))?)
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    app: App,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Print the manifest that SQL comes to, in place of the plan
    #[arg(long, conflicts_with = "json")]
    manifest: bool,
    #[command(flatten)]
    schemas: Schemas,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let application = self.app.load(&self.schemas.registry()?)?;
        if self.manifest {
            return Ok(write!(std::io::stdout(), "{}", application.manifest.toml)?);
        }
        print_plan(&PlanReport::of(&application.plan), self.json)
    }
}

pub fn print_plan(plan: &PlanReport, json: bool) -> Result<()> {
    let mut out = std::io::stdout();
    Ok(if json { writeln!(out, "{}", plan.graph) } else { write!(out, "{}", plan.text) }?)
}
