//! Weir runs stream processors that are compiled to WebAssembly components. The host owns
//! partitions, state, time and commits; a processor owns only its business logic.
//!
//! To run an application inside your own program, begin with [`Builder`]; `examples/embedded.rs` does.
//! Weir logs through `tracing`.
//!
//! `docs/architecture.md` shows how the modules fit. Each one imports only from those listed after
//! it here.

#![deny(missing_docs)]

mod cli;
mod library;

mod api;

mod hosting;
mod private;
mod project;

mod node;

mod task;

mod operators;

mod sql;

mod topology;

mod expr;

mod codec;

mod format;
mod log;
mod sandbox;
mod state;

mod quota;

mod record;

pub use api::{
    InputStatus, NodeStatus, Page, Query, RecordCounts, Restored, Row, StandbyStatus, Status,
    TaskStatus,
};
pub use cli::main;
pub use library::{App, Builder, Error};
pub use node::State;
