//! SQL expressions over records: filters, selects, keys, times, and the expressions around aggregates.
//!
//! An expression passes through three stages. `syntax` parses its text into a `Term`, in which columns are
//! still names. `compile` binds the names and checks the types, which gives an `Expr`. `eval` evaluates the
//! `Expr` for a record. A compiled expression is immutable and shared, and each task has its own [`Scratch`].
//! A value is decoded only as far as an expression needs, and is borrowed where possible.
//!
//! - `projection` and `aggregation` are the entry points. Each holds the compiled expressions of one step.
//!   `identity` serves the first, and `aggregate_call` and `group_scope` serve the second.
//! - `check` has the rules of types. `shape` and `kinds` describe columns and types at compile time, and
//!   `declared` carries types through a manifest. `accepted` relaxes the rules for stored applications.
//! - `bound` is an expression with what is known of its values, which `compile` and `declared` share.
//! - `calendar` has the arithmetic of times, and `json` reads whole values and their parts.
//! - `guest_batch` calls guests' scalar functions for many records at once, and `guest_arguments` encodes
//!   what they are sent.
//! - `op` lists the operations. `cast`, `pattern` and `functions` implement the larger ones.
//!
//! `docs/expressions.md` is the reference for users.

mod accepted;
mod aggregate_call;
mod aggregation;
mod bound;
mod calendar;
mod cast;
mod check;
mod compile;
mod declared;
mod eval;
mod functions;
mod group_scope;
mod guest_arguments;
mod guest_batch;
mod identity;
mod json;
mod kinds;
mod op;
mod pattern;
mod projection;
mod shape;
mod syntax;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::record::Strings;

pub use crate::diagnostic::Diagnostic;
pub use crate::fields::reader::FieldStats;
pub use crate::value::Value;
pub use accepted::as_accepted_earlier;
pub use aggregate_call::{AggregateArgument, AggregateCall, AggregateFunction};
pub use aggregation::{Aggregation, AggregationSpec, Group};
pub use eval::NoGuests;
pub use json::{check as check_value, open as open_value, read as read_value};
pub use pattern::with_pattern_budget;
pub use projection::{Projection, ProjectionSpec};
pub use shape::Shape;
pub use syntax::names as function_names;

/// Parsed expressions whose names are not bound yet, and the rules that give them types. The SQL compiler binds
/// the names itself.
pub mod terms {
    pub use super::cast::CastType;
    pub use super::check::{field_type, literal_type, type_name};
    pub use super::functions::Builtin;
    pub use super::functions::returns::ArgumentForm;
    pub use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
    pub use super::op::Op;
    pub use super::pattern::Matching;
    pub use super::syntax::{AggregateTerm, Term, parse_leading, tokenize};
    pub use crate::value::Arithmetic;
}

/// The text of an expression, and its position in the manifest.
#[derive(Clone, Debug)]
pub struct ExprText<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

/// A function that a guest exports: an aggregator, or else a scalar function.
#[derive(Clone, Debug)]
pub struct GuestSignature {
    pub name: String,
    pub is_aggregator: bool,
}

/// Calls the scalar functions of guests. `function` is an index into the signatures that the expression was
/// compiled with.
pub trait GuestCaller {
    /// Whether the function, which may also be an aggregator, is to get typed arguments in place of JSON.
    fn takes_typed_arguments(&self, function: usize) -> bool;

    /// Returns one answer for each of `values`, which holds the arguments of one call each.
    fn call(&mut self, function: usize, values: Strings) -> anyhow::Result<Strings>;
}

/// One task's buffers and field statistics for one [`Projection`] or [`Aggregation`].
#[derive(Debug, Default)]
pub struct Scratch {
    key: Vec<u8>,
    value: Vec<u8>,
    /// The position of each column in `value`.
    columns: Vec<Range<usize>>,
    /// Holds the JSON of one value while it is converted to a timestamp.
    temp: Vec<u8>,
    counters: Vec<crate::fields::reader::FieldCounter>,
    answers: guest_batch::BatchAnswers,
}

impl Scratch {
    /// Says which of the records that `call_guests` was given is evaluated next, so that its answers are used.
    #[inline]
    pub fn for_record(&mut self, index: Option<usize>) -> &mut Self {
        if let Some(index) = index {
            self.answers.select(index);
        }
        self
    }
}
