//! Write Weir processors in Rust.
//!
//! A processor is a function from a [`Record`] and a [`Context`] to a [`Result`]. It may emit any
//! number of records, and [`export!`] gives it the name that a manifest calls it by.
//!
//! ```
//! use weir_sdk::{Context, Record, Result};
//!
//! fn shout(record: Record, cx: &Context) -> Result {
//!     let text = record.text()?.unwrap_or_default();
//!     cx.emit(record.with_value(&text.to_uppercase()));
//!     Ok(())
//! }
//!
//! weir_sdk::export! { "shout" => shout }
//! # fn main() {}
//! ```
//!
//! The host may replace the running instance between any two records, so what must last belongs in
//! a [`Store`] or in [`Timers`]. These commit together with the output. An error or a panic undoes
//! everything that the record did, and the record then meets the manifest's `on-error` policy.
//!
//! ```
//! use weir_sdk::{Context, Record, Result};
//!
//! fn count(record: Record, cx: &Context) -> Result {
//!     let key = record.key().ok_or("the record has no key")?;
//!     let counts = cx.store::<u64>("counts")?;
//!     let total = counts.get(key)?.unwrap_or(0) + 1;
//!     counts.put(key, &total)?;
//!     cx.emit(record.with_json(&total)?);
//!     Ok(())
//! }
//!
//! weir_sdk::export! { "count" => count }
//! # fn main() {}
//! ```
//!
//! Build the crate as a `cdylib`, with `cargo build --release --target wasm32-unknown-unknown`.

#![deny(missing_docs)]
// A native build serves lints, docs and unit tests. It has no host to call the entry points.
#![cfg_attr(not(target_family = "wasm"), allow(dead_code))]

mod batch;
mod bindings;
mod component;
mod context;
mod error;
mod export;
mod handles;
mod headers;
mod instance;
mod json;
mod outbox;
mod record;
mod scan;
mod store;
mod timers;

pub use context::{Context, Level};
pub use error::{Error, Result};
#[doc(hidden)]
pub use export::Export;
pub use record::Record;
pub use store::{RawStore, Store};
pub use timers::{Timer, TimerKind, Timers};
