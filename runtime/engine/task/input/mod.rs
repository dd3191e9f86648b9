//! A task's inputs: fetched records, their decoding, and the order in which they are taken.

pub(crate) mod chunk;
pub(crate) mod decoder;
pub(crate) mod feed;
pub(crate) mod idleness;
pub(crate) mod inbox;
pub(crate) mod select;
pub(crate) mod table_sync;
