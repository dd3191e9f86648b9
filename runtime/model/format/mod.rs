//! Reads and writes what people handle: input files, scenarios, and records printed as JSON.
//!
//! Converting between a topic's bytes and the application's records is the job of `codec`. Neither module
//! imports the other. A command joins the two, by handing the records that are read here to a codec.
//!
//! `file` reads input files. `record_json` prints a whole record as a line of JSON, and reads such a line back.
//! `scenario` reads the scripts of `weir test`, and `expectation` compares an output with what a script expects.
//!
//! Input that people wrote is read as they meant it where it has one reading, and is refused with advice where
//! it has two. `docs/formats.md` is the reference for users.

mod expectation;
mod file;
mod record_json;
pub mod scenario;

pub use crate::record::FileRecord;
pub use expectation::Expectation;
pub use file::{FileKind, FileOptions, FileReader};
pub use record_json::{RecordLocation, as_one_line, write_record};
