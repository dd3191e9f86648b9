//! Resolves the function that a call names: a guest's function first, then an aggregate, then a built-in.

use std::ops::RangeInclusive;

use super::aggregates;
use super::parsed_call::{ParsedCall, check_arity};
use super::term::Term;
use crate::diagnostic::{Diagnostic, excerpt, nearest};
use crate::expr::calendar::CalendarUnit;
use crate::expr::op::Op;
use crate::expr::pattern::Matching;
use crate::expr::{GuestSignature, Value, functions};
use crate::value::Arithmetic;

/// The functions that are an [`Op`] of their own, and how many arguments each takes.
const OPERATIONS: [(&str, Op, RangeInclusive<usize>); 10] = [
    ("coalesce", Op::Coalesce, 1..=usize::MAX),
    ("ifnull", Op::Coalesce, 2..=2),
    ("if", Op::Case, 3..=3),
    ("mod", Op::Arithmetic(Arithmetic::Remainder), 2..=2),
    ("header", Op::Header, 1..=1),
    ("regexp_like", Op::Match(Matching::Test, None), 2..=2),
    ("regexp_extract", Op::Match(Matching::Extract, None), 2..=3),
    ("regexp_extract_all", Op::Match(Matching::ExtractAll, None), 2..=3),
    ("regexp_split_to_array", Op::Match(Matching::Split, None), 2..=2),
    ("regexp_replace", Op::Match(Matching::Replace, None), 3..=3),
];

/// Converts a call into a term. `guests` are the functions that the step's component exports.
pub fn resolve(call: ParsedCall, guests: &[GuestSignature]) -> Result<Term, Diagnostic> {
    let guest = find_guest(&call.name, guests);
    match guest {
        Some((index, signature)) if signature.is_aggregator => {
            return aggregates::guest(index, signature, call);
        }
        None if aggregates::names().any(|name| name == call.name) => {
            return aggregates::builtin(call);
        }
        _ => {}
    }
    let ParsedCall { name, args, has_star, is_distinct, filter } = call;
    let term = match guest {
        Some((index, signature)) => Term::Apply(Op::Guest(index, signature.name.clone()), args),
        None => resolve_scalar(&name, args, guests)?,
    };
    if is_distinct || filter.is_some() {
        let message = format!("`{name}` is not an aggregate, so it takes no DISTINCT or FILTER");
        return Err(Diagnostic::new(message));
    }
    if has_star && guest.is_none() {
        return Err(Diagnostic::new(format!("`{name}` does not take `*`"))
            .with_help("the whole value is ROWVALUE"));
    }
    Ok(term)
}

/// Resolves a call that names neither a guest's function nor an aggregate. `guests` only serve for
/// suggestions.
fn resolve_scalar(
    name: &str,
    args: Vec<Term>,
    guests: &[GuestSignature],
) -> Result<Term, Diagnostic> {
    if let Some((_, op, arity)) = OPERATIONS.into_iter().find(|(known, ..)| *known == name) {
        check_arity(name, args.len(), arity)?;
        return Ok(Term::Apply(op, args));
    }
    if name == "struct" {
        return struct_literal(&args);
    }
    // With no argument, ksqlDB's `unix_timestamp` and `unix_date` read the wall clock.
    let reads_wall_clock = name.starts_with("unix_") && args.is_empty();
    if functions::named(name).is_some() && !reads_wall_clock {
        return builtin(name, args);
    }
    refuse_wall_clock(name, true)?;
    let guests: Vec<_> = guests.iter().map(|guest| guest.name.replace('-', "_")).collect();
    let known = names().map(|name| name as &str).chain(guests.iter().map(String::as_str));
    let help = match nearest(name, known) {
        Some(near) => format!("did you mean `{near}`?"),
        None if guests.is_empty() => "docs/expressions.md lists the functions".into(),
        None => format!("the component has `{}`", guests.join("`, `")),
    };
    Err(Diagnostic::new(format!("there is no function {}", excerpt(name))).with_help(help))
}

