//! What a language's toolchain needs to know in order to build one component.

use std::path::{Path, PathBuf};

use super::files::WEIR_FOLDER;
use super::sdk::SDK_FOLDER;
use super::tools::ToolsFolder;

/// One build of one component.
pub struct BuildJob<'a> {
    /// The project's folder.
    pub folder: &'a Path,
    /// The source files, as the manifest names them. There is at least one, and more only in C.
    pub sources: &'a [String],
    /// The file that the toolchain must write.
    pub output: PathBuf,
    pub tools: ToolsFolder,
}

impl BuildJob<'_> {
    pub fn main_source(&self) -> &str {
        &self.sources[0]
    }

    /// Returns the folder that holds the main source.
    pub fn source_folder(&self) -> PathBuf {
        self.folder.join(Path::new(self.main_source()).parent().unwrap_or(Path::new("")))
    }

    /// Returns the full path of a file or a folder of the unpacked SDKs.
    pub fn sdk_path(&self, path: &str) -> PathBuf {
        self.folder.join(WEIR_FOLDER).join(SDK_FOLDER).join(path)
    }
}
