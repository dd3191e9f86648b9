//! Records, values, types and expressions, and their formats. Every other crate builds on these.

pub mod codec;
pub mod csv;
pub mod diagnostic;
pub mod expr;
pub mod fields;
pub mod format;
pub mod guest;
pub mod json;
pub mod private_dir;
pub mod quota;
pub mod record;
pub mod topic;
pub mod types;
