//! Unpacks the SDKs, the templates and the WIT, which are embedded in the binary.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use wit_bindgen_core::WorldGenerator;

use weir_plan::Language;

use super::files::write_if_changed;
use super::module::{self, WIT};

/// The folder under `.weir/` that the SDKs are unpacked into.
pub const SDK_FOLDER: &str = "sdk";

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/guest-sdk");

/// Returns the path and contents of each file under a folder of `guest-sdk/`. Paths start at that folder.
pub fn embedded_files(folder: &str) -> Vec<(&'static Path, &'static [u8])> {
    let mut unvisited = Vec::from_iter(EMBEDDED.get_dir(folder));
    let mut files = Vec::new();
    while let Some(next) = unvisited.pop() {
        unvisited.extend(next.dirs());
        for file in next.files() {
            if let Ok(path) = file.path().strip_prefix(folder) {
                files.push((path, file.contents()));
            }
        }
    }
    files
}

pub fn unpack_wit(weir_folder: &Path) -> Result<()> {
    write_if_changed(&weir_folder.join(SDK_FOLDER).join("wit/guest.wit"), WIT.as_bytes())
}

/// Updates a project's copy of a language's SDK, and of the WIT, to this release.
pub fn unpack_sdk(weir_folder: &Path, language: Language) -> Result<()> {
    let name = match language {
        Language::Rust => "rust",
        Language::Python => "python",
        Language::JavaScript | Language::TypeScript => "javascript",
        Language::Go => "go",
        Language::C => "c",
    };
    let folder = weir_folder.join(SDK_FOLDER).join(name);
    let mut current = HashSet::new();
    for (path, contents) in embedded_files(name) {
        let contents =
            if language == Language::Rust { &expand_bindings(contents)? } else { contents };
        write_if_changed(&folder.join(path), contents)?;
        current.insert(folder.join(path));
    }
    // Files that another release has left are removed, because Go and C would compile them.
    for entry in ignore::WalkBuilder::new(&folder).standard_filters(false).build() {
        let path = entry?.into_path();
        if path.is_file() && !current.contains(&path) {
            fs::remove_file(path)?;
        }
    }
    unpack_wit(weir_folder)
}

/// Expands wit-bindgen's macro in a file of the Rust SDK, and removes the macro from the SDK's dependencies.
/// Compiling the macro would take most of a project's first build.
fn expand_bindings(file: &[u8]) -> Result<Vec<u8>> {
    const MACRO_CALL: &str =
        r#"wit_bindgen::generate!({ path: "../../wit", world: "functions" });"#;
    let text = str::from_utf8(file)?.replace(r#"features = ["macros", "#, "features = [");
    if !text.contains(MACRO_CALL) {
        return Ok(text.into());
    }
    let (mut resolve, world) = module::functions_world()?;
    let mut files = wit_bindgen_core::Files::default();
    wit_bindgen_rust::Opts::default().build().generate(&mut resolve, world, &mut files)?;
    let code = String::from_iter(files.iter().map(|(_, code)| String::from_utf8_lossy(code)));
    Ok(text.replace(MACRO_CALL, &code).into())
}
