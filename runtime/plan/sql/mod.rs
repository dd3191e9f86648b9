//! SQL in ksqlDB's dialect. It compiles to a manifest, and can say nothing that one cannot.
//!
//! `parse` reads statements, `typing` gives expressions their types and a manifest's spelling, and
//! `query` turns a `SELECT` into steps. Inside an application a row has all its columns, those of
//! the key too; a sink leaves them out of the value. `docs/sql.md` is the reference for users.

mod ast;
mod catalog;
mod compiler;
mod declare;
mod draft;
mod parse;
mod properties;
mod query;
mod script;
mod session;
#[cfg(test)]
mod tests;
mod typing;

use std::path::Path;

pub use catalog::Relation;
pub use declare::Surroundings;
pub use parse::is_complete;
pub use script::compile;
pub use session::{Lookup, Prepared, Reply, Session};
use weir_model::diagnostic::Diagnostic;

type Outcome<T> = Result<T, Diagnostic>;

pub fn is_sql(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("sql"))
}
