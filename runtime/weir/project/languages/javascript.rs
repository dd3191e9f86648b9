//! Builds JavaScript and TypeScript. A script in the SDK bundles the sources, checks their types, and adds
//! the JavaScript engine.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::project::job::BuildJob;
use crate::project::tools::{Prerequisite, run};

const NODE: Prerequisite = Prerequisite {
    program: "node",
    version_arg: "--version",
    name: "Node.js",
    min_version: (20, 0),
    download_url: "https://nodejs.org",
};

const NPM: Prerequisite = Prerequisite { program: "npm", name: "npm", min_version: (9, 0), ..NODE };

/// If a project has one of these files, its `node_modules` belongs to a package manager other than npm.
const OTHER_LOCK_FILES: [&str; 4] = ["yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"];

pub fn build(job: &BuildJob) -> Result<()> {
    NODE.check()?;
    let pins = fs::read_to_string(job.sdk_path("javascript/package.json"))?;
    let tools = job.tools.ensure_installed("javascript", &pins, |folder| {
        fs::write(folder.join("package.json"), &pins)?;
        npm_install(folder)
    })?;
    install_dependencies(job)?;
    let mut node = NODE.command(job.folder);
    run(node
        .arg(job.sdk_path("javascript/build/main.js"))
        .arg(job.main_source())
        .arg(&job.output)
        .arg(tools))
}

/// Installs the dependencies of the `package.json` that is nearest to the source, within the project. Does
/// nothing if npm has installed them since that file changed, or if another package manager has.
fn install_dependencies(job: &BuildJob) -> Result<()> {
    let start = job.source_folder();
    let mut candidates = start.ancestors().take_while(|folder| folder.starts_with(job.folder));
    let Some(folder) = candidates.find(|folder| folder.join("package.json").is_file()) else {
        return Ok(());
    };
    let modified =
        |file: &str| folder.join(file).metadata().and_then(|metadata| metadata.modified()).ok();
    let has_other_manager = OTHER_LOCK_FILES.iter().any(|lock| modified(lock).is_some())
        && modified("node_modules").is_some();
    if has_other_manager
        || modified("node_modules/.package-lock.json")
            >= modified("package.json").max(modified("package-lock.json"))
        || !has_dependencies(&folder.join("package.json"))
    {
        return Ok(());
    }
    npm_install(folder)
}

/// Whether a `package.json` lists any dependency. An unreadable file counts, so that npm reports the error.
fn has_dependencies(package: &Path) -> bool {
    let read = || serde_json::from_slice::<serde_json::Value>(&fs::read(package).ok()?).ok();
    let lists = |json: &serde_json::Value, key| {
        json[key].as_object().is_some_and(|packages| !packages.is_empty())
    };
    read().is_none_or(|json| lists(&json, "dependencies") || lists(&json, "devDependencies"))
}

/// Runs `npm install` without packages' install scripts. Those build native code, which no guest can use.
fn npm_install(folder: &Path) -> Result<()> {
    NPM.check()?;
    let flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    run(NPM.command(folder).arg("install").args(flags))
}
