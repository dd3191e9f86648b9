//! The arguments that name an application on disk, and loading that application.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use weir_engine::node::{Application, Definition};
use weir_model::codec::SchemaRegistry;
use weir_sandbox::{Compiler, Sandbox};

#[derive(Args)]
pub struct AppFlags {
    /// A manifest, a .sql file, or a folder that holds app.toml or app.sql
    #[arg(default_value = ".")]
    pub app: PathBuf,
    /// Use this name in place of the manifest's. State and offsets belong to the name
    #[arg(long)]
    pub name: Option<String>,
}

impl AppFlags {
    /// Returns the folder that holds the manifest.
    pub fn folder(&self) -> &Path {
        match self.app.parent() {
            Some(parent) if !self.app.is_dir() => parent,
            _ => &self.app,
        }
    }

    pub fn load(&self, registry: &SchemaRegistry) -> Result<Application> {
        let definition = Definition::read(&self.app)?;
        Application::load(&definition, self.name.as_deref(), &user_sandbox()?, registry)
    }
}

/// Returns a sandbox that compiles components in a child process, and keeps them in the user's cache.
pub fn user_sandbox() -> Result<Sandbox> {
    Sandbox::new(Compiler::for_user(Some(std::env::current_exe()?))?)
}
