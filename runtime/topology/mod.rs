//! From a manifest's text to a checked plan. Nothing here does I/O.
//!
//! [`Manifest::parse`] finds every mistake that the text alone shows. [`Plan::new`] adds what the
//! components offer, inserts repartitions and cuts the graph at them. [`Layout::new`] adds the
//! partition counts of the source topics.

mod cut;
mod draw;
mod graph;
mod layout;
mod manifest;
mod plan;
mod planner;
mod problem;
mod values;

pub use layout::Layout;
pub use manifest::Manifest;
pub use plan::{
    Input, InputKind, Node, NodeKind, OnError, Plan, Process, Source, Start, Subtopology,
};
pub use problem::Invalid;

#[cfg(test)]
mod tests;
