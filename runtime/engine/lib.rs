//! Runs a plan: its operators, the tasks that hold them, and the node that feeds and commits the tasks.
//!
//! | Module | What it does |
//! |---|---|
//! | [`operators`] | The running form of each vertex of a plan: processors, aggregates, joins, sinks |
//! | [`task`] | One partition of one subtopology, as a synchronous state machine |
//! | [`restore`] | Opens tasks from their committed offsets and changelogs, and keeps standbys |
//! | [`node`] | The threads that poll the log, run the tasks and commit their work |
//! | [`query`] | Reads committed state for interactive queries |
//! | [`shadow`] | Runs a candidate version beside the live version, and compares their results |
//! | [`capsule`] | Records a guest's failed call, so that the call can be run again elsewhere |
//!
//! Three protocols span these modules. Each is explained, step by step, in the header of one file:
//!
//! - **A commit**, and so exactly-once: `node/commit/mod.rs`.
//! - **A rebalance**: `node/run/driver.rs`.
//! - **A reload**, which takes a running application to a new version: `node/run/reload.rs`.

pub mod capsule;
pub mod node;
pub mod operators;
pub mod query;
pub mod restore;
pub mod shadow;
pub mod task;
