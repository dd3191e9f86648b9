//! Rust, by cargo.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::project::Job;
use crate::project::tools::{Prerequisite, capture, program_in, run};

const TARGET: &str = "wasm32-unknown-unknown";
const CONDA_PINS: [&str; 2] = ["rust=1.96", "rust-std-wasm32-unknown-unknown=1.96"];

const CARGO: Prerequisite = Prerequisite {
    program: "cargo",
    asking: "--version",
    name: "Rust",
    least: (1, 95),
    from: "https://rustup.rs",
};

/// A line of cargo's report that tells of something built.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn build(job: &Job) -> Result<()> {
    let mut cargo = cargo(job)?;
    cargo.args(["build", "--release", "--lib", "--message-format=json-render-diagnostics"]);
    let report = capture(cargo.args(["--target", TARGET]))?;
    let artifacts = report.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    let module = files.rfind(|file| file.extension().is_some_and(|it| it == "wasm"));
    let module =
        module.context("cargo made no module; put `crate-type = [\"cdylib\"]` under `[lib]`")?;
    std::fs::copy(module, &job.output)?;
    Ok(())
}

/// The machine's own if it can build for Wasm, and else one from conda-forge.
fn cargo(job: &Job) -> Result<Command> {
    let Err(lack) = CARGO.check().and_then(|()| check_target(&job.source_folder())) else {
        return Ok(CARGO.command(&job.source_folder()));
    };
    if Command::new("micromamba").arg("--version").output().is_err() {
        return Err(lack);
    }
    let tools = job.tools.provide("rust", &CONDA_PINS.join(" "), |folder| {
        tracing::info!("micromamba is fetching it, since {lack}");
        let mut micromamba = program_in(folder, "micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        run(micromamba.arg("--prefix").arg(folder.join("env")).args(CONDA_PINS))
    })?;
    let (bin, path) = (tools.join("env/bin"), env::var_os("PATH").unwrap_or_default());
    let mut cargo = program_in(&job.source_folder(), bin.join("cargo"));
    cargo.env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?);
    Ok(cargo)
}

fn check_target(folder: &Path) -> Result<()> {
    let mut rustc = program_in(folder, "rustc");
    let libraries = capture(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(libraries.trim()).is_dir() {
        bail!("this Rust lacks the target {TARGET}; add it with `rustup target add {TARGET}`");
    }
    Ok(())
}
