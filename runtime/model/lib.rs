//! Records, values, types and expressions, and their formats. Every other crate builds on these.
//!
//! A module imports only from the rows below its own:
//!
//! ```text
//! codec | format | expr        a topic's bytes | what people read and write | SQL expressions
//! types                        SQL's types, and the conversions between them
//! fields                       finds the fields of a record's value, and its key and timestamp in them
//! value                        values, exact numbers and times, and their encodings between operators
//! json                         JSON as text, without a tree
//! csv | diagnostic | quota     the cells of a row | errors in what a user wrote | a tenant's limits
//! record | identifier          records, batches and time | how a field's name is quoted
//! guest | topic | private_dir  what the other crates share about guests, topics and private folders
//! ```
//!
//! [`codec`] converts between a topic's bytes and the application's records. [`format`](mod@format) reads and
//! writes what people handle: files, scenarios and printed JSON. Neither imports the other, and what both need
//! lies beneath them.

pub mod codec;
pub mod csv;
pub mod diagnostic;
pub mod expr;
pub mod fields;
pub mod format;
pub mod guest;
mod identifier;
pub mod json;
pub mod private_dir;
pub mod quota;
pub mod record;
pub mod topic;
pub mod types;
pub mod value;
