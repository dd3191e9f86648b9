//! Resolves calls of aggregate functions.

use super::parsed_call::{ParsedCall, check_arity};
use super::term::{AggregateTerm, Term, join_terms};
use crate::diagnostic::Diagnostic;
use crate::expr::{AggregateFunction, GuestSignature, Value};

const MAX_TOP_K: usize = 1000;

/// The built-in aggregates. The first name of each is the canonical one. The parameters of `top_k` and
/// `approx_percentile` are placeholders, which a call's argument replaces.
const AGGREGATES: [(&[&str], AggregateFunction); 17] = [
    (&["count"], AggregateFunction::Count),
    (&["count_distinct"], AggregateFunction::CountDistinct),
    (&["sum"], AggregateFunction::Sum),
    (&["avg"], AggregateFunction::Avg),
    (&["min"], AggregateFunction::Min),
    (&["max"], AggregateFunction::Max),
    (&["min_by"], AggregateFunction::Min),
    (&["max_by"], AggregateFunction::Max),
    (&["earliest"], AggregateFunction::Earliest { by_arrival: false }),
    (&["latest"], AggregateFunction::Latest { by_arrival: false }),
    (&["earliest_by_offset"], AggregateFunction::Earliest { by_arrival: true }),
    (&["latest_by_offset"], AggregateFunction::Latest { by_arrival: true }),
    (&["collect", "collect_list", "array_agg"], AggregateFunction::Collect),
    (&["collect_set"], AggregateFunction::CollectSet),
    (&["top_k", "topk"], AggregateFunction::TopK(0)),
    (&["approx_percentile", "percentile"], AggregateFunction::Percentile(0.0)),
    (&["median"], AggregateFunction::Percentile(0.5)),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.into_iter().flat_map(|(names, _)| names).copied()
}

/// Finds an aggregate and its canonical name.
fn named(name: &str) -> Result<(&'static str, AggregateFunction), Diagnostic> {
    let found = AGGREGATES.into_iter().find(|(names, _)| names.contains(&name));
    found
        .map(|(names, aggregate)| (names[0], aggregate))
        .ok_or_else(|| Diagnostic::unsupported(name))
}

/// Builds a call of a guest's aggregator. The canonical text quotes the name, so that a guest's aggregator
/// never inherits the stored state of a built-in.
pub fn guest(
    index: usize,
    signature: &GuestSignature,
    call: ParsedCall,
) -> Result<Term, Diagnostic> {
    if call.is_distinct {
        return Err(distinct_unsupported(&call.name));
    }
    Ok(Term::Aggregate(Box::new(AggregateTerm {
        aggregate: AggregateFunction::Guest(index),
        spelling: format!("\"{}\"({})", signature.name, join_terms(&call.args, ", ")),
        values: call.args,
        payload: None,
        filter: call.filter,
    })))
}

/// Builds a call of a built-in aggregate.
pub fn builtin(call: ParsedCall) -> Result<Term, Diagnostic> {
    let ParsedCall { name: written_name, mut args, has_star, is_distinct, filter } = call;
    let (name, mut aggregate) = match named(&written_name)? {
        ("count", _) if is_distinct => named("count_distinct")?,
        ("collect", _) if is_distinct => named("collect_set")?,
        _ if is_distinct => return Err(distinct_unsupported(&written_name)),
        plain => plain,
    };
    let arity = match name {
        "min_by" | "max_by" | "approx_percentile" => 2..=2,
        "top_k" => 2..=3,
        _ => 1..=1,
    };
    check_arity(&written_name, args.len(), arity)?;
    let mut spelling = format!("{name}({})", join_terms(&args, ", "));
    let mut payload = None;
    match name {
        "count" if has_star => {
            spelling = "count(*)".into();
            // A constant that is not null counts every record, and reads no value.
            args[0] = Term::Literal(Value::Bool(true));
        }
        "min_by" | "max_by" => payload = Some(args.remove(0)),
        "top_k" => {
            aggregate = AggregateFunction::TopK(top_k_count(&written_name, &args[1])?);
            payload = args.drain(2..).next();
        }
        "approx_percentile" => {
            aggregate = AggregateFunction::Percentile(percentile_fraction(&written_name, &args[1])?)
        }
        _ => {}
    }
    args.truncate(1);
    let term = AggregateTerm { aggregate, spelling, values: args, payload, filter };
    Ok(Term::Aggregate(Box::new(term)))
}

fn top_k_count(name: &str, count: &Term) -> Result<usize, Diagnostic> {
    match count {
        Term::Literal(Value::Int(count)) if (1..=MAX_TOP_K as i64).contains(count) => {
            Ok(*count as usize)
        }
        _ => Err(Diagnostic::new(format!(
            "`{name}` takes a whole number from 1 to {MAX_TOP_K} second"
        ))
        .with_help(format!("write it out, as in {name}(x, 10)"))),
    }
}

fn percentile_fraction(name: &str, fraction: &Term) -> Result<f64, Diagnostic> {
    if let Term::Literal(value) = fraction
        && let Ok(fraction @ 0.0..=1.0) = value.to_f64()
    {
        return Ok(fraction);
    }
    Err(Diagnostic::new(format!("`{name}` takes a number from 0 to 1 second"))
        .with_help(format!("write it out, as in {name}(x, 0.95)")))
}

fn distinct_unsupported(name: &str) -> Diagnostic {
    Diagnostic::unsupported(format_args!("DISTINCT in `{name}`"))
        .with_help("`count` and `collect` take it")
}
