//! The operations that a `Term` or an `Expr` applies to its arguments, with their types and canonical names.

use std::cmp::Ordering;
use std::fmt;

use regex::Regex;

use super::cast::CastType;
use super::functions::Builtin;
use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
use super::pattern::Matching;
use crate::diagnostic::Diagnostic;
use crate::value::Arithmetic;

#[derive(Clone, Debug)]
pub enum Op {
    And,
    Or,
    Not,
    /// `IS NULL`, `IS TRUE` or `IS FALSE`.
    Is(Option<bool>),
    Compare(Comparison),
    IsDistinct,
    Between,
    In,
    Arithmetic(Arithmetic),
    /// `CASE WHEN …`. The arguments are pairs of a condition and a result, then the `ELSE` result.
    Case,
    /// `CASE x WHEN …`. The arguments are `x`, pairs of a value and a result, then the `ELSE` result.
    SimpleCase,
    Coalesce,
    Cast(CastType),
    TryCast(CastType),
    /// `LIKE` or a regular expression function. Holds the compiled pattern if the pattern is constant.
    Match(Matching, Option<Regex>),
    /// `container[index]`.
    Index,
    Array,
    /// Builds an object. Holds the name of each argument.
    Object(Vec<String>),
    /// The value of the record's last header with a given name.
    Header,
    Function(&'static Builtin),
    /// A guest's scalar function: its index in the signatures, and its name.
    Guest(usize, String),
}

#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub symbol: &'static str,
    /// Whether the comparison is true when the left value has this order relative to the right.
    pub holds: fn(Ordering) -> bool,
}

impl Op {
    /// Returns the kinds that the operation may produce. Fails if arguments of these kinds can never suit it.
    pub fn check(&self, args: &[Kinds]) -> Result<Kinds, Diagnostic> {
        let require = |at: usize, wanted: Kinds| match args.get(at) {
            Some(given) if !given.intersects(wanted) => {
                Err(Diagnostic::new(format!("`{self}` takes {wanted}, not {given}"))
                    .with_help("convert it with CAST(… AS type)"))
            }
            _ => Ok(()),
        };
        let require_all = |wanted| (0..args.len()).try_for_each(|at| require(at, wanted));
        let compare = |at: usize| {
            if args[0].compares_with(args[at]) {
                return Ok(());
            }
            Err(Diagnostic::new(format!("{} cannot be compared with {}", args[0], args[at]))
                .with_help("CAST one to the type of the other"))
        };
        let last = args.len().saturating_sub(1);
        // The kinds of a CASE's results: every second argument from `first`, and the last argument.
        let results = |first| args[first..].iter().step_by(2).fold(args[last], |a, b| a.or(*b));
        match self {
            Self::And | Self::Or | Self::Not | Self::Is(Some(_)) => {
                require_all(BOOL)?;
                Ok(BOOL)
            }
            Self::Is(None) => Ok(BOOL),
            Self::Compare(_) | Self::IsDistinct | Self::Between | Self::In => {
                (1..args.len()).try_for_each(compare)?;
                Ok(BOOL)
            }
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => {
                let has_time = args.iter().any(|kinds| kinds.intersects(TIME) && *kinds != ANY);
                require_all(NUMBER.or(TIME))?;
                Ok(if has_time { NUMBER.or(TIME) } else { NUMBER })
            }
            Self::Arithmetic(_) => {
                require_all(NUMBER)?;
                Ok(NUMBER)
            }
            Self::Case => {
                (0..last).step_by(2).try_for_each(|at| require(at, BOOL))?;
                Ok(results(1))
            }
            Self::SimpleCase => {
                (1..last).step_by(2).try_for_each(compare)?;
                Ok(results(2))
            }
            Self::Coalesce => Ok(args.iter().fold(args[last], |a, b| a.or(*b))),
            Self::Cast(target) | Self::TryCast(target) => Ok(target.kinds()),
            Self::Match(Matching::Extract, _) => {
                require(0, TEXT)?;
                require(1, TEXT)?;
                require(2, NUMBER)?;
                Ok(TEXT)
            }
            Self::Match(Matching::ExtractAll | Matching::Split, _) => {
                require(0, TEXT)?;
                require(1, TEXT)?;
                require(2, NUMBER)?;
                Ok(JSON)
            }
            Self::Match(Matching::Replace, _) | Self::Header => {
                require_all(TEXT)?;
                Ok(TEXT)
            }
            Self::Match(..) => {
                require_all(TEXT)?;
                Ok(BOOL)
            }
            Self::Index => {
                require(0, JSON)?;
                require(1, NUMBER.or(TEXT))?;
                Ok(ANY)
            }
            Self::Array | Self::Object(_) => Ok(JSON),
            Self::Function(builtin) => {
                (0..args.len()).try_for_each(|at| require(at, builtin.parameter(at).kinds))?;
                Ok(builtin.returns.kinds)
            }
            Self::Guest(..) => Ok(ANY),
        }
    }
}

/// The canonical name. It is part of the ids under which aggregates are stored, so it must never change.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::And => "AND",
            Self::Or => "OR",
            Self::Not => "NOT",
            Self::Is(None) => "IS NULL",
            Self::Is(Some(true)) => "IS TRUE",
            Self::Is(Some(false)) => "IS FALSE",
            Self::Compare(comparison) => comparison.symbol,
            Self::IsDistinct => "IS DISTINCT FROM",
            Self::Between => "BETWEEN",
            Self::In => "IN",
            Self::Arithmetic(arithmetic) => arithmetic.symbol(),
            Self::Case => "CASE WHEN",
            Self::SimpleCase => "CASE",
            Self::Coalesce => "coalesce",
            Self::Cast(target) => return write!(f, "CAST AS {target}"),
            Self::TryCast(target) => return write!(f, "TRY_CAST AS {target}"),
            Self::Match(Matching::Like { ignores_case, escape }, _) => {
                f.write_str(if *ignores_case { "ILIKE" } else { "LIKE" })?;
                return escape.map_or(Ok(()), |escape| write!(f, " ESCAPE '{escape}'"));
            }
            Self::Match(Matching::Test, _) => "regexp_like",
            Self::Match(Matching::Extract, _) => "regexp_extract",
            Self::Match(Matching::ExtractAll, _) => "regexp_extract_all",
            Self::Match(Matching::Split, _) => "regexp_split_to_array",
            Self::Match(Matching::Replace, _) => "regexp_replace",
            Self::Index => "[]",
            Self::Array => "ARRAY",
            Self::Object(names) => {
                return write!(f, "OBJECT{}", serde_json::Value::from(names.as_slice()));
            }
            Self::Header => "header",
            Self::Function(builtin) => builtin.names[0],
            Self::Guest(_, name) => return write!(f, "\"{name}\""),
        })
    }
}
