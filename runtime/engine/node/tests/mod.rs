//! Tests of whole applications, with a real guest, log and store, on one thread.
//!
//! `operators.rs` and `processors.rs` check that results do not depend on batch sizes or restarts.
//! `queries.rs` checks interactive queries. All three run on `rig.rs`. `simulation/` checks exactly-once
//! processing on three nodes, under faults.

mod operators;
mod processors;
mod queries;
mod rig;
mod simulation;
