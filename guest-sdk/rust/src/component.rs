//! The entry points that the host calls.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};

use crate::bindings::processor::Inputs;
use crate::bindings::{catalog, log, processor, timers};
use crate::error::describe;
use crate::export::Export;
use crate::instance::Handler;
use crate::{Result, TimerKind};

unsafe extern "Rust" {
    /// Defined in the user's crate, with this signature, by `export!`.
    safe fn weir_sdk_exports() -> Vec<Export>;
}

thread_local! {
    /// The one processor that `open` bound this instance to.
    static BOUND: RefCell<Option<Box<dyn Handler>>> = const { RefCell::new(None) };
}

pub struct Component;

impl catalog::Guest for Component {
    fn functions() -> Vec<catalog::Function> {
        let entry = |export: Export| catalog::Function {
            name: export.name.into(),
            kind: "processor".into(),
            features: if export.handles_timers { vec!["timers".into()] } else { vec![] },
        };
        weir_sdk_exports().into_iter().map(entry).collect()
    }
}

impl processor::Guest for Component {
    fn open(name: String) -> Result<(), String> {
        panic::set_hook(Box::new(report_panic));
        let export = weir_sdk_exports().into_iter().find(|export| export.name == name);
        let export = export.ok_or_else(|| format!("no processor is exported as `{name}`"))?;
        BOUND.set(Some((export.open)().map_err(describe)?));
        Ok(())
    }

    fn process(inputs: Inputs) -> Result<u32, String> {
        with_bound(|handler| handler.process(&inputs))
    }

    fn fire(kind: timers::TimerKind, timers: Inputs) -> Result<u32, String> {
        let kind = match kind {
            timers::TimerKind::EventTime => TimerKind::EventTime,
            timers::TimerKind::ProcessingTime => TimerKind::ProcessingTime,
        };
        with_bound(|handler| handler.fire(kind, &timers))
    }
}

fn with_bound(call: impl FnOnce(&mut dyn Handler) -> Result<u32>) -> Result<u32, String> {
    BOUND.with_borrow_mut(|bound| {
        let handler = bound.as_deref_mut().ok_or("no processor has been opened")?;
        call(handler).map_err(describe)
    })
}

/// Without this the user would see only the `unreachable` instruction that ends a panic.
fn report_panic(panic: &PanicHookInfo) {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let message = panic.payload_as_str().unwrap_or("no message");
    log::abort(&format!("panicked{place}: {message}"));
}
