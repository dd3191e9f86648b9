//! Weir runs stream processors that are compiled to WebAssembly components. The host owns
//! partitions, state, time and commits; a processor owns only its business logic.
//!
//! To run an application inside your own program, begin with [`Builder`]; `examples/embedded.rs` does.
//! Weir logs through `tracing`.
//!
//! This crate holds hosting, the HTTP API, projects and the command line. `docs/architecture.md` shows
//! the crates beneath it.

#![deny(missing_docs)]

mod api;
mod cli;
mod hosting;
mod library;
mod project;

pub use api::{
    InputStatus, NodeStatus, Page, Query, RecordCounts, Restored, Row, StandbyStatus, Status,
    TaskStatus,
};
pub use cli::main;
pub use library::{App, Builder, Error};
pub use weir_engine::node::State;
