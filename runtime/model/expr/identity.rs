//! The identity of a projection, by which two versions of an application are compared.

use super::op::Op;
use super::syntax::{Term, parse};
use super::{ExprText, GuestSignature, ProjectionSpec};
use crate::diagnostic::Diagnostic;

impl ProjectionSpec<'_> {
    /// Returns a text that is equal for specs that keep the same records and produce the same results,
    /// however their expressions are spaced, bracketed or capitalized.
    pub fn identity(&self, functions: &[GuestSignature]) -> Result<String, Diagnostic> {
        let canonical = |text: &ExprText| parse(text, functions).map(|term| term.to_string());
        let mut conditions = Vec::new();
        if let Some(filter) = &self.filter {
            add_conditions(parse(filter, functions)?, &mut conditions);
        }
        if self.key_needs_all {
            for part in &self.key {
                let is_null = Term::Apply(Op::Is(None), vec![parse(part, functions)?]);
                conditions.push(Term::Apply(Op::Not, vec![is_null]).to_string());
            }
        }
        let columns = self.select.iter().flatten().map(|(name, text)| Ok((name, canonical(text)?)));
        let columns = columns.collect::<Result<Vec<_>, Diagnostic>>()?;
        let key = self.key.iter().map(canonical).collect::<Result<Vec<_>, _>>()?;
        Ok(format!("{conditions:?} {columns:?} {key:?}"))
    }
}

/// Splits `term` at each `AND`, and adds the canonical text of every part.
fn add_conditions(term: Term, conditions: &mut Vec<String>) {
    match term {
        Term::Apply(Op::And, terms) => {
            for term in terms {
                add_conditions(term, conditions);
            }
        }
        term => conditions.push(term.to_string()),
    }
}
