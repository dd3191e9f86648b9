//! Weir runs stream processors that are compiled to WebAssembly components. The host owns
//! partitions, state, time and commits; a processor owns only its business logic.
//!
//! `docs/architecture.md` shows how the modules fit. Each one imports only from those listed after
//! it here.

#![deny(missing_docs)]

mod cli;

mod node;

mod task;

mod operators;

mod topology;

mod expr;

mod format;
mod log;
mod sandbox;
mod state;

mod record;

pub use cli::main;
