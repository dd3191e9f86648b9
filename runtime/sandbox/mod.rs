//! Runs strangers' code. This is the only folder that names wasmtime.
//!
//! A [`Sandbox`] compiles a file into a [`Component`], from which each task makes its own
//! [`Processor`]s. A guest reaches the world only through the [`Host`] it is given and what it
//! emits, and nothing that it hands over is trusted.

mod bindings;
mod compile;
mod component;
mod imports;
mod journal;
mod limits;
mod processor;
mod ticker;
mod wasi;

pub use compile::{COMPILE_COMMAND, Compiler, compile_in_this_process};
pub use component::{Component, Function, Sandbox};
pub use imports::{Host, Page, StepConfig, TimerKind};
pub use journal::{Journal, Metric};
pub use limits::{Limits, Throttle};
pub use processor::{Binding, Inputs, Processor};
