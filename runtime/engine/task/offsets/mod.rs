//! What a task commits with its offsets.

pub(crate) mod lineage;
pub(crate) mod progress;
#[cfg(test)]
mod tests;
