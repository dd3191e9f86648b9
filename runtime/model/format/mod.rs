//! Records as people read and write them: input files, scenarios, and records printed as JSON.
//!
//! Records as Kafka topics hold them are the business of [`crate::codec`].
//!
//! Input that people wrote is read as they meant it where there is one reading, and refused with
//! the cure where there are two. `docs/formats.md` is the reference for users.

mod expectation;
mod file;
mod record_json;
pub mod scenario;

pub use expectation::Expectation;
pub use file::{FileKind, FileOptions, FileReader, Row};
pub use record_json::{Place, as_one_line, write_record};
