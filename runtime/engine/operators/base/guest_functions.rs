//! The guests that one operator runs. Each guest's instance starts when it is first called.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::expr::GuestCaller;
use weir_model::record::Strings;
use weir_plan::OperatorSpec;
use weir_sandbox::{Component, Function, Instance, InstanceBinding};

use super::blame::Fatal;

/// All that is needed to start instances of a step's component.
#[derive(Clone)]
pub struct GuestLauncher {
    pub component: Arc<Component>,
    pub binding: InstanceBinding,
    /// The functions that expressions call, by the number that expressions use.
    pub functions: Vec<Function>,
}

/// The running instances of one operator's guests.
#[derive(Default)]
pub struct GuestInstances {
    launcher: Option<GuestLauncher>,
    /// For each of the launcher's functions, whether it can read typed arguments.
    reads_typed: Vec<bool>,
    running: RunningGuests,
}

/// The running instances, by function name.
type RunningGuests = HashMap<String, RunningGuest, foldhash::fast::RandomState>;

struct RunningGuest {
    instance: Instance,
    /// Whether the instance has been called in this batch.
    was_called: bool,
}

impl GuestLauncher {
    pub fn new(
        operator: &OperatorSpec,
        guest: Option<(Arc<Component>, InstanceBinding)>,
    ) -> Option<Self> {
        let functions = operator.guest.iter().flat_map(|guest| guest.functions.clone()).collect();
        guest.map(|(component, binding)| Self { component, binding, functions })
    }
}

impl GuestInstances {
    pub fn new(launcher: Option<GuestLauncher>) -> Self {
        let functions = launcher.iter().flat_map(|launcher| &launcher.functions);
        let reads_typed = functions.map(|it| it.has_feature("typed-arguments")).collect();
        Self { launcher, reads_typed, ..Self::default() }
    }

    pub fn numbered(&mut self, number: usize) -> Result<&mut Instance> {
        let launcher = self.launcher.as_ref().context("the step has no component")?;
        instance(&mut self.running, launcher, &launcher.functions[number].name)
    }

    pub fn named(&mut self, name: &str) -> Result<&mut Instance> {
        let launcher = self.launcher.as_ref().context("the step has no component")?;
        instance(&mut self.running, launcher, name)
    }

    /// Calls the function that decodes or encodes a topic's values, which is its operator's only function.
    pub fn convert(&mut self, json: &str) -> Result<String> {
        let (answer, _) = self.call(0, Strings::from_iter([json.as_bytes()]))?.into_parts();
        String::from_utf8(answer).context("the guest's result is not UTF-8")
    }

    /// Drops each instance that took part in an undone batch, because guest memory cannot be rolled back.
    /// Also drops the instances that are worn out.
    pub fn end_batch(&mut self, kept: bool) {
        self.running.retain(|_, guest| {
            guest.instance.end_batch();
            let was_called = std::mem::take(&mut guest.was_called);
            !was_called || (kept && !guest.instance.is_near_memory_limit())
        });
    }
}

/// The instance of the function `name`, which is started if need be.
fn instance<'a>(
    running: &'a mut RunningGuests,
    GuestLauncher { component, binding, .. }: &GuestLauncher,
    name: &str,
) -> Result<&'a mut Instance> {
    if running.get(name).is_none_or(|guest| guest.instance.is_stale()) {
        running.remove(name);
        let instance = Instance::new(component, name, binding.clone())
            .with_context(|| Fatal(format!("step `{}` cannot start", binding.config.step)))?;
        running.insert(name.to_owned(), RunningGuest { instance, was_called: false });
    }
    let guest = running.get_mut(name).context("the guest did not start")?;
    if !guest.was_called {
        guest.was_called = true;
        guest.instance.begin_batch();
    }
    Ok(&mut guest.instance)
}

impl GuestCaller for GuestInstances {
    /// A transcript has JSON, which people can read, and which any component can be given again.
    fn takes_typed_arguments(&self, function: usize) -> bool {
        self.reads_typed[function]
            && self.launcher.as_ref().is_some_and(|launcher| !launcher.binding.env.is_recording())
    }

    fn call(&mut self, function: usize, values: Strings) -> Result<Strings> {
        self.numbered(function)?.evaluate(values)
    }
}
