//! Writes a project's files safely, and prepares its `.weir/` folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The folder in a project where Weir keeps its own files.
pub const WEIR_FOLDER: &str = ".weir";

/// Returns a project's `.weir/` folder. Creates the folder if need be, and makes git ignore it.
pub fn ensure_weir_folder(project_folder: &Path) -> Result<PathBuf> {
    let weir_folder = project_folder.join(WEIR_FOLDER);
    write_if_changed(&weir_folder.join(".gitignore"), b"*\n")?;
    Ok(weir_folder)
}

/// Leaves a file alone if it already has these contents, so that no toolchain sees a change and rebuilds.
pub fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    write_atomically(path, contents)
}

/// Writes a temporary file and renames it, because another process may be reading the old file.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(".part");
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&temporary, contents)?;
        fs::rename(&temporary, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
