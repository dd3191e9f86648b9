//! Says why a guest trapped.

use anyhow::Error;
use wasmtime::{Trap, WasmBacktrace};

use weir_model::quota::OverQuota;

use crate::journal::printable;

/// How many of the guest's functions a message names.
const FRAMES_IN_MESSAGE: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Trapped {
    message: String,
    /// The guest's functions, innermost first.
    pub frames: Vec<String>,
}

/// Puts a trap in one line. A trap that the host raised already says why. For any other trap, the guest's
/// innermost functions are the only clue.
pub fn explain(error: wasmtime::Error) -> Error {
    if let Some(&over) = error.downcast_ref::<OverQuota>() {
        return over.into();
    }
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let mut names = Vec::from_iter(frames.iter().filter_map(|frame| frame.func_name()));
    names.dedup();
    let frames = Vec::from_iter(
        names.iter().map(|name| printable(&format!("{:#}", rustc_demangle::demangle(name)))),
    );
    let message = match (error.downcast_ref(), error.downcast_ref::<Trap>()) {
        (Some(wasmtime_wasi::I32Exit(status)), _) => {
            format!("the guest exited with status {status}; a processor must return instead")
        }
        (_, Some(trap)) if frames.is_empty() => trap.to_string(),
        (_, Some(trap)) => {
            format!(
                "{trap} in {}",
                frames[..frames.len().min(FRAMES_IN_MESSAGE)].join(", called by ")
            )
        }
        _ => error.root_cause().to_string(),
    };
    Trapped { message: printable(&message), frames }.into()
}
