//! Loads components, links them, and asks which functions they have.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime::component::{HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Engine, Store, UpdateDeadline};

use super::bindings::Functions;
use super::bindings::exports::weir::guest::catalog;
use super::compile::{self, Compiler};
use super::imports::Guest;
use super::instance::{Binding, explain};
use super::limits::Limits;
use super::ticker::Ticker;
use super::wasi;

/// The most that one import call, or one result, may copy out of a guest.
const MAX_COPY_BYTES: usize = 64 << 20;

/// The most WASI streams and pollables that a guest may hold open.
const MAX_HANDLES: usize = 1000;

/// What all the components of a process share.
pub struct Sandbox {
    engine: Engine,
    linker: Linker<Guest>,
    compiler: Compiler,
    ticker: Arc<Ticker>,
}

/// One entry of a component's catalog.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub kind: FunctionKind,
    pub features: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Processor,
    Aggregator,
    Scalar,
}

impl Function {
    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|own| own == feature)
    }
}

/// Compiled and linked code, ready to be instantiated.
pub struct Component {
    pub(super) linked: InstancePre<Guest>,
    functions: Vec<Function>,
    pub(super) ticker: Arc<Ticker>,
}

impl Sandbox {
    pub fn new(compiler: Compiler) -> Result<Self> {
        let engine = compile::engine()?;
        let mut linker = Linker::new(&engine);
        wasi::link(&mut linker)?;
        Functions::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        let ticker = Ticker::start(engine.clone())?;
        Ok(Self { engine, linker, compiler, ticker })
    }

    /// `limits` hold while it lists its functions.
    pub fn load(&self, path: &Path, limits: Limits) -> Result<Component> {
        let compiled = self.compiler.load(&self.engine, path)?;
        let linked = self.linker.instantiate_pre(&compiled).map_err(|error| {
            anyhow!(
                "{} needs more than Weir offers, which is weir:guest 1.0 and WASI 0.2: {error:#}",
                path.display()
            )
        })?;
        let mut component =
            Component { linked, functions: Vec::new(), ticker: self.ticker.clone() };
        component.functions = component
            .read_catalog(limits)
            .with_context(|| format!("cannot list the functions of {}", path.display()))?;
        Ok(component)
    }
}

impl Component {
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    fn read_catalog(&self, limits: Limits) -> Result<Vec<Function>> {
        let catalog = catalog::GuestIndices::new(&self.linked).map_err(|error| {
            anyhow!("it is not a Weir component ({error}); build it with a Weir SDK")
        })?;
        let _running = self.ticker.run();
        let (mut store, instance) = self.instantiate(Binding { limits, ..Binding::default() })?;
        let listed =
            catalog.load(&mut store, &instance)?.call_functions(&mut store).map_err(explain)?;
        ensure!(!listed.is_empty(), "it exports none");
        let functions =
            listed.into_iter().filter_map(|catalog::Function { name, kind, features }| {
                let kind = match kind.as_str() {
                    "processor" => FunctionKind::Processor,
                    "aggregator" => FunctionKind::Aggregator,
                    "scalar" => FunctionKind::Scalar,
                    // For a later release.
                    _ => return None,
                };
                Some(Function { name, kind, features })
            });
        Ok(functions.collect())
    }

    /// Each instance has a store of its own, since a trap ruins the whole store.
    pub(super) fn instantiate(&self, binding: Binding) -> Result<(Store<Guest>, Instance)> {
        let mut store = Store::new(self.linked.engine(), Guest::new(binding));
        store.data_mut().table.set_max_capacity(MAX_HANDLES);
        store.set_max_component_handles(MAX_HANDLES);
        store.set_hostcall_fuel(MAX_COPY_BYTES);
        store.limiter(|guest| &mut guest.meter);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().meter.tick().map_err(wasmtime::Error::from_anyhow)?;
            Ok(UpdateDeadline::Continue(1))
        });
        store.set_epoch_deadline(1);
        let instance = self.linked.instantiate(&mut store).map_err(explain)?;
        Ok((store, instance))
    }
}
