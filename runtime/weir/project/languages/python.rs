//! Python, by componentize-py. The SDK's own script does the rest.

use std::path::PathBuf;

use anyhow::Result;

use crate::project::Job;
use crate::project::tools::{Prerequisite, run};

/// The SDK mends a leak in exactly this release.
const COMPONENTIZE_PY: &str = "componentize-py==0.25.1";

const PYTHON: Prerequisite = Prerequisite {
    program: "python3",
    asking: "--version",
    name: "Python",
    least: (3, 9),
    from: "https://www.python.org/downloads",
};

pub fn build(job: &Job) -> Result<()> {
    PYTHON.check()?;
    let tools = provide_wheel(job, COMPONENTIZE_PY)?;
    let mut python = PYTHON.command(job.folder);
    python.arg("-B").arg(job.sdk("python/toolchain/build.py")).arg("--tools").arg(tools);
    run(python.arg("--wit").arg(job.sdk("wit")).arg("--").arg(job.source()).arg(&job.output))
}

/// Installs a tool from PyPI, and returns its folder. That takes no virtual environment, which
/// some systems' Python cannot make.
pub fn provide_wheel(job: &Job, pin: &str) -> Result<PathBuf> {
    let name = pin.split('=').next().unwrap_or(pin);
    job.tools.provide(name, pin, |folder| {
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
