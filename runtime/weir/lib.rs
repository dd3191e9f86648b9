//! Weir runs stream processors that are compiled to WebAssembly components. The host owns
//! partitions, state, time and commits; a processor owns only its business logic.
//!
//! To run an application inside your own program, begin with [`Builder`], as `examples/embedded.rs` does.
//! Weir logs through `tracing`.
//!
//! This is the top crate. `docs/architecture.md` shows the crates beneath it.
//!
//! | Module | Holds |
//! |---|---|
//! | `library` | The public API for running one application inside another program |
//! | `cli` | The `weir` command |
//! | `api` | The HTTP API and its client |
//! | `hosting` | The tenants and deployed applications of `weir serve` |
//! | `project` | Creating a user's project, and building its components |

#![deny(missing_docs)]

mod api;
mod cli;
mod hosting;
mod library;
mod project;

pub use weir_engine::node::State;

pub use self::api::{
    InputStatus, NodeStatus, Page, Query, RecordCounts, Restored, Row, StandbyStatus, Status,
    TaskStatus,
};
pub use self::cli::main;
pub use self::library::{App, Builder, Error};
