//! Runs strangers' code. This is the only folder that names wasmtime.
//!
//! A [`Sandbox`] compiles a file into a [`Component`], from which each task makes its own
//! [`Instance`]s. A guest reaches the world only through the [`Host`] it is given and what it
//! emits, and nothing that it hands over is trusted.

mod bindings;
mod compile;
mod component;
mod guest_env;
mod imports;
mod instance;
mod journal;
mod limits;
mod strings;
mod ticker;
mod transcript;
mod trap;
mod wasi;

pub use compile::{
    COMPILE_COMMAND, Compiler, MAX_COMPONENT_BYTES, compile_in_this_process, digest, read_wasm,
};
pub use component::{Component, Sandbox};
pub use guest_env::{GuestEnv, Seed};
pub use imports::{Host, Page, TimerKind};
pub use instance::{Binding, Inputs, Instance};
pub use journal::{GUEST_TARGET, Journal, Metric, printable};
pub use limits::{Throttle, Usage, thread_cpu};
pub use strings::{Operation, Strings, Work};
pub use transcript::{Replay, Transcript};
pub use weir_model::guest::{Function, FunctionKind, Limits, StepConfig};
