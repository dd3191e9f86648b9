//! Which files a build reads, and whether they have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::WalkBuilder;

use weir_plan::{Language, Recipe};

use super::Project;

/// What toolchains and Weir fill, even where no `.gitignore` says so.
const NOT_SOURCES: [&str; 4] = ["node_modules", "target", "__pycache__", "weir-data"];

/// When some files were last written, and their sizes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, (SystemTime, u64)>);

impl Snapshot {
    /// One that is absent is left out.
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let look = |path: PathBuf| {
            let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((path, (metadata.modified().ok()?, metadata.len())))
        };
        Self(paths.into_iter().filter_map(look).collect())
    }
}

impl Project {
    /// The files of a component's language in the project, or in its sources' folders.
    pub fn inputs(&self, component: &str) -> Snapshot {
        let (recipe, mut walk) = (&self.recipes[component], WalkBuilder::new(&self.folder));
        if let Recipe::Sources(_, sources) = recipe {
            for folder in sources.iter().filter_map(|source| Path::new(source).parent()) {
                walk.add(self.folder.join(folder));
            }
        }
        // A project may well be in a folder that some repository above it ignores.
        walk.parents(false).git_global(false).require_git(false);
        walk.filter_entry(|entry| !NOT_SOURCES.iter().any(|name| entry.file_name() == *name));
        let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
        Snapshot::of(paths.filter(|path| reads(recipe, path)))
    }

    /// An input that was written after the component was, if Weir knows its language.
    pub fn newer_input(&self, component: &str) -> Option<PathBuf> {
        let Recipe::Sources(..) = self.recipes[component] else { return None };
        let built = self.path(component).metadata().ok()?.modified().ok()?;
        let (path, _) = self.inputs(component).0.into_iter().find(|(_, (at, _))| *at > built)?;
        Some(path.strip_prefix(&self.folder).unwrap_or(&path).to_owned())
    }
}

fn reads(recipe: &Recipe, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_one_of = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match recipe {
        Recipe::Sources(Language::Rust, _) => is_one_of(&[".rs", "Cargo.toml", "Cargo.lock"]),
        Recipe::Sources(Language::Python, _) => is_one_of(&[".py", "requirements.txt"]),
        Recipe::Sources(Language::JavaScript | Language::TypeScript, _) => {
            is_one_of(&[".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".json"])
        }
        Recipe::Sources(Language::Go, _) => is_one_of(&[".go", "go.mod", "go.sum"]),
        Recipe::Sources(Language::C, _) => is_one_of(&[".c", ".h", ".inc"]),
        Recipe::Run(..) if name == "CMakeLists.txt" => true,
        Recipe::Run(..) => {
            !is_one_of(&[".wasm", ".part", ".o", ".jsonl", ".csv", ".txt", ".log", ".out", "~"])
        }
    }
}
