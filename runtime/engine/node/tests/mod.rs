//! Whole applications with a real guest, log and store, stepped by hand.

mod operators;
mod processors;
mod queries;
mod rig;
mod simulation;
