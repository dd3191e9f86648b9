//! What all operators are built on: their traits, and the batches that pass between them.

pub(crate) mod blame;
pub(crate) mod flow;
pub(crate) mod guest_functions;
pub(crate) mod operator;
pub(crate) mod per_record;
pub(crate) mod shared_timers;
pub(crate) mod timeline;
