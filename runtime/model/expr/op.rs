//! The operations that a `Term` or an `Expr` applies to its arguments, with their canonical names.

use std::cmp::Ordering;
use std::fmt;

use regex::Regex;

use super::cast::CastType;
use super::functions::Builtin;
use super::pattern::Matching;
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