/// The names of all the built-in functions, including the aggregates.
pub fn names() -> impl Iterator<Item = &'static str> {
    let all =
        functions::names().chain(aggregates::names()).chain(OPERATIONS.map(|(name, ..)| name));
    all.filter(|name| *name != "||")
}

/// Converts `STRUCT(name := value, …)`, in which the dialect has replaced each `:=` with a comma.
fn struct_literal(args: &[Term]) -> Result<Term, Diagnostic> {
    let invalid = || {
        Diagnostic::new("a STRUCT has names with values")
            .with_help("write it as STRUCT(a := 1, b := 2)")
    };
    let (pairs, unpaired) = args.as_chunks();
    if pairs.is_empty() || !unpaired.is_empty() {
        return Err(invalid());
    }
    let mut names = Vec::new();
    let mut values = Vec::new();
    for [name, value] in pairs {
        let Term::Column(name) = name else { return Err(invalid()) };
        names.push(name.clone());
        values.push(value.clone());
    }
    object(names, values)
}

/// Builds the term for an object. Fails if a name is repeated.
pub fn object(names: Vec<String>, values: Vec<Term>) -> Result<Term, Diagnostic> {
    match (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Err(Diagnostic::new(format!("the object has {} twice", excerpt(&names[at])))),
        None => Ok(Term::Apply(Op::Object(names), values)),
    }
}

/// Finds a guest's function and its index. An exact match wins. Otherwise case is ignored, and `_` stands for
/// `-`, which SQL would read as a minus.
pub fn find_guest<'a>(
    name: &str,
    guests: &'a [GuestSignature],
) -> Option<(usize, &'a GuestSignature)> {
    let normalize = |name: &str| name.to_lowercase().replace('-', "_");
    let all = || guests.iter().enumerate();
    all()
        .find(|(_, guest)| guest.name == name)
        .or_else(|| all().find(|(_, guest)| normalize(&guest.name) == normalize(name)))
}

/// Builds a call of a built-in function, even if a guest has a function of the same name.
pub fn builtin(name: &str, mut args: Vec<Term>) -> Result<Term, Diagnostic> {
    let function = functions::named(name).ok_or_else(|| Diagnostic::unsupported(excerpt(name)))?;
    check_arity(name, args.len(), function.arity.clone())?;
    if let Some(unit) = args.first_mut()
        && function.parameter(0).is_unit
    {
        let named = match &*unit {
            Term::Column(word) => CalendarUnit::named(word)?,
            Term::Literal(Value::Text(word)) => CalendarUnit::named(word)?,
            _ => return Err(Diagnostic::new(format!("`{name}` takes a unit, such as DAY, first"))),
        };
        *unit = Term::Literal(Value::Text(named.name().into()));
    }
    Ok(Term::Apply(Op::Function(function), args))
}

/// Converts `EXTRACT(part FROM time)` into a call of a built-in function.
pub fn extract(part: &str, time: Term) -> Result<Term, Diagnostic> {
    let part = part.to_lowercase();
    let adjusted = |name, arithmetic, by, time| {
        let args = vec![builtin(name, vec![time])?, Term::Literal(Value::Int(by))];
        Ok(Term::Apply(Op::Arithmetic(arithmetic), args))
    };
    match part.as_str() {
        "epoch" => adjusted("unix_timestamp", Arithmetic::Divide, 1000, time),
        "dow" => adjusted("dayofweek", Arithmetic::Subtract, 1, time),
        "dayofweek" => builtin("dayofweek", vec![time]),
        "doy" | "dayofyear" => builtin("dayofyear", vec![time]),
        unit => builtin(CalendarUnit::named(unit)?.name(), vec![time]),
    }
}

/// Fails if `name` reads the wall clock in other SQL dialects. Some names do so only when they are called.
pub fn refuse_wall_clock(name: &str, is_call: bool) -> Result<(), Diagnostic> {
    let keywords =
        ["current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];
    if keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(name))
        || (is_call && ["now", "unix_timestamp", "unix_date"].contains(&name))
    {
        return Err(Diagnostic::new(format!(
            "`{name}` reads the wall clock, so a replay would differ"
        ))
        .with_help("use ROWTIME, the record's time"));
    }
    Ok(())
}
