//! Reads an expression into a [`Term`]: a small tree of bounded depth, in which functions are
//! known and columns are still names.

mod aggregates;
mod calls;
mod dialect;
mod literals;
mod lower;

use std::fmt;

use sqlparser::tokenizer::TokenWithSpan;

use super::op::Op;
use super::{Aggregate, Signature, Text, Value};
use crate::diagnostic::Diagnostic;
use crate::fields::Name;
pub use calls::names;
pub use dialect::tokenize;

/// How deep a term may nest. Compiling and evaluating recurse this far.
const MAX_DEPTH: usize = 100;

/// sqlparser recurses in large frames, and to the length of a chain such as `a + a + …` when it
/// prints or drops one. This is room for the longest, and only the pages that are used cost memory.
const PARSER_STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub enum Term {
    Literal(Value<'static>),
    Column(String),
    Field(Box<Term>, String),
    RowKey,
    RowTime,
    RowValue,
    Apply(Op, Vec<Term>),
    Aggregate(Box<AggregateTerm>),
}

#[derive(Clone, Debug)]
pub struct AggregateTerm {
    pub aggregate: Aggregate,
    /// The call in its canonical spelling, without its filter.
    pub spelling: String,
    /// What is aggregated. A guest may take any number of values, and a built-in takes one.
    pub values: Vec<Term>,
    pub payload: Option<Term>,
    pub filter: Option<Term>,
}

pub fn parse(text: &Text, functions: &[Signature]) -> Result<Term, Diagnostic> {
    let lowering = lower::Lowering { functions, depth: 0 };
    let term = with_room(|| lowering.term(&dialect::parse(text.text, functions)?));
    term.map_err(|diagnostic| diagnostic.with_span(&text.span))
}

/// Reads as many tokens as make an expression, and returns the next too.
pub fn parse_leading(
    tokens: Vec<TokenWithSpan>,
    functions: &[Signature],
) -> Result<(Term, Option<TokenWithSpan>), Diagnostic> {
    with_room(|| {
        let (expr, next) = dialect::parse_leading(tokens, functions)?;
        Ok((lower::Lowering { functions, depth: 0 }.term(&expr)?, next))
    })
}

fn with_room<T: Send>(
    read: impl FnOnce() -> Result<T, Diagnostic> + Send,
) -> Result<T, Diagnostic> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parser = parser
            .spawn_scoped(scope, read)
            .map_err(|error| Diagnostic::new(format!("the parser cannot start: {error}")))?;
        parser
            .join()
            .unwrap_or_else(|_| Err(Diagnostic::new("the parser failed on this expression")))
    })
}

fn too_deep() -> Diagnostic {
    Diagnostic::new(format!("the expression nests or chains more than {MAX_DEPTH} operations"))
        .with_help("compute a part of it in an earlier step")
}

/// The canonical spelling: terms are equal if it is. Stored aggregates are kept under it, so it
/// never changes.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(Value::Text(text)) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Literal(Value::Decimal(whole)) if whole.scale() == 0 => write!(f, "{whole}."),
            Self::Literal(value) => f.write_str(&value.to_json()),
            Self::Column(name) if lower::pseudo_column(name).is_some() => write!(f, "\"{name}\""),
            Self::Column(name) => write!(f, "{}", Name(name)),
            Self::Field(object, name) => write!(f, "{object}.{}", Name(name)),
            Self::RowKey => f.write_str("ROWKEY"),
            Self::RowTime => f.write_str("ROWTIME"),
            Self::RowValue => f.write_str("ROWVALUE"),
            Self::Apply(op @ (Op::And | Op::Or | Op::Compare(_) | Op::Arithmetic(_)), args) => {
                write!(f, "({})", join(args, &format!(" {op} ")))
            }
            Self::Apply(op, args) => write!(f, "{op}({})", join(args, ", ")),
            Self::Aggregate(call) => {
                f.write_str(&call.spelling)?;
                call.filter.iter().try_for_each(|filter| write!(f, " FILTER (WHERE {filter})"))
            }
        }
    }
}

fn join(terms: &[Term], separator: &str) -> String {
    terms.iter().map(Term::to_string).collect::<Vec<_>>().join(separator)
}
