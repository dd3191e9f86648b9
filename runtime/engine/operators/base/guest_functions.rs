//! The guests that one node runs, each started when it is first called.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::expr::Guests;
use weir_plan::OperatorSpec;
use weir_sandbox::{Binding, Component, Function, Instance};

use super::blame::Fatal;

/// Makes instances of a step's component.
#[derive(Clone)]
pub struct Launcher {
    pub component: Arc<Component>,
    pub binding: Binding,
    /// Those that expressions call by number.
    pub functions: Vec<Function>,
}

#[derive(Default)]
pub struct Functions {
    launcher: Option<Launcher>,
    /// By name, each with whether it has been called since the savepoint.
    running: HashMap<String, (Instance, bool), foldhash::fast::RandomState>,
}

impl Launcher {
    pub fn new(operator: &OperatorSpec, guest: Option<(Arc<Component>, Binding)>) -> Option<Self> {
        let functions = operator.guest.iter().flat_map(|guest| guest.functions.clone()).collect();
        guest.map(|(component, binding)| Self { component, binding, functions })
    }
}

impl Functions {
    pub fn new(launcher: Option<Launcher>) -> Self {
        Self { launcher, ..Self::default() }
    }

    pub fn numbered(&mut self, number: usize) -> Result<&mut Instance> {
        let launcher = self.launcher.as_ref().context("the step has no component")?;
        instance(&mut self.running, launcher, &launcher.functions[number].name)
    }

    pub fn named(&mut self, name: &str) -> Result<&mut Instance> {
        let launcher = self.launcher.as_ref().context("the step has no component")?;
        instance(&mut self.running, launcher, name)
    }

    /// Guest memory cannot be rolled back, so a guest that saw an undone batch goes.
    pub fn end_batch(&mut self, kept: bool) {
        self.running.retain(|_, (instance, called)| {
            instance.end_batch();
            !std::mem::take(called) || (kept && !instance.is_worn())
        });
    }
}

fn instance<'a>(
    running: &'a mut HashMap<String, (Instance, bool), foldhash::fast::RandomState>,
    Launcher { component, binding, .. }: &Launcher,
    name: &str,
) -> Result<&'a mut Instance> {
    if running.get(name).is_none_or(|(instance, _)| instance.is_outlived()) {
        running.remove(name);
        let started = Instance::new(component, name, binding.clone());
        let started = started
            .with_context(|| Fatal(format!("step `{}` cannot start", binding.config.step)))?;
        running.insert(name.to_owned(), (started, false));
    }
    let (instance, called) = running.get_mut(name).context("the guest did not start")?;
    if !std::mem::replace(called, true) {
        instance.begin_batch();
    }
    Ok(instance)
}

impl Guests for Functions {
    fn call(&mut self, function: usize, value: &[u8]) -> Result<String> {
        self.numbered(function)?.evaluate(value)
    }
}
