//! The parsed form of an expression, and its canonical text.

use std::fmt;

use crate::diagnostic::Diagnostic;
use crate::expr::op::Op;
use crate::expr::{AggregateFunction, Value};
use crate::fields::FieldName;

/// How deep a term may nest. Compiling and evaluating recurse this far.
pub const MAX_DEPTH: usize = 100;

/// A parsed expression, whose columns are not bound yet.
#[derive(Clone, Debug)]
pub enum Term {
    Literal(Value<'static>),
    Column(String),
    /// `object.name`. The object may also be the name of a join's side.
    Field(Box<Term>, String),
    RowKey,
    RowTime,
    RowValue,
    Apply(Op, Vec<Term>),
    Aggregate(Box<AggregateTerm>),
}

#[derive(Clone, Debug)]
pub struct AggregateTerm {
    pub aggregate: AggregateFunction,
    /// The canonical text of the call, without its filter.
    pub spelling: String,
    /// The values to aggregate. A guest's aggregator may take any number, and a built-in takes one.
    pub values: Vec<Term>,
    /// What `min_by`, `max_by` or `top_k` returns in place of the value.
    pub payload: Option<Term>,
    pub filter: Option<Term>,
}

/// The canonical text. Two terms are equal if their canonical texts are. Aggregates are stored under this
/// text, so it must never change.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(Value::Text(text)) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Literal(Value::Decimal(number)) if number.scale() == 0 => write!(f, "{number}."),
            Self::Literal(value) => f.write_str(&value.to_json()),
            Self::Column(name) if pseudo_column(name).is_some() => write!(f, "\"{name}\""),
            Self::Column(name) => write!(f, "{}", FieldName(name)),
            Self::Field(object, name) => write!(f, "{object}.{}", FieldName(name)),
            Self::RowKey => f.write_str("ROWKEY"),
            Self::RowTime => f.write_str("ROWTIME"),
            Self::RowValue => f.write_str("ROWVALUE"),
            Self::Apply(op @ (Op::And | Op::Or | Op::Compare(_) | Op::Arithmetic(_)), args) => {
                write!(f, "({})", join_terms(args, &format!(" {op} ")))
            }
            Self::Apply(op, args) => write!(f, "{op}({})", join_terms(args, ", ")),
            Self::Aggregate(call) => {
                f.write_str(&call.spelling)?;
                if let Some(filter) = &call.filter {
                    write!(f, " FILTER (WHERE {filter})")?;
                }
                Ok(())
            }
        }
    }
}

pub fn join_terms(terms: &[Term], separator: &str) -> String {
    terms.iter().map(Term::to_string).collect::<Vec<_>>().join(separator)
}

/// The term for `ROWKEY`, `ROWTIME` or `ROWVALUE`, in any case.
pub fn pseudo_column(name: &str) -> Option<Term> {
    match name.to_ascii_uppercase().as_str() {
        "ROWKEY" => Some(Term::RowKey),
        "ROWTIME" => Some(Term::RowTime),
        "ROWVALUE" => Some(Term::RowValue),
        _ => None,
    }
}

pub fn too_deep() -> Diagnostic {
    Diagnostic::new(format!("the expression nests or chains more than {MAX_DEPTH} operations"))
        .with_help("compute a part of it in an earlier step")
}
