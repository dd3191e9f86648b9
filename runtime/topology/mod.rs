//! From a manifest's text to a checked plan. Nothing here does I/O.
//!
//! [`Manifest::parse`] finds the mistakes that the text alone shows. [`Plan::new`] adds what the
//! components offer and how many partitions the topics have: the planner turns each step into
//! nodes, with the repartitions that they need, and the graph is then cut at those.

mod clauses;
mod compatibility;
mod cut;
mod document;
mod draw;
mod edition;
mod ends;
mod graph;
mod layout;
mod manifest;
mod operations;
mod origins;
mod outline;
mod plan;
mod planner;
mod problem;
mod recipe;
mod rules;
mod text;
mod values;
mod waits;
mod windows;

pub use compatibility::{Incompatible, check_compatibility, refill_tables, retired_repartitions};
pub use edition::{DEFAULT_TENANT, Edition, Rewind, WatermarkReset};
pub use layout::Layout;
pub use manifest::{Declared, Manifest};
pub use operations::*;
pub use outline::{INTAKE, Vertex};
pub use plan::*;
pub use problem::Invalid;
pub use recipe::{Language, Recipe};
pub use text::Written;
pub use values::Name;
pub use windows::{Grid, Hold, Window, Windows};

#[cfg(test)]
mod tests;
