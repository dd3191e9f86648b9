//! Builds Rust with cargo. `toolchain` finds or installs cargo and rustc, and `paths` keeps this build's
//! folders out of the module.

mod paths;
mod toolchain;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use self::toolchain::{TARGET, Toolchain};
use crate::project::job::BuildJob;
use crate::project::module;
use crate::project::tools::capture;

/// A line of cargo's JSON output that lists the files built for one crate.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn build(job: &BuildJob) -> Result<()> {
    let toolchain = Toolchain::find(job)?;
    let mut cargo = toolchain.command("cargo")?;
    cargo.args(["build", "--release", "--lib", "--message-format=json-render-diagnostics"]);
    paths::add_remap_flags(&toolchain, &mut cargo)?;
    let report = capture(cargo.args(["--target", TARGET]))?;
    let artifacts = report.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    let built = files.rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    let built =
        built.context("cargo made no module; put `crate-type = [\"cdylib\"]` under `[lib]`")?;
    // Debug data names the project's folder, and the sandbox has no use for it.
    Ok(fs::write(&job.output, module::without_debug_data(&fs::read(built)?)?)?)
}
