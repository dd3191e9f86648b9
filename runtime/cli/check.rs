//! `weir check`, and loading an application for any command.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use crate::node::Application;
use crate::sandbox::{Compiler, Sandbox};

#[derive(Args)]
pub struct App {
    /// A manifest, or a folder that holds app.toml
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

    pub fn load(&self) -> Result<Application> {
        let compiler = Compiler::for_user(Some(std::env::current_exe()?))?;
        Application::load(&self.app, self.name.as_deref(), &Sandbox::new(compiler)?)
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    app: App,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let plan = self.app.load()?.plan;
        let mut out = std::io::stdout();
        Ok(if self.json { writeln!(out, "{}", plan.to_json()) } else { write!(out, "{plan}") }?)
    }
}
