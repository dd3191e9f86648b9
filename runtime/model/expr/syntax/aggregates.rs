//! Calls of aggregate functions.

use super::calls::{Written, check_count};
use super::lower::Lowered;
use super::{AggregateTerm, Term, join};
use crate::diagnostic::Diagnostic;
use crate::expr::{Aggregate, Signature, Value};

const MAX_TOP: usize = 1000;

/// The first name of each is the canonical one. A parameter here is replaced by the call's.
const AGGREGATES: [(&[&str], Aggregate); 17] = [
    (&["count"], Aggregate::Count),
    (&["count_distinct"], Aggregate::CountDistinct),
    (&["sum"], Aggregate::Sum),
    (&["avg"], Aggregate::Avg),
    (&["min"], Aggregate::Min),
    (&["max"], Aggregate::Max),
    (&["min_by"], Aggregate::Min),
    (&["max_by"], Aggregate::Max),
    (&["earliest"], Aggregate::Earliest { by_arrival: false }),
    (&["latest"], Aggregate::Latest { by_arrival: false }),
    (&["earliest_by_offset"], Aggregate::Earliest { by_arrival: true }),
    (&["latest_by_offset"], Aggregate::Latest { by_arrival: true }),
    (&["collect", "collect_list", "array_agg"], Aggregate::Collect),
    (&["collect_set"], Aggregate::CollectSet),
    (&["top_k", "topk"], Aggregate::TopK(0)),
    (&["approx_percentile", "percentile"], Aggregate::Percentile(0.0)),
    (&["median"], Aggregate::Percentile(0.5)),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.into_iter().flat_map(|(names, _)| names).copied()
}

fn named(name: &str) -> Result<(&'static str, Aggregate), Diagnostic> {
    let found = AGGREGATES.into_iter().find(|(names, _)| names.contains(&name));
    found
        .map(|(names, aggregate)| (names[0], aggregate))
        .ok_or_else(|| Diagnostic::unsupported(name))
}

/// The name is quoted, so that a guest never inherits the state of a built-in.
pub fn guest(index: usize, signature: &Signature, call: Written) -> Lowered {
    if call.is_distinct {
        return Err(no_distinct(&call.name));
    }
    Ok(Term::Aggregate(Box::new(AggregateTerm {
        aggregate: Aggregate::Guest(index),
        spelling: format!("\"{}\"({})", signature.name, join(&call.args, ", ")),
        values: call.args,
        payload: None,
        filter: call.filter,
    })))
}

pub fn builtin(call: Written) -> Lowered {
    let Written { name: written, mut args, has_star, is_distinct, filter } = call;
    let (name, mut aggregate) = match named(&written)? {
        ("count", _) if is_distinct => named("count_distinct")?,
        ("collect", _) if is_distinct => named("collect_set")?,
        _ if is_distinct => return Err(no_distinct(&written)),
        plain => plain,
    };
    let counts = match name {
        "min_by" | "max_by" | "approx_percentile" => 2..=2,
        "top_k" => 2..=3,
        _ => 1..=1,
    };
    check_count(&written, args.len(), counts)?;
    let mut spelling = format!("{name}({})", join(&args, ", "));
    let mut payload = None;
    match name {
        "count" if has_star => {
            (spelling, args[0]) = ("count(*)".into(), Term::Literal(Value::Bool(true)));
        }
        "min_by" | "max_by" => payload = Some(args.remove(0)),
        "top_k" => {
            aggregate = Aggregate::TopK(top(&written, &args[1])?);
            payload = args.drain(2..).next();
        }
        "approx_percentile" => aggregate = Aggregate::Percentile(fraction(&written, &args[1])?),
        _ => {}
    }
    args.truncate(1);
    let term = AggregateTerm { aggregate, spelling, values: args, payload, filter };
    Ok(Term::Aggregate(Box::new(term)))
}

fn top(name: &str, count: &Term) -> Result<usize, Diagnostic> {
    match count {
        Term::Literal(Value::Int(count)) if (1..=MAX_TOP as i64).contains(count) => {
            Ok(*count as usize)
        }
        _ => Err(Diagnostic::new(format!(
            "`{name}` takes a whole number from 1 to {MAX_TOP} second"
        ))
        .with_help(format!("write it out, as in {name}(x, 10)"))),
    }
}

fn fraction(name: &str, fraction: &Term) -> Result<f64, Diagnostic> {
    if let Term::Literal(value) = fraction
        && let Ok(fraction @ 0.0..=1.0) = value.to_f64()
    {
        return Ok(fraction);
    }
    Err(Diagnostic::new(format!("`{name}` takes a number from 0 to 1 second"))
        .with_help(format!("write it out, as in {name}(x, 0.95)")))
}

fn no_distinct(name: &str) -> Diagnostic {
    Diagnostic::unsupported(format_args!("DISTINCT in `{name}`"))
        .with_help("`count` and `collect` take it")
}
