//! A loaded application: its manifest, its plan and its compiled components.
//!
//! `definition.rs` reads the manifest or SQL from disk.

pub(crate) mod definition;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use indexmap::IndexMap;

use weir_log::Unavailable;
use weir_model::codec::SchemaRegistry;
use weir_model::quota::{Account, OverQuota};
use weir_plan::{Manifest, Plan};
use weir_sandbox::{Component, Instance, InstanceBinding, Limits, Sandbox, Usage, thread_cpu};

use self::definition::Definition;

/// How much CPU time all of an application's guests together may take to start.
const MAX_START_CPU: Duration = Duration::from_secs(60);

pub struct Application {
    /// Planned as if every topic had one partition. A run plans again, for the partitions that it finds.
    pub plan: Plan,
    pub manifest: Manifest,
    /// The compiled components, by their paths in the manifest.
    pub components: IndexMap<String, Arc<Component>>,
    pub registry: SchemaRegistry,
}

impl Application {
    /// Reads the application's files from disk, and then does as [`Self::new`].
    pub fn load(
        definition: &Definition,
        name: Option<&str>,
        sandbox: &Sandbox,
        registry: &SchemaRegistry,
    ) -> Result<Self> {
        Self::new(
            definition.manifest(name, registry)?,
            registry,
            &Arc::default(),
            |file, limits| sandbox.load(&definition.folder().join(file), limits).map(Arc::new),
        )
    }

    /// Plans the application, and starts each of its guests once to check that the guest can start. `load`
    /// returns the component for a path in the manifest. Any error is `Invalid`, unless a quota or an
    /// outage is to blame.
    pub fn new(
        manifest: Manifest,
        registry: &SchemaRegistry,
        account: &Arc<Account>,
        mut load: impl FnMut(&str, Limits) -> Result<Arc<Component>>,
    ) -> Result<Self> {
        // `load_components` turns every error into `Invalid`, so a transient error is kept aside.
        let mut transient_error = None;
        let components = manifest.load_components(|file, limits| {
            load(file, limits).map_err(|error| {
                let message = anyhow!("{error:#}");
                transient_error = if is_transient(&error) { Some(error) } else { None };
                message
            })
        });
        let components = components.map_err(|invalid| transient_error.unwrap_or(invalid.into()))?;
        let plan = Plan::new(&manifest, |file| components[file].functions(), |_| 1)?;

        let began = thread_cpu();
        for (name, guest, functions) in plan.guests() {
            for function in functions {
                let binding = InstanceBinding {
                    config: guest.config.clone(),
                    limits: guest.limits,
                    usage: Arc::new(Usage::new(account.clone())),
                    ..InstanceBinding::default()
                };
                let journal = binding.journal.clone();
                let started = Instance::new(&components[&guest.component], function, binding)
                    .and_then(|_| {
                        ensure!(
                            thread_cpu() - began < MAX_START_CPU,
                            "the steps together take over a minute"
                        );
                        Ok(())
                    });
                if let Err(error) = started {
                    journal.lock().publish_lines(name, 0);
                    ensure!(!is_transient(&error), error);
                    bail!(manifest.step_start_error(name, &error));
                }
            }
        }
        Ok(Self { plan, manifest, components, registry: registry.clone() })
    }
}

/// Whether an error comes from a quota or an outage, and not from a fault in the application.
fn is_transient(error: &Error) -> bool {
    error.is::<OverQuota>() || error.is::<Unavailable>()
}
