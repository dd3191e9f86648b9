//! The operators that keep no state.

pub(crate) mod encode;
pub(crate) mod explode;
pub(crate) mod transform;
