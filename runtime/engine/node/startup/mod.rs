//! What is checked and created in the log before an application joins its group.

pub(crate) mod admission;
pub(crate) mod drain;
pub(crate) mod lost_offsets;
pub(crate) mod scattered;
pub(crate) mod stored_plan;
pub(crate) mod topics;
