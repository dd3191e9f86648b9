//! Finding fields in a JSON value, and reading them as keys and timestamps.

mod extract;
mod name;
mod presence;
pub(crate) mod time;

pub use extract::{Extractor, integer_in_disguise, key_text};
pub use name::{Field, Name};
pub use presence::{Presence, Search};
pub use time::{LIKELY_SECONDS, TimeUnit, event_time, parse_time};
