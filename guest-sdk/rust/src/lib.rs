//! Write Weir processors, aggregators and scalar functions in Rust.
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
//! everything that the record did, and the record is then handled by the manifest's `on-error`
//! policy.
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
//! A manifest's expressions can call Rust too: an [`Aggregator`] in a step's `aggregate`, and a
//! scalar function anywhere. The latter is a plain function over serde types.
//!
//! ```
//! fn domain(email: String) -> weir_sdk::Result<String> {
//!     let (_, domain) = email.rsplit_once('@').ok_or("the address has no @")?;
//!     Ok(domain.to_lowercase())
//! }
//!
//! weir_sdk::export! { scalar "domain" => domain }
//! # fn main() {}
//! ```
//!
//! Build the crate as a `cdylib`, with `cargo build --release --target wasm32-unknown-unknown`.

#![deny(missing_docs)]
// A native build serves lints, docs and unit tests. It has no host to call the entry points.
#![cfg_attr(not(target_family = "wasm"), allow(dead_code))]

mod aggregator;
mod arguments;
mod batch;
mod bindings;
mod cache;
mod component;
mod config;
mod context;
mod error;
mod export;
mod fold;
mod handles;
mod headers;
mod instance;
mod json;
mod migration;
mod outbox;
mod record;
mod scalar;
mod scan;
mod store;
mod stores;
mod strings;
mod table;
mod timers;

pub use aggregator::{Aggregator, Merge, Retract};
pub use config::config;
pub use context::{Context, Level};
pub use error::{Error, Result};
#[doc(hidden)]
pub use export::{Export, Implemented, Unimplemented};
pub use migration::Entry;
pub use record::Record;
pub use store::{RawStore, Store};
pub use table::Table;
pub use timers::{Timer, TimerKind, Timers};
