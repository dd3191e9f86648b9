//! Finding fields in a record's value, and reading them as keys and timestamps.
//!
//! `reader` finds fields. `path` parses the path of one, and `extract` takes a record's key and timestamp from
//! such fields. `time` reads the many spellings of a time. `stats` describes how often a field was found.

mod extract;
mod path;
pub(crate) mod reader;
mod stats;
pub(crate) mod time;

pub use crate::identifier::FieldName;
pub use extract::Extractor;
pub use path::FieldPath;
pub use stats::ColumnStats;
pub use time::{LIKELY_SECONDS, TimeUnit, event_time, parse_time};
