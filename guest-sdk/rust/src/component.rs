//! The entry points that the host calls.

use std::cell::{Cell, RefCell};
use std::panic::{self, PanicHookInfo};

use crate::bindings::aggregator::{Folded, Work};
use crate::bindings::processor::Inputs;
use crate::bindings::types::Strings;
use crate::bindings::{aggregator, catalog, log, migration, processor, scalar, timers};
use crate::error::describe;
use crate::export::{Export, Function};
use crate::instance::Handler;
use crate::migration::{OnMigrate, migrate};
use crate::{Result, TimerKind};

unsafe extern "Rust" {
    /// Defined in the user's crate, with this signature, by `export!`.
    safe fn weir_sdk_exports() -> Vec<Export>;
}

thread_local! {
    /// The one function that `open` bound this instance to.
    static BOUND: RefCell<Option<Function>> = const { RefCell::new(None) };
    static MIGRATE: Cell<Option<OnMigrate>> = const { Cell::new(None) };
}

pub struct Component;

impl catalog::Guest for Component {
    fn functions() -> Vec<catalog::Function> {
        let entry = |export: Export| catalog::Function {
            name: export.name.into(),
            kind: export.kind.into(),
            features: export.features,
        };
        weir_sdk_exports().into_iter().map(entry).collect()
    }
}

impl processor::Guest for Component {
    fn open(name: String) -> Result<(), String> {
        bind("processor", &name)
    }

    fn process(inputs: Inputs) -> Result<u32, String> {
        with_processor(|handler| handler.process(&inputs))
    }

    fn fire(kind: timers::TimerKind, timers: Inputs) -> Result<u32, String> {
        let kind = match kind {
            timers::TimerKind::EventTime => TimerKind::EventTime,
            timers::TimerKind::ProcessingTime => TimerKind::ProcessingTime,
        };
        with_processor(|handler| handler.fire(kind, &timers))
    }
}

impl migration::Guest for Component {
    fn migrate(entries: migration::Entries) -> Result<migration::Migrated, String> {
        migrate(MIGRATE.get().ok_or("the processor has no `migrate`")?, &entries).map_err(describe)
    }
}

impl aggregator::Guest for Component {
    fn open(name: String) -> Result<(), String> {
        bind("aggregator", &name)
    }

    fn fold(work: Work) -> Result<Folded, String> {
        BOUND.with_borrow(|bound| match bound {
            Some(Function::Aggregator(fold)) => fold(&work).map_err(describe),
            _ => Err("no aggregator has been opened".into()),
        })
    }
}

impl scalar::Guest for Component {
    fn open(name: String) -> Result<(), String> {
        bind("scalar", &name)
    }

    fn call(values: Strings) -> Result<Strings, String> {
        BOUND.with_borrow(|bound| match bound {
            Some(Function::Scalar(call)) => call(&values).map_err(describe),
            _ => Err("no scalar has been opened".into()),
        })
    }
}

fn bind(kind: &str, name: &str) -> Result<(), String> {
    panic::set_hook(Box::new(report_panic));
    let mut exports = weir_sdk_exports().into_iter();
    let export = exports.find(|export| export.kind == kind && export.name == name);
    let export = export.ok_or_else(|| format!("no {kind} is exported as `{name}`"))?;
    MIGRATE.set(export.migrate);
    BOUND.set(Some((export.open)().map_err(describe)?));
    Ok(())
}

fn with_processor(call: impl FnOnce(&mut dyn Handler) -> Result<u32>) -> Result<u32, String> {
    BOUND.with_borrow_mut(|bound| match bound {
        Some(Function::Processor(handler)) => call(&mut **handler).map_err(describe),
        _ => Err("no processor has been opened".into()),
    })
}

/// Without this the user would see only the `unreachable` instruction that ends a panic.
fn report_panic(panic: &PanicHookInfo) {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let message = panic.payload_as_str().unwrap_or("no message");
    log::abort(&format!("panicked{place}: {message}"));
}
