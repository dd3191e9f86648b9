//! SQL expressions over records: filters, selects, keys, times, and what surrounds aggregates.
//!
//! `syntax` reads text into terms, `compile` binds their names and checks their types, and `eval`
//! runs the result. What is compiled is immutable and shared; a task's own state is its
//! [`Scratch`]. A value is decoded only as far as an expression asks, and borrowed where it can be.
//! `docs/expressions.md` is the reference for users.

mod aggregation;
mod cast;
mod compile;
mod eval;
mod fields;
mod functions;
mod grouped;
mod identity;
mod json;
mod key;
mod kinds;
mod number;
mod op;
mod pattern;
mod projection;
mod shape;
mod sort_key;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

pub use crate::diagnostic::Diagnostic;
pub use aggregation::{Aggregate, Aggregation, Argument, Call, Group, GroupParts};
pub use fields::FieldStats;
pub use functions::without_constant_checks;
pub use json::{read as read_value, write_as_json};
pub use pattern::with_pattern_budget;
pub use projection::{Parts, Projection};
pub use shape::Shape;
pub use syntax::names as function_names;
pub use value::Value;

/// Expressions as they are read, for SQL to give types to.
pub mod terms {
    pub use super::cast::Type as Target;
    pub use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};

    pub use super::number::Arithmetic;
    pub use super::op::Op;
    pub use super::pattern::Matching;
    pub use super::syntax::{AggregateTerm, Term, parse_leading, tokenize};
}

/// An expression, and where the manifest has it.
#[derive(Clone, Debug)]
pub struct Text<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

/// A guest's function: an aggregator, or else a scalar.
#[derive(Clone, Debug)]
pub struct Signature {
    pub name: String,
    pub is_aggregator: bool,
}

/// Runs guests' scalar functions.
pub trait Guests {
    /// `function` is an index in the signatures. `value` is the JSON of the one argument, or else
    /// an array of the arguments. The answer should be JSON, and is checked.
    fn call(&mut self, function: usize, value: &[u8]) -> anyhow::Result<String>;
}

/// One task's buffers for one [`Projection`] or [`Aggregation`], and its sightings.
#[derive(Debug, Default)]
pub struct Scratch {
    key: Vec<u8>,
    value: Vec<u8>,
    /// Where each column is in `value`.
    columns: Vec<Range<usize>>,
    /// Holds JSON for a moment.
    spare: Vec<u8>,
    tallies: Vec<fields::Tally>,
}
