//! SQL in ksqlDB's dialect. SQL compiles to a manifest, so it can express nothing that a manifest cannot.
//!
//! Inside an application, a row holds all its columns, including those of the key. A sink leaves the key's
//! columns out of the value. A relation is a stream or a table.
//!
//! - `script` compiles an application's file, and `session` runs the statements of `weir sql`.
//! - `parse` reads statements into the types of `ast`.
//! - `declare` handles a `CREATE` over an existing topic, and `derive` a `CREATE … AS SELECT`. Both read a
//!   `WITH (…)` through `properties`, and produce a `catalog` entry. `settings` handles `SET`.
//! - `query` turns a `SELECT` into steps, and `typing` checks and translates its expressions.
//! - `compiler` holds the state that queries share, and `draft` is the manifest that is being written.
//! - `errors` shows a diagnostic in the SQL text.
//!
//! `docs/sql.md` is the reference for users.

mod ast;
mod catalog;
mod compiler;
mod declare;
mod derive;
mod draft;
mod errors;
mod parse;
mod properties;
mod query;
mod script;
mod session;
mod settings;
#[cfg(test)]
mod tests;
mod typing;

use std::path::Path;

use weir_model::diagnostic::Diagnostic;

pub use catalog::Relation;
pub use declare::SchemaAccess;
pub use parse::is_complete;
pub use script::compile;
pub use session::{PreparedQuery, Reply, Session, StoreLookup};

type SqlResult<T> = Result<T, Diagnostic>;

/// Whether a file holds SQL, judging by its extension.
pub fn is_sql(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
}
