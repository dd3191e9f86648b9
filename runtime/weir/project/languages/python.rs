//! Builds Python with componentize-py, which a script in the SDK runs.

use std::path::PathBuf;

use anyhow::Result;

use crate::project::job::BuildJob;
use crate::project::tools::{Prerequisite, run};

/// The SDK patches a leak in exactly this release of componentize-py.
const COMPONENTIZE_PY: &str = "componentize-py==0.25.1";

const PYTHON: Prerequisite = Prerequisite {
    program: "python3",
    version_arg: "--version",
    name: "Python",
    min_version: (3, 9),
    download_url: "https://www.python.org/downloads",
};

pub fn build(job: &BuildJob) -> Result<()> {
    PYTHON.check()?;
    let tools = ensure_wheel(job, COMPONENTIZE_PY)?;
    let mut python = PYTHON.command(job.folder);
    python.arg("-B").arg(job.sdk_path("python/toolchain/build.py")).arg("--tools").arg(tools);
    run(python
        .arg("--wit")
        .arg(job.sdk_path("wit"))
        .arg("--")
        .arg(job.main_source())
        .arg(&job.output))
}

/// Installs a tool from PyPI, and returns its folder. No virtual environment is used, because some
/// systems' Python cannot create one.
pub fn ensure_wheel(job: &BuildJob, pin: &str) -> Result<PathBuf> {
    let name = pin.split('=').next().unwrap_or(pin);
    job.tools.ensure_installed(name, pin, |folder| {
        PYTHON.check()?;
        let pip = || {
            let mut python = PYTHON.command(folder);
            python.args(["-m", "pip"]).env("PIP_ROOT_USER_ACTION", "ignore");
            python
        };
        anyhow::ensure!(
            pip().arg("--version").output()?.status.success(),
            "this Python has no pip; install it with your package manager, as in `apt install python3-pip`"
        );
        let flags = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-compile"];
        run(pip().arg("install").args(flags).arg("--target").arg(folder).arg(pin))
    })
}
