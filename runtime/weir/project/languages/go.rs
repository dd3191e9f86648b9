//! Builds Go with the machine's Go toolchain.

use anyhow::Result;

use crate::project::job::BuildJob;
use crate::project::tools::{Prerequisite, run};

const GO: Prerequisite = Prerequisite {
    program: "go",
    version_arg: "version",
    name: "Go",
    min_version: (1, 24),
    download_url: "https://go.dev/dl",
};

pub fn build(job: &BuildJob) -> Result<()> {
    GO.check()?;
    let mut go = GO.command(&job.source_folder());
    go.env("GOOS", "wasip1").env("GOARCH", "wasm");
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s"]);
    run(go.arg("-o").arg(&job.output))
}
