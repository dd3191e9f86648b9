//! An application read from disk: its plan and its compiled components.

pub(crate) mod definition;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use indexmap::IndexMap;

use weir_log::Unavailable;
use weir_model::codec::Registry;
use weir_model::quota::{Account, OverQuota};
use weir_plan::{Manifest, Plan};
use weir_sandbox::{Binding, Component, Instance, Limits, Sandbox, Usage, thread_cpu};

use self::definition::Definition;

const MAX_START: Duration = Duration::from_secs(60);

pub struct Application {
    /// For topics that all have as many partitions.
    pub plan: Plan,
    pub manifest: Manifest,
    pub components: IndexMap<String, Arc<Component>>,
    pub registry: Registry,
}

impl Application {
    /// Reads its files from disk, and starts each guest that it calls once.
    pub fn load(
        definition: &Definition,
        name: Option<&str>,
        sandbox: &Sandbox,
        registry: &Registry,
    ) -> Result<Self> {
        Self::new(
            definition.manifest(name, registry)?,
            registry,
            &Arc::default(),
            |file, limits| sandbox.load(&definition.folder().join(file), limits).map(Arc::new),
        )
    }

    /// `load` gives the component that the manifest calls by a name. An error is `Invalid`, unless it
    /// is down to how things stand.
    pub fn new(
        manifest: Manifest,
        registry: &Registry,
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
        for (name, guest, functions) in plan.guests() {
            for function in functions {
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
                    journal.lock().publish_lines(name, 0);
                    ensure!(!is_circumstance(&error), error);
                    bail!(manifest.refuse_step(name, &error));
                }
            }
        }
        Ok(Self { plan, manifest, components, registry: registry.clone() })
    }
}
