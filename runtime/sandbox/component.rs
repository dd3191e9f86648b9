//! Loads components, links them, and asks which functions they have.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime::component::{HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Engine, Store, UpdateDeadline};

use weir_model::guest::{Function, FunctionKind, Limits};
use weir_model::quota::Account;

use crate::bindings::Functions;
use crate::bindings::exports::weir::guest::catalog;
use crate::compile::{self, Compiler};
use crate::guest_context::GuestContext;
use crate::instance_binding::InstanceBinding;
use crate::seed::Seed;
use crate::ticker::Ticker;
use crate::trap::explain;
use crate::usage::Usage;
use crate::wasi;

/// The most that one import call, or one result, may copy out of a guest.
const MAX_COPY_BYTES: usize = 64 << 20;

/// The most WASI streams and pollables that a guest may hold open.
const MAX_HANDLES: usize = 1000;

/// The limit on a component's function names and features together, and what each counts beside its bytes.
const MAX_CATALOG_BYTES: usize = 64 << 10;
const CATALOG_TEXT_OVERHEAD: usize = 16;

/// What all the components of a process share.
pub struct Sandbox {
    engine: Engine,
    linker: Linker<GuestContext>,
    compiler: Compiler,
    ticker: Arc<Ticker>,
}

/// Compiled and linked code, ready to be instantiated.
pub struct Component {
    pub(super) linked: InstancePre<GuestContext>,
    functions: Vec<Function>,
    /// The SHA-256 of the component's file, in hex.
    pub digest: String,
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

    /// Compiles and links the component in a file. `limits` apply while the component lists its functions.
    pub fn load(&self, path: &Path, limits: Limits) -> Result<Component> {
        self.link(&path.display().to_string(), &compile::read_wasm(path)?, limits, &Arc::default())
    }

    /// As [`Self::load`], given the file's bytes. Errors call the file `name`, and `account` is charged for
    /// the memory that listing the functions takes.
    pub fn link(
        &self,
        name: &str,
        wasm: &[u8],
        limits: Limits,
        account: &Arc<Account>,
    ) -> Result<Component> {
        let compiled = self.compiler.load(&self.engine, name, wasm)?;
        let linked = self.linker.instantiate_pre(&compiled).map_err(|error| {
            anyhow!("{name} needs more than Weir offers, which is weir:guest 1.1 and WASI 0.2: {error:#}")
        })?;
        let mut component = Component {
            linked,
            functions: Vec::new(),
            digest: compile::digest(wasm),
            ticker: self.ticker.clone(),
        };
        component.functions = component
            .read_catalog(InstanceBinding {
                limits,
                usage: Usage::new(account.clone()).into(),
                ..InstanceBinding::default()
            })
            .with_context(|| format!("cannot list the functions of {name}"))?;
        Ok(component)
    }

    /// Deletes the cached machine code that `is_stale` picks, given the component's digest and the code's
    /// age.
    pub fn prune(&self, is_stale: impl Fn(&str, Duration) -> bool) {
        self.compiler.prune(is_stale);
    }
}

impl Component {
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Starts an instance only to ask which functions the component has.
    fn read_catalog(&self, binding: InstanceBinding) -> Result<Vec<Function>> {
        let catalog = catalog::GuestIndices::new(&self.linked).map_err(|error| {
            anyhow!("it is not a Weir component ({error}); build it with a Weir SDK")
        })?;
        let _ticking = self.ticker.keep_ticking();
        let (mut store, instance) = self.instantiate(binding, rand::random())?;
        let listed =
            catalog.load(&mut store, &instance)?.call_functions(&mut store).map_err(explain)?;
        ensure!(!listed.is_empty(), "it exports none");
        let texts =
            listed.iter().flat_map(|function| function.features.iter().chain([&function.name]));
        ensure!(
            texts.map(|text| text.len() + CATALOG_TEXT_OVERHEAD).sum::<usize>()
                <= MAX_CATALOG_BYTES,
            "their names and features are over the limit of {MAX_CATALOG_BYTES} bytes"
        );
        let functions =
            listed.into_iter().filter_map(|catalog::Function { name, kind, features }| {
                let kind = match kind.as_str() {
                    "processor" => FunctionKind::Processor,
                    "aggregator" => FunctionKind::Aggregator,
                    "scalar" => FunctionKind::Scalar,
                    // A later release of Weir may add kinds, which this release ignores.
                    _ => return None,
                };
                Some(Function { name, kind, features })
            });
        Ok(functions.collect())
    }

    /// Starts an instance in a wasmtime store of its own, since a trap ruins the whole store.
    pub(super) fn instantiate(
        &self,
        binding: InstanceBinding,
        seed: Seed,
    ) -> Result<(Store<GuestContext>, Instance)> {
        let mut store = Store::new(self.linked.engine(), GuestContext::new(binding, seed));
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
