//! What a projection is known by, when two versions of an application are compared.

use super::op::Op;
use super::syntax::{Term, parse};
use super::{Parts, Signature, Text};
use crate::diagnostic::Diagnostic;

impl Parts<'_> {
    /// Equal for parts that keep the same records and make the same of them, however they are
    /// spaced, bracketed or capitalized.
    pub fn identity(&self, functions: &[Signature]) -> Result<String, Diagnostic> {
        let canonical = |text: &Text| parse(text, functions).map(|term| term.to_string());
        let mut conditions = Vec::new();
        if let Some(filter) = &self.filter {
            add_conditions(parse(filter, functions)?, &mut conditions);
        }
        for part in self.key.iter().filter(|_| self.key_needs_all) {
            let is_null = Term::Apply(Op::Is(None), vec![parse(part, functions)?]);
            conditions.push(Term::Apply(Op::Not, vec![is_null]).to_string());
        }
        let columns = self.select.iter().flatten().map(|(name, text)| Ok((name, canonical(text)?)));
        let columns = columns.collect::<Result<Vec<_>, Diagnostic>>()?;
        let key = self.key.iter().map(canonical).collect::<Result<Vec<_>, _>>()?;
        Ok(format!("{conditions:?} {columns:?} {key:?}"))
    }
}

/// Adds each of the terms that must all be true.
fn add_conditions(term: Term, conditions: &mut Vec<String>) {
    match term {
        Term::Apply(Op::And, terms) => {
            terms.into_iter().for_each(|it| add_conditions(it, conditions))
        }
        term => conditions.push(term.to_string()),
    }
}
