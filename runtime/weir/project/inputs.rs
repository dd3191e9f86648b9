//! Which files a build reads, and whether they have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::WalkBuilder;

use weir_plan::{Language, Recipe};

use super::build::Project;

/// The folders that toolchains and Weir write to. They hold no sources, even if no `.gitignore` says so.
const NOT_SOURCES: [&str; 4] = ["node_modules", "target", "__pycache__", "weir-data"];

/// The stamps of some files, by path. Two sets differ if a file was written, added or removed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FileStamps(BTreeMap<PathBuf, FileStamp>);

#[derive(Clone, PartialEq, Eq)]
struct FileStamp {
    modified: SystemTime,
    bytes: u64,
}

impl FileStamps {
    /// Reads the present stamps of some files. A path that is not a file is left out.
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let read_stamp = |path: PathBuf| {
            let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((path, FileStamp { modified: metadata.modified().ok()?, bytes: metadata.len() }))
        };
        Self(paths.into_iter().filter_map(read_stamp).collect())
    }
}

impl Project {
    /// Returns the stamps of the files that a component's build may read. These are the files of its
    /// language, in the project's folder or in the folders of its sources.
    pub fn inputs(&self, component: &str) -> FileStamps {
        let recipe = &self.recipes[component];
        let mut walk = WalkBuilder::new(&self.folder);
        if let Recipe::Sources(_, sources) = recipe {
            for folder in sources.iter().filter_map(|source| Path::new(source).parent()) {
                walk.add(self.folder.join(folder));
            }
        }
        // Only the project's own ignore files count, since a repository above may ignore the whole project.
        walk.parents(false).git_global(false).require_git(false);
        walk.filter_entry(|entry| !NOT_SOURCES.iter().any(|name| entry.file_name() == *name));
        let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
        FileStamps::of(paths.filter(|path| is_input(recipe, path)))
    }

    /// Returns an input that was written after the component. Returns `None` for a component that the
    /// user's own program builds, since Weir can only guess at its inputs.
    pub fn newer_input(&self, component: &str) -> Option<PathBuf> {
        let Recipe::Sources(..) = self.recipes[component] else { return None };
        let built = self.path(component).metadata().ok()?.modified().ok()?;
        let (path, _) =
            self.inputs(component).0.into_iter().find(|(_, stamp)| stamp.modified > built)?;
        Some(path.strip_prefix(&self.folder).unwrap_or(&path).to_owned())
    }
}

/// Whether a recipe's build may read a file, to judge by the file's name.
fn is_input(recipe: &Recipe, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match recipe {
        Recipe::Sources(Language::Rust, _) => ends_with_any(&[".rs", "Cargo.toml", "Cargo.lock"]),
        Recipe::Sources(Language::Python, _) => ends_with_any(&[".py", "requirements.txt"]),
        Recipe::Sources(Language::JavaScript | Language::TypeScript, _) => {
            ends_with_any(&[".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".json"])
        }
        Recipe::Sources(Language::Go, _) => ends_with_any(&[".go", "go.mod", "go.sum"]),
        Recipe::Sources(Language::C, _) => ends_with_any(&[".c", ".h", ".inc"]),
        Recipe::Run(..) if name == "CMakeLists.txt" => true,
        Recipe::Run(..) => {
            !ends_with_any(&[".wasm", ".part", ".o", ".jsonl", ".csv", ".txt", ".log", ".out", "~"])
        }
    }
}
