//! A function call whose arguments are parsed, and whose function is not resolved yet.

use std::ops::RangeInclusive;

use super::term::Term;
use crate::diagnostic::Diagnostic;

pub struct ParsedCall {
    /// The function's name, in lower case.
    pub name: String,
    /// The arguments. A `*` appears here as [`Term::RowValue`], and also sets `has_star`.
    pub args: Vec<Term>,
    pub has_star: bool,
    pub is_distinct: bool,
    pub filter: Option<Term>,
}

/// Fails unless the function `name` may be called with `given` arguments.
pub fn check_arity(
    name: &str,
    given: usize,
    arity: RangeInclusive<usize>,
) -> Result<(), Diagnostic> {
    let wanted = match (*arity.start(), *arity.end()) {
        _ if arity.contains(&given) => return Ok(()),
        (1, 1) => "1 argument".into(),
        (min, usize::MAX) => format!("{min} or more arguments"),
        (min, max) if min == max => format!("{min} arguments"),
        (min, max) => format!("{min} or {max} arguments"),
    };
    Err(Diagnostic::new(format!("`{name}` takes {wanted}, not {given}"))
        .with_help(format!("docs/expressions.md shows how to call `{name}`")))
}
