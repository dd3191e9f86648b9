//! Runs untrusted WebAssembly. This is the only folder that names wasmtime.
//!
//! A [`Sandbox`] compiles a file into a [`Component`], from which each task makes its own [`Instance`]s. The
//! code that runs in an instance is the *guest*. A guest reaches the outside only through the [`Host`] that
//! it is given and the records that it emits, and nothing that it hands over is trusted.
//!
//! | File | What it holds |
//! |---|---|
//! | `compile.rs`, `component.rs` | Compiling and caching a component; linking it and listing its functions |
//! | `instance.rs`, `instance_binding.rs` | Calls into a guest, and what an instance is given at its start |
//! | `inputs.rs`, `strings.rs` | The arguments and results of those calls |
//! | `imports.rs`, `host.rs` | Calls from a guest, and the trait that serves its state and timers |
//! | `wasi.rs`, `wasi_context.rs` | The part of WASI that a guest may use |
//! | `guest_context.rs` | All that the host keeps for one instance |
//! | `guest_env.rs`, `seed.rs` | The wall clock and the random numbers that guests see |
//! | `meter.rs`, `ticker.rs`, `usage.rs` | Enforcing limits, interrupting a guest, and counting what it uses |
//! | `journal.rs`, `trap.rs` | A guest's log lines and metrics; the message for a trap |
//! | `transcript/` | Recording a guest's failure, and running it again |
//! | `bindings.rs` | The code that is generated from `wit/` |

mod bindings;
mod compile;
mod component;
mod guest_context;
mod guest_env;
mod host;
mod imports;
mod inputs;
mod instance;
mod instance_binding;
mod journal;
mod meter;
mod seed;
mod strings;
mod ticker;
mod transcript;
mod trap;
mod usage;
mod wasi;
mod wasi_context;

pub use weir_model::guest::{Function, FunctionKind, Limits, StepConfig};

pub use self::compile::{
    COMPILE_COMMAND, Compiler, MAX_COMPONENT_BYTES, compile_in_this_process, digest, read_wasm,
};
pub use self::component::{Component, Sandbox};
pub use self::guest_env::GuestEnv;
pub use self::host::{Host, Page, TimerKind};
pub use self::inputs::Inputs;
pub use self::instance::Instance;
pub use self::instance_binding::InstanceBinding;
pub use self::journal::{GUEST_TARGET, Journal, Metric, printable};
pub use self::meter::Throttle;
pub use self::seed::Seed;
pub use self::strings::{AggregatorWork, Operation};
pub use self::transcript::{ReplayOutcome, Transcript};
pub use self::usage::{Usage, thread_cpu};
