//! Writes a new project from `guest-sdk/templates/`.

use std::path::Path;

use anyhow::{Result, ensure};

use weir_plan::Language;

use super::files::{ensure_weir_folder, write_atomically};
use super::sdk;

/// Writes a project into a folder that is absent or has only hidden files. No file is overwritten.
pub fn create(folder: &Path, name: &str, language: Language) -> Result<()> {
    let (template, source) = match language {
        Language::Rust => ("rust", "Cargo.toml"),
        Language::Python => ("python", "app.py"),
        Language::JavaScript => ("javascript", "app.js"),
        Language::TypeScript => ("typescript", "app.ts"),
        Language::Go => ("go", "go.mod"),
        Language::C => ("c", "app.c"),
    };
    let mut present = std::fs::read_dir(folder).into_iter().flatten().flatten();
    ensure!(
        !folder.is_file()
            && present.all(|entry| entry.file_name().as_encoded_bytes().starts_with(b".")),
        "{} already exists, and is not an empty folder; choose another name",
        folder.display()
    );
    let files =
        ["common", template].map(|part| sdk::embedded_files(&format!("templates/{part}"))).concat();
    for (path, contents) in files {
        // The suffix keeps tools from taking a template for part of this repository.
        let path = folder.join(path.to_string_lossy().trim_end_matches(".in"));
        let text = str::from_utf8(contents)?.replace("{{name}}", name);
        if !path.exists() {
            write_atomically(&path, text.replace("{{source}}", source).as_bytes())?;
        }
    }
    // The SDK is unpacked at once, so that an editor finds it before the first build.
    sdk::unpack_sdk(&ensure_weir_folder(folder)?, language)
}
