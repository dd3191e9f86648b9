//! Finds a Rust toolchain that can build for WebAssembly, or installs one.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::project::job::BuildJob;
use crate::project::tools::{Prerequisite, capture, command_in, run};

pub const TARGET: &str = "wasm32-unknown-unknown";
const CONDA_PINS: [&str; 2] = ["rust=1.96", "rust-std-wasm32-unknown-unknown=1.96"];

const CARGO: Prerequisite = Prerequisite {
    program: "cargo",
    version_arg: "--version",
    name: "Rust",
    min_version: (1, 95),
    download_url: "https://rustup.rs",
};

/// Runs cargo and rustc in a crate's folder.
pub struct Toolchain {
    /// The crate's folder.
    pub folder: PathBuf,
    /// The folder of the programs that Weir installed. `None` means that those on the `PATH` are used.
    bin: Option<PathBuf>,
}

impl Toolchain {
    /// Uses the toolchain on the `PATH` if it can build for Wasm. Otherwise installs one from conda-forge,
    /// if micromamba is available.
    pub fn find(job: &BuildJob) -> Result<Self> {
        let folder = job.source_folder();
        let Err(error) = CARGO.check().and_then(|()| check_target(&folder)) else {
            return Ok(Self { folder, bin: None });
        };
        if Command::new("micromamba").arg("--version").output().is_err() {
            return Err(error);
        }
        let tools = job.tools.ensure_installed("rust", &CONDA_PINS.join(" "), |folder| {
            tracing::info!("micromamba is fetching it, since {error}");
            let mut micromamba = command_in(folder, "micromamba");
            micromamba.args(["create", "--yes", "--quiet", "--override-channels"]);
            micromamba.args(["-c", "conda-forge"]);
            run(micromamba.arg("--prefix").arg(folder.join("env")).args(CONDA_PINS))
        })?;
        Ok(Self { folder, bin: Some(tools.join("env/bin")) })
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        let Some(bin) = &self.bin else { return Ok(command_in(&self.folder, program)) };
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&path)))?;
        let mut command = command_in(&self.folder, bin.join(program));
        command.env("PATH", path);
        Ok(command)
    }
}

fn check_target(folder: &Path) -> Result<()> {
    let mut rustc = command_in(folder, "rustc");
    let libraries = capture(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(libraries.trim()).is_dir() {
        bail!("this Rust lacks the target {TARGET}; add it with `rustup target add {TARGET}`");
    }
    Ok(())
}
