//! On files and on the embedded log.

mod api;
mod bad_input;
mod commands;
mod damage;
mod edits;
mod event_time;
pub mod folder;
pub mod handmade;
mod hostile;
mod journal;
mod limits;
mod on_error;
mod operating;
mod pipes;
mod plugins;
mod privacy;
mod sharing;
mod signals;
mod sources;
mod state;
mod timers;
mod topologies;
pub mod wasi;
