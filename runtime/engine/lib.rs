//! Runs a plan: its operators, the tasks that hold them, and the node that feeds and commits those.

pub mod capsule;
pub mod node;
pub mod operators;
pub mod query;
pub mod restore;
pub mod shadow;
pub mod task;
