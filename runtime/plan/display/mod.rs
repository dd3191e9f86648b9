//! A plan as users are shown it.

pub(crate) mod draw;
pub(crate) mod outline;
