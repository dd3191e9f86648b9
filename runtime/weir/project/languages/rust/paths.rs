//! Keeps the user's folder names out of a Rust module, in which every possible panic names its source file.
//!
//! Cargo gives rustc the workspace's own files by relative paths, and all others by absolute ones.
//! The absolute paths are shortened to begin at their crate's folder, as in `serde_json-1.0.157/src/de.rs`.
//! The workspace's folder is in none of the flags, so projects that share a target folder still share their
//! compiled dependencies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::toolchain::{TARGET, Toolchain};
use crate::project::tools::capture;

/// What `cargo metadata` prints.
#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    manifest_path: PathBuf,
    /// The registry or repository that the package comes from. `None` for a package that is given by path.
    source: Option<String>,
}

/// Makes a `cargo build` command shorten the paths, without losing the flags that the user gives rustc.
pub fn add_remap_flags(toolchain: &Toolchain, build: &mut Command) -> Result<()> {
    let flags = remap_flags(toolchain)?;
    // Cargo takes rustc's flags from only the first of these places that has any: CARGO_ENCODED_RUSTFLAGS,
    // RUSTFLAGS, the `target` tables of its configuration, and the `build` table.
    if let Some(user_flags) = flags_in_environment() {
        build.env("CARGO_ENCODED_RUSTFLAGS", [user_flags, flags].concat().join("\x1f"));
    } else {
        let flags = [displaced_build_flags(&toolchain.folder), flags].concat();
        // Cargo adds the flags of a matching `cfg` to those of the target's own table.
        let key = r#"target.'cfg(all(target_family = "wasm"))'.rustflags"#;
        build.arg("--config").arg(format!("{key} = {}", toml::Value::from(flags)));
    }
    Ok(())
}

/// Returns a `--remap-path-prefix` flag for each folder that rustc sees by an absolute path.
fn remap_flags(toolchain: &Toolchain) -> Result<Vec<String>> {
    let mut cargo = toolchain.command("cargo")?;
    cargo.args(["metadata", "--format-version=1", "--filter-platform", TARGET]);
    let metadata: Metadata =
        serde_json::from_str(&capture(&mut cargo)?).context("cannot read cargo's metadata")?;
    let sysroot = capture(toolchain.command("rustc")?.args(["--print", "sysroot"]))?;

    // If two prefixes match a path, rustc uses the later flag. The sorted map puts the longer prefix later.
    let mut prefixes = BTreeMap::from([
        (Path::new(sysroot.trim()), "rust"),
        (&metadata.target_directory, "target"),
    ]);
    for Package { manifest_path, source } in &metadata.packages {
        let has_absolute_path =
            source.is_some() || !manifest_path.starts_with(&metadata.workspace_root);
        if has_absolute_path && let Some(above_crate) = manifest_path.ancestors().nth(2) {
            prefixes.insert(above_crate, "");
        }
    }
    let flag = |(from, to): (&Path, _)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(prefixes.into_iter().map(flag).collect())
}

fn flags_in_environment() -> Option<Vec<String>> {
    match env::var("CARGO_ENCODED_RUSTFLAGS") {
        Ok(flags) => Some(flags.split_terminator('\x1f').map(String::from).collect()),
        Err(_) => env::var("RUSTFLAGS").ok().map(|flags| words(&flags)),
    }
}

/// Returns the user's `build.rustflags`, if they are in force. Cargo ignores them once Weir adds flags under
/// `target`, so Weir must repeat them there.
fn displaced_build_flags(folder: &Path) -> Vec<String> {
    let configs = read_configs(folder);
    let mut targets =
        configs.iter().filter_map(|config| config.get("target")?.as_table()).flatten();
    if targets.any(|(name, table)| name.contains("wasm") && table.get("rustflags").is_some())
        || env::var_os("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS").is_some()
    {
        return Vec::new();
    }
    let mut flags = Vec::new();
    for value in configs.iter().rev().filter_map(|config| config.get("build")?.get("rustflags")) {
        match value.as_str() {
            Some(text) => flags = words(text),
            None => flags.extend(value.clone().try_into::<Vec<String>>().unwrap_or_default()),
        }
    }
    flags.extend(words(&env::var("CARGO_BUILD_RUSTFLAGS").unwrap_or_default()));
    flags
}

/// Reads cargo's configuration files, the nearest first. An unreadable file is skipped: cargo reports it.
fn read_configs(folder: &Path) -> Vec<toml::Table> {
    let mut folders = Vec::from_iter(folder.ancestors().map(|folder| folder.join(".cargo")));
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(dirs::home_dir()?.join(".cargo")));
    if let Some(home) = home
        && !folders.contains(&home)
    {
        folders.push(home);
    }
    let read = |folder: PathBuf| {
        let mut names = ["config", "config.toml"].into_iter();
        names.find_map(|name| fs::read_to_string(folder.join(name)).ok())?.parse().ok()
    };
    folders.into_iter().filter_map(read).collect()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}
