//! The operations that terms and compiled nodes apply to their arguments, and their types.

use std::cmp::Ordering;
use std::fmt;

use regex::Regex;

use super::cast::Type;
use super::functions::Builtin;
use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
use super::number::Arithmetic;
use super::pattern::Matching;
use crate::diagnostic::Diagnostic;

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
    /// Pairs of a condition and a result, then the result if none holds.
    Case,
    /// The same, after a value that each condition is compared with.
    Switch,
    Coalesce,
    Cast(Type),
    TryCast(Type),
    /// With the pattern compiled, if it is constant.
    Match(Matching, Option<Regex>),
    Index,
    Array,
    Object(Vec<String>),
    Header,
    Function(&'static Builtin),
    /// A guest's scalar: its index in the signatures, and its name.
    Guest(usize, String),
}

#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub symbol: &'static str,
    pub holds: fn(Ordering) -> bool,
}

impl Op {
    /// What the operation may give, unless no arguments of these kinds can suit it.
    pub fn check(&self, args: &[Kinds]) -> Result<Kinds, Diagnostic> {
        let want = |at: usize, wanted: Kinds| match args.get(at) {
            Some(given) if !given.meets(wanted) => {
                Err(Diagnostic::new(format!("`{self}` takes {wanted}, not {given}"))
                    .with_help("convert it with CAST(… AS type)"))
            }
            _ => Ok(()),
        };
        let want_all = |wanted| (0..args.len()).try_for_each(|at| want(at, wanted));
        let compare = |at: usize| {
            if args[0].compares_with(args[at]) {
                return Ok(());
            }
            Err(Diagnostic::new(format!("{} cannot be compared with {}", args[0], args[at]))
                .with_help("CAST one to the type of the other"))
        };
        let last = args.len().saturating_sub(1);
        let results = |first| args[first..].iter().step_by(2).fold(args[last], |a, b| a.or(*b));
        match self {
            Self::And | Self::Or | Self::Not | Self::Is(Some(_)) => want_all(BOOL).map(|()| BOOL),
            Self::Is(None) => Ok(BOOL),
            Self::Compare(_) | Self::IsDistinct | Self::Between | Self::In => {
                (1..args.len()).try_for_each(compare).map(|()| BOOL)
            }
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => {
                let has_time = args.iter().any(|kinds| kinds.meets(TIME) && *kinds != ANY);
                want_all(NUMBER.or(TIME)).map(|()| if has_time { NUMBER.or(TIME) } else { NUMBER })
            }
            Self::Arithmetic(_) => want_all(NUMBER).map(|()| NUMBER),
            Self::Case => {
                (0..last).step_by(2).try_for_each(|at| want(at, BOOL)).map(|()| results(1))
            }
            Self::Switch => (1..last).step_by(2).try_for_each(compare).map(|()| results(2)),
            Self::Coalesce => Ok(args.iter().fold(args[last], |a, b| a.or(*b))),
            Self::Cast(target) | Self::TryCast(target) => Ok(target.kinds()),
            Self::Match(Matching::Extract, _) => {
                want(0, TEXT).and(want(1, TEXT)).and(want(2, NUMBER)).map(|()| TEXT)
            }
            Self::Match(Matching::ExtractAll | Matching::Split, _) => {
                want(0, TEXT).and(want(1, TEXT)).and(want(2, NUMBER)).map(|()| JSON)
            }
            Self::Match(Matching::Replace, _) | Self::Header => want_all(TEXT).map(|()| TEXT),
            Self::Match(..) => want_all(TEXT).map(|()| BOOL),
            Self::Index => want(0, JSON).and(want(1, NUMBER.or(TEXT))).map(|()| ANY),
            Self::Array | Self::Object(_) => Ok(JSON),
            Self::Function(builtin) => {
                (0..args.len()).try_for_each(|at| want(at, builtin.takes(at)))?;
                Ok(builtin.gives)
            }
            Self::Guest(..) => Ok(ANY),
        }
    }
}

/// Part of the ids that stored aggregates are kept under, so a spelling never changes.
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
            Self::Switch => "CASE",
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
