//! The commit protocol.

pub(crate) mod committer;
pub(crate) mod scheduler;
pub(crate) mod sizer;
pub(crate) mod writer;
