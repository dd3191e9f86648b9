//! Rust, by cargo.

mod paths;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::project::tools::{Prerequisite, capture, program_in, run};
use crate::project::{Job, module};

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

/// Runs cargo and rustc in a crate's folder.
struct Toolchain {
    folder: PathBuf,
    /// Holds the programs, unless they are the machine's own.
    bin: Option<PathBuf>,
}

pub fn build(job: &Job) -> Result<()> {
    let toolchain = Toolchain::find(job)?;
    let mut cargo = toolchain.command("cargo")?;
    cargo.args(["build", "--release", "--lib", "--message-format=json-render-diagnostics"]);
    paths::keep_out(&toolchain, &mut cargo)?;
    let report = capture(cargo.args(["--target", TARGET]))?;
    let artifacts = report.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    let built = files.rfind(|file| file.extension().is_some_and(|it| it == "wasm"));
    let built =
        built.context("cargo made no module; put `crate-type = [\"cdylib\"]` under `[lib]`")?;
    // Debug data names the project's folder, and the sandbox has no use for it.
    Ok(fs::write(&job.output, module::without_debug_data(&fs::read(built)?)?)?)
}

impl Toolchain {
    /// The machine's own if it can build for Wasm, and else one from conda-forge.
    fn find(job: &Job) -> Result<Self> {
        let folder = job.source_folder();
        let Err(lack) = CARGO.check().and_then(|()| check_target(&folder)) else {
            return Ok(Self { folder, bin: None });
        };
        if Command::new("micromamba").arg("--version").output().is_err() {
            return Err(lack);
        }
        let tools = job.tools.provide("rust", &CONDA_PINS.join(" "), |folder| {
            tracing::info!("micromamba is fetching it, since {lack}");
            let mut micromamba = program_in(folder, "micromamba");
            micromamba.args(["create", "--yes", "--quiet", "--override-channels"]);
            micromamba.args(["-c", "conda-forge"]);
            run(micromamba.arg("--prefix").arg(folder.join("env")).args(CONDA_PINS))
        })?;
        Ok(Self { folder, bin: Some(tools.join("env/bin")) })
    }

    fn command(&self, program: &str) -> Result<Command> {
        let Some(bin) = &self.bin else { return Ok(program_in(&self.folder, program)) };
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&path)))?;
        let mut command = program_in(&self.folder, bin.join(program));
        command.env("PATH", path);
        Ok(command)
    }
}

fn check_target(folder: &Path) -> Result<()> {
    let mut rustc = program_in(folder, "rustc");
    let libraries = capture(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(libraries.trim()).is_dir() {
        bail!("this Rust lacks the target {TARGET}; add it with `rustup target add {TARGET}`");
    }
    Ok(())
}
