//! A user's project: making one, and building its components with each language's toolchain.
//!
//! What Weir keeps in a project is under `.weir/`, and may be deleted at any time: the SDKs as this
//! release has them, pinned tools, and what builds leave.

mod bundle;
mod inputs;
mod languages;
mod module;
mod template;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

pub use inputs::Snapshot;
pub use template::create;
use weir_plan::{Manifest, Recipe};
use weir_sandbox::read_wasm;

use self::tools::Tools;

const OWN_FOLDER: &str = ".weir";

pub struct Project {
    /// The manifest's, as an absolute path.
    folder: PathBuf,
    /// By the component's path in the manifest.
    pub recipes: IndexMap<String, Recipe>,
}

/// One build of one component.
struct Job<'a> {
    /// The project's.
    folder: &'a Path,
    /// At least one, as the manifest has them.
    sources: &'a [String],
    /// Where the toolchain is to leave its result.
    output: PathBuf,
    tools: Tools,
}

impl Project {
    pub fn new(manifest_path: &Path, manifest: &Manifest) -> Result<Self> {
        let path = std::path::absolute(manifest_path)?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(Self { folder, recipes: manifest.recipes() })
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// Builds one of [`Self::recipes`], and returns its size. If that fails, the last good one stays.
    pub fn build(&self, component: &str) -> Result<usize> {
        let build = || {
            let _alone = tools::lock(&self.own_folder()?)?;
            let wasm = module::embed_world(read_wasm(&self.run_toolchain(component)?)?)?;
            replace(&self.path(component), &wasm).map(|()| wasm.len())
        };
        build().with_context(|| format!("cannot build {component}"))
    }

    /// Returns where the result is.
    fn run_toolchain(&self, component: &str) -> Result<PathBuf> {
        let (language, sources) = match &self.recipes[component] {
            Recipe::Sources(language, sources) => (*language, sources),
            Recipe::Run(program, arguments) => {
                bundle::unpack_wit(&self.own_folder()?)?;
                let mut command = tools::program_in(&self.folder, program);
                let (path, last) = (self.path(component), fs::read(self.path(component)));
                if let Err(error) = tools::run(command.args(arguments)) {
                    // With an old date, or `make` would take it to be up to date.
                    if let Some(last) =
                        last.ok().filter(|last| fs::read(&path).ok().as_ref() != Some(last))
                    {
                        replace(&path, &last)?;
                        fs::File::options().write(true).open(&path)?.set_modified(UNIX_EPOCH)?;
                    }
                    return Err(error);
                }
                ensure!(path.is_file(), "`{program}` did not write it");
                return Ok(path);
            }
        };
        if let Some(absent) = sources.iter().find(|source| !self.path(source).is_file()) {
            bail!("there is no {absent}; paths start at the manifest's folder");
        }
        let own = self.own_folder()?;
        bundle::unpack_sdk(&own, language)?;
        let job = Job {
            folder: &self.folder,
            sources,
            output: own.join("built.wasm"),
            tools: Tools::new(&own)?,
        };
        languages::build(language, &job).map(|()| job.output)
    }

    fn own_folder(&self) -> Result<PathBuf> {
        let own = self.folder.join(OWN_FOLDER);
        bundle::refresh(&own.join(".gitignore"), b"*\n").map(|()| own)
    }
}

impl Job<'_> {
    fn source(&self) -> &str {
        &self.sources[0]
    }

    fn source_folder(&self) -> PathBuf {
        self.folder.join(Path::new(self.source()).parent().unwrap_or(Path::new("")))
    }

    /// A folder or a file of the unpacked SDKs.
    fn sdk(&self, path: &str) -> PathBuf {
        self.folder.join(OWN_FOLDER).join(bundle::SDK_FOLDER).join(path)
    }
}

/// By rename, since something may be reading the old file.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        let mut beside = path.as_os_str().to_owned();
        beside.push(".part");
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&beside, contents)?;
        fs::rename(&beside, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
