//! Finding fields in a JSON value, and reading them as keys and timestamps.
//!
//! `path` parses the path of a field, and `extract` takes a record's key and timestamp from such fields. `time`
//! reads the many spellings of a time. `stats` describes how often a field was found.

mod extract;
mod path;
mod stats;
pub(crate) mod time;

pub use crate::identifier::Name;
pub use extract::{Extractor, integer_in_disguise, key_text};
pub use path::Field;
pub use stats::Search;
pub use time::{LIKELY_SECONDS, TimeUnit, event_time, parse_time};
