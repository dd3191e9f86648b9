//! Turns a manifest, or SQL, into a checked [`Plan`]: what Kafka Streams calls a topology. Nothing here
//! does I/O.
//!
//! # Folders
//!
//! Each module imports only from the rows below its own.
//!
//! | Module | Purpose |
//! |---|---|
//! | [`sql`] | Compiles SQL statements to a manifest |
//! | `display`, `compatibility` | Shows a plan to users; checks that a new version can read the old state |
//! | `planner` | Turns a manifest into a plan |
//! | `manifest` | Parses `app.toml`, and checks what the text alone can show |
//! | `topology` | The plan's data, which the engine runs |
//! | `values`, `diagnostics` | Single values of a manifest, such as durations; errors that quote the text |
//!
//! # From text to subtopologies
//!
//! ```toml
//! name = "shop"
//! source.orders = { topic = "orders" }
//! step.totals = { from = "orders", group-by = "customer", aggregate = { total = "sum(amount)" } }
//! sink.out = { from = "totals", topic = "totals" }
//! ```
//!
//! 1. [`Manifest::parse`] reads the TOML, checks that the settings go together, resolves the names in each
//!    `from`, and sorts the steps so that each follows the steps that it reads.
//! 2. [`Plan::new`] is also told which functions each component has, and how many partitions each topic
//!    has. It turns every *step*, which the manifest names, into one or more *operators*. Here `totals`
//!    becomes a transform that sets the key to `customer`, and an aggregate.
//! 3. The aggregate needs all records of a key in one task, but the key has just changed. So the planner
//!    puts a repartition between the two operators.
//! 4. The graph is cut at each repartition. Every piece that stays connected is a [`Subtopology`], which
//!    runs as one task for each partition.
//!
//! ```text
//! subtopology 0:  orders -> Transform -> Repartition -> weir.default.shop.totals.repartition
//! subtopology 1:  weir.default.shop.totals.repartition -> Aggregate -> Sink -> totals
//! ```
//!
//! The aggregate logs its state to the topic `weir.default.shop.totals.changelog`.

mod compatibility;
mod diagnostics;
mod display;
mod manifest;
mod planner;
pub mod sql;
#[cfg(test)]
mod tests;
mod topology;
mod values;

pub use compatibility::layout::StateLayout;
pub use compatibility::{
    Incompatible, check_compatibility, retired_repartitions, rewind_fresh_tables,
};
pub use diagnostics::{Invalid, SourceText};
pub use display::outline::{INPUT_METER_PREFIX, Vertex};
pub use manifest::build::{Language, Recipe};
pub use manifest::{DeclaredTopic, Manifest};
pub use topology::app_version::{AppVersion, DEFAULT_TENANT, Rewind, Sharing, WatermarkReset};
pub use topology::inputs::{
    DEFAULT_MAX_FUTURE, Extraction, Input, InputKind, InputRole, MAX_REPARTITION_WIDTH,
    RepartitionReceiver, Source, StartPosition,
};
pub use topology::on_error::OnError;
pub use topology::operators::{
    AccumulationMode, Aggregate, Cadence, ChangeOutput, Emit, Explode, ForeignKey, GuestSpec, Join,
    JoinKind, KeyFormat, Lookup, NullHandling, OperatorKind, Process, Repartition,
    RepartitionSource, Retention, Sink, SinkFeed, StreamJoin, Table, Transform,
};
pub use topology::windows::{WatermarkHold, Window, WindowGrid, Windows};
pub use topology::{OperatorSpec, Plan, Subtopology, TableRef, late_topic};
pub use values::Name;
