//! Running one batch: its size, its retries, and what becomes of failed and late records.

pub(crate) mod attempts;
pub(crate) mod failure;
pub(crate) mod late;
pub(crate) mod pace;
