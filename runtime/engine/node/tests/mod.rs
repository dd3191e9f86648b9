//! Tests of whole applications, with a real guest, log and store, on one thread.
//!
//! `operators.rs` and `processors.rs` check that results do not depend on batch sizes or restarts.
//! `queries.rs` checks interactive queries, and `key_groups.rs` which key each entry belongs to. All four run on
//! `rig.rs`. `simulation/` checks exactly-once processing on three nodes, under faults.

mod key_groups;
mod operators;
mod processors;
mod queries;
mod rig;
mod simulation;
