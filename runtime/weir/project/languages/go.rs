//! Go, by its own toolchain.

use anyhow::Result;

use crate::project::Job;
use crate::project::tools::{Prerequisite, run};

const GO: Prerequisite = Prerequisite {
    program: "go",
    asking: "version",
    name: "Go",
    least: (1, 24),
    from: "https://go.dev/dl",
};

pub fn build(job: &Job) -> Result<()> {
    GO.check()?;
    let mut go = GO.command(&job.source_folder());
    go.env("GOOS", "wasip1").env("GOARCH", "wasm");
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s"]);
    run(go.arg("-o").arg(&job.output))
}
