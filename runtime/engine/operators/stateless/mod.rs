//! The operators that keep no state.
//!
//! - `transform.rs`: filters, selects and re-keys.
//! - `explode.rs`: makes a record of each element of an array.
//! - `encode.rs`: gives records their topic's format.

pub(crate) mod encode;
pub(crate) mod explode;
pub(crate) mod transform;
