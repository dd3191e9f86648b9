//! An application read from disk: its plan and its compiled components.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use indexmap::IndexMap;

use crate::log::Unavailable;
use crate::quota::{Account, OverQuota};
use crate::sandbox::{Binding, Component, Instance, Limits, Sandbox, Usage, thread_cpu};
use crate::topology::{Invalid, Manifest, NodeKind, Plan};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const MAX_START: Duration = Duration::from_secs(60);

pub struct Application {
    /// For topics that all have as many partitions.
    pub plan: Plan,
    pub manifest: Manifest,
    pub(super) components: IndexMap<String, Arc<Component>>,
}

impl Application {
    /// Reads a manifest, or a folder's `app.toml`, and starts each guest that it calls once.
    pub fn load(path: &Path, name: Option<&str>, sandbox: &Sandbox) -> Result<Self> {
        let (path, text) = Self::read(path)?;
        Self::parse(&path, &text, name, sandbox)
    }

    /// The path and the text of a manifest, or of a folder's.
    pub fn read(path: &Path) -> Result<(PathBuf, String), Invalid> {
        let path = if path.is_dir() { path.join("app.toml") } else { path.to_owned() };
        let shown = path.display().to_string();
        let text = read_text(&path).map_err(|error| {
            Invalid(format!(
                "cannot read {shown}: {error}; name a manifest, or a folder that holds app.toml"
            ))
        })?;
        Ok((path, text))
    }

    /// As [`Self::load`], given the text of the manifest at `path`.
    pub fn parse(path: &Path, text: &str, name: Option<&str>, sandbox: &Sandbox) -> Result<Self> {
        let mut manifest = Manifest::parse(&path.display().to_string(), text)?;
        if let Some(name) = name {
            manifest.rename(name).map_err(|error| Invalid(format!("--name: {error}")))?;
        }
        let folder = path.parent().unwrap_or(path);
        Self::new(manifest, &Arc::default(), |file, limits| {
            sandbox.load(&folder.join(file), limits).map(Arc::new)
        })
    }

    /// `load` gives the component that the manifest calls by a name. An error is [`Invalid`], unless it
    /// is down to how things stand.
    pub fn new(
        manifest: Manifest,
        account: &Arc<Account>,
        mut load: impl FnMut(&str, Limits) -> Result<Arc<Component>>,
    ) -> Result<Self> {
        let mut circumstance = None;
        let is_circumstance = |error: &Error| error.is::<OverQuota>() || error.is::<Unavailable>();
        let components = manifest.load_components(|file, limits| {
            load(file, limits).map_err(|error| {
                let told = anyhow!("{error:#}");
                circumstance = Some(error).filter(is_circumstance);
                told
            })
        });
        let components = components.map_err(|invalid| circumstance.unwrap_or(invalid.into()))?;
        let plan = Plan::new(&manifest, |file| components[file].functions(), |_| 1)?;

        let began = thread_cpu();
        for (node, guest) in plan.nodes().filter_map(|node| Some((node, node.guest.as_ref()?))) {
            let called = node.calls().into_iter().map(|function| &guest.functions[function].name);
            let processor = if let NodeKind::Process(process) = &node.kind {
                Some(&process.function)
            } else {
                None
            };
            for function in called.chain(processor) {
                let binding = Binding {
                    config: guest.config.clone(),
                    limits: guest.limits,
                    usage: Arc::new(Usage::new(account.clone())),
                    ..Binding::default()
                };
                let journal = binding.journal.clone();
                let started = Instance::new(&components[&guest.component], function, binding)
                    .and_then(|_| {
                        ensure!(
                            thread_cpu() - began < MAX_START,
                            "the steps together take over a minute"
                        );
                        Ok(())
                    });
                if let Err(error) = started {
                    journal.lock().publish_lines(&node.name, 0);
                    ensure!(!is_circumstance(&error), error);
                    bail!(manifest.refuse_step(&node.name, &error));
                }
            }
        }
        Ok(Self { plan, manifest, components })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let file = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(std::fs::File::open(path)?);
    file.take(MAX_MANIFEST_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_MANIFEST_BYTES, "it is over the limit of 1 MiB");
    Ok(text)
}
