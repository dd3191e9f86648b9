//! The SDKs, the templates and the WIT, which travel inside the binary.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use wit_bindgen_core::WorldGenerator;

use weir_plan::Language;

use super::module::{self, WIT};

pub const SDK_FOLDER: &str = "sdk";

static BUNDLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/guest-sdk");

/// Each file under a folder of `guest-sdk/`, with its path from there.
pub fn files(folder: &str) -> Vec<(&'static Path, &'static [u8])> {
    let (mut folders, mut files) = (Vec::from_iter(BUNDLE.get_dir(folder)), Vec::new());
    while let Some(next) = folders.pop() {
        folders.extend(next.dirs());
        files
            .extend(next.files().filter_map(|file| {
                Some((file.path().strip_prefix(folder).ok()?, file.contents()))
            }));
    }
    files
}

pub fn unpack_wit(own: &Path) -> Result<()> {
    refresh(&own.join(SDK_FOLDER).join("wit/guest.wit"), WIT.as_bytes())
}

/// Makes a project's copy of an SDK this release's.
pub fn unpack_sdk(own: &Path, language: Language) -> Result<()> {
    let name = match language {
        Language::Rust => "rust",
        Language::Python => "python",
        Language::JavaScript | Language::TypeScript => "javascript",
        Language::Go => "go",
        Language::C => "c",
    };
    let (folder, mut current) = (own.join(SDK_FOLDER).join(name), HashSet::new());
    for (path, contents) in files(name) {
        let contents =
            if language == Language::Rust { &expand_bindings(contents)? } else { contents };
        refresh(&folder.join(path), contents)?;
        current.insert(folder.join(path));
    }
    // Go and C would compile a file that another release has left.
    for entry in ignore::WalkBuilder::new(&folder).standard_filters(false).build() {
        let path = entry?.into_path();
        if path.is_file() && !current.contains(&path) {
            fs::remove_file(path)?;
        }
    }
    unpack_wit(own)
}

/// Does the work of wit-bindgen's macro, and takes that out of the Rust SDK's dependencies. Compiling it
/// would take most of a project's first build.
fn expand_bindings(file: &[u8]) -> Result<Vec<u8>> {
    const CALL: &str = r#"wit_bindgen::generate!({ path: "../../wit", world: "functions" });"#;
    let text = str::from_utf8(file)?.replace(r#"features = ["macros", "#, "features = [");
    if !text.contains(CALL) {
        return Ok(text.into());
    }
    let ((mut resolve, world), mut files) = (module::functions()?, Default::default());
    wit_bindgen_rust::Opts::default().build().generate(&mut resolve, world, &mut files)?;
    let code = String::from_iter(files.iter().map(|(_, code)| String::from_utf8_lossy(code)));
    Ok(text.replace(CALL, &code).into())
}

/// Leaves a file alone if it is as it should be, so that no toolchain takes it for new.
pub fn refresh(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    super::replace(path, contents)
}
