//! Shows a plan to users.
//!
//! - `describe`: the text and the JSON that `weir check` prints, operator by operator.
//! - `outline`: the graph of topics and steps that the API serves, and the meters that count its records.

mod describe;
pub(crate) mod outline;
