//! From a manifest's text to a checked plan. Nothing here does I/O.
//!
//! [`Manifest::parse`] finds the mistakes that the text alone shows. [`Plan::new`] adds what the
//! components offer and how many partitions the topics have: the planner turns each step into
//! nodes, with the repartitions that they need, and the graph is then cut at those.

mod compatibility;
mod display;
mod invalid;
mod manifest;
mod planner;
mod source_text;
pub mod sql;
#[cfg(test)]
mod tests;
mod topology;
mod values;

pub use compatibility::layout::Layout;
pub use compatibility::{Incompatible, check_compatibility, refill_tables, retired_repartitions};
pub use display::outline::{INTAKE, Vertex};
pub use invalid::Invalid;
pub use manifest::build::{Language, Recipe};
pub use manifest::{Declared, Manifest};
pub use source_text::Written;
pub use topology::app_version::{AppVersion, DEFAULT_TENANT, Rewind, WatermarkReset};
pub use topology::operators::{
    Aggregate, Cadence, Changes, Emit, Explode, ForeignKey, Guest, Join, JoinKind, KeyFormat,
    Lookup, Mode, Nulls, OperatorKind, Process, Retention, Sink, SinkFeed, StreamJoin, Table,
    Transform,
};
pub use topology::windows::{Grid, WatermarkHold, Window, Windows};
pub use topology::{
    DEFAULT_MAX_FUTURE, Input, InputKind, OnError, OperatorSpec, Plan, Reading, Receiver, Role,
    Source, Start, Subtopology, TableRef, late_topic,
};
pub use values::Name;
