//! JavaScript and TypeScript. The SDK's own script bundles, checks types, and adds the engine.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::project::Job;
use crate::project::tools::{Prerequisite, run};

const NODE: Prerequisite = Prerequisite {
    program: "node",
    asking: "--version",
    name: "Node.js",
    least: (20, 0),
    from: "https://nodejs.org",
};

const NPM: Prerequisite = Prerequisite { program: "npm", name: "npm", least: (9, 0), ..NODE };

/// With one of these, `node_modules` is another package manager's.
const OTHER_LOCK_FILES: [&str; 4] = ["yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"];

pub fn build(job: &Job) -> Result<()> {
    NODE.check()?;
    let pins = fs::read_to_string(job.sdk("javascript/package.json"))?;
    let tools = job.tools.provide("javascript", &pins, |folder| {
        fs::write(folder.join("package.json"), &pins)?;
        install(folder)
    })?;
    install_dependencies(job)?;
    let mut node = NODE.command(job.folder);
    run(node.arg(job.sdk("javascript/build/main.js")).arg(job.source()).arg(&job.output).arg(tools))
}

/// Those of the nearest `package.json` in the project, unless npm has done so since that changed.
fn install_dependencies(job: &Job) -> Result<()> {
    let start = job.source_folder();
    let mut within = start.ancestors().take_while(|folder| folder.starts_with(job.folder));
    let Some(folder) = within.find(|folder| folder.join("package.json").is_file()) else {
        return Ok(());
    };
    let written = |file: &str| folder.join(file).metadata().and_then(|it| it.modified()).ok();
    let is_foreign = OTHER_LOCK_FILES.iter().any(|lock| written(lock).is_some())
        && written("node_modules").is_some();
    if is_foreign
        || written("node_modules/.package-lock.json")
            >= written("package.json").max(written("package-lock.json"))
        || !lists_any(&folder.join("package.json"))
    {
        return Ok(());
    }
    install(folder)
}

/// One that cannot be read is for npm to explain.
fn lists_any(package: &Path) -> bool {
    let read = || serde_json::from_slice::<serde_json::Value>(&fs::read(package).ok()?).ok();
    let lists =
        |json: &serde_json::Value, key| json[key].as_object().is_some_and(|it| !it.is_empty());
    read().is_none_or(|json| lists(&json, "dependencies") || lists(&json, "devDependencies"))
}

/// Packages' install scripts are for native code, which no guest can use.
fn install(folder: &Path) -> Result<()> {
    NPM.check()?;
    let flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    run(NPM.command(folder).arg("install").args(flags))
}
