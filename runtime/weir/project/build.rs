//! A project, and the steps that turn one of its recipes into a component.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use weir_plan::{Language, Manifest, Recipe};
use weir_sandbox::read_wasm;

use super::files::{ensure_weir_folder, write_atomically};
use super::job::BuildJob;
use super::tools::{self, ToolsFolder};
use super::{languages, module, sdk};

/// The folder of a manifest, with the manifest's recipes. A recipe says how to build one component.
pub struct Project {
    /// The absolute path of the folder that holds the manifest.
    pub(super) folder: PathBuf,
    /// The recipes, by the component's path in the manifest.
    pub recipes: IndexMap<String, Recipe>,
}

impl Project {
    pub fn new(manifest_path: &Path, manifest: &Manifest) -> Result<Self> {
        let path = std::path::absolute(manifest_path)?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(Self { folder, recipes: manifest.recipes() })
    }

    /// Returns the absolute path of a file that the manifest names.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// Builds a component of [`Self::recipes`], and returns its size in bytes. If the build fails, the
    /// last good component stays in place.
    pub fn build(&self, component: &str) -> Result<usize> {
        let build = || {
            let _lock = tools::lock_folder(&ensure_weir_folder(&self.folder)?)?;
            let output = match &self.recipes[component] {
                Recipe::Sources(language, sources) => self.run_toolchain(*language, sources)?,
                Recipe::Run(program, arguments) => {
                    self.run_program(component, program, arguments)?
                }
            };
            let wasm = module::embed_world(read_wasm(&output)?)?;
            write_atomically(&self.path(component), &wasm)?;
            anyhow::Ok(wasm.len())
        };
        build().with_context(|| format!("cannot build {component}"))
    }

    /// Compiles sources with their language's toolchain. Returns the path of the result.
    fn run_toolchain(&self, language: Language, sources: &[String]) -> Result<PathBuf> {
        if let Some(absent) = sources.iter().find(|source| !self.path(source).is_file()) {
            bail!("there is no {absent}; paths start at the manifest's folder");
        }
        let weir_folder = ensure_weir_folder(&self.folder)?;
        sdk::unpack_sdk(&weir_folder, language)?;
        let job = BuildJob {
            folder: &self.folder,
            sources,
            output: weir_folder.join("built.wasm"),
            tools: ToolsFolder::new(&weir_folder)?,
        };
        languages::build(language, &job)?;
        Ok(job.output)
    }

    /// Runs the user's own build program, which writes the component in place. Returns the component's path.
    fn run_program(&self, component: &str, program: &str, arguments: &[String]) -> Result<PathBuf> {
        sdk::unpack_wit(&ensure_weir_folder(&self.folder)?)?;
        let mut command = tools::command_in(&self.folder, program);
        let path = self.path(component);
        let last_good = fs::read(&path).ok();
        if let Err(error) = tools::run(command.args(arguments)) {
            if let Some(last_good) = last_good
                && fs::read(&path).ok().as_ref() != Some(&last_good)
            {
                write_atomically(&path, &last_good)?;
                // The restored file gets an old date, or `make` would take it to be up to date.
                fs::File::options().write(true).open(&path)?.set_modified(UNIX_EPOCH)?;
            }
            return Err(error);
        }
        ensure!(path.is_file(), "`{program}` did not write it");
        Ok(path)
    }
}
