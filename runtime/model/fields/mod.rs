//! Finding fields in a JSON value, and reading them as keys and timestamps.
//!
//! `path` parses the path of a field, and `extract` takes a record's key and timestamp from such fields. `time`
//! reads the many spellings of a time. `stats` describes how often a field was found.

mod extract;
mod path;
mod stats;
pub(crate) mod time;

pub use crate::identifier::FieldName;
pub use extract::{Extractor, key_text, parse_integral_float};
pub use path::FieldPath;
pub use stats::ColumnStats;
pub use time::{LIKELY_SECONDS, TimeUnit, event_time, parse_time};
