//! Finds the function that a call names: a guest's first, then an aggregate, then a built-in.

use std::ops::RangeInclusive;

use sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};

use super::lower::{Lowered, Lowering};
use super::{Term, aggregates};
use crate::diagnostic::{Diagnostic, excerpt, nearest};
use crate::expr::functions::time::Unit;
use crate::expr::number::Arithmetic;
use crate::expr::op::Op;
use crate::expr::pattern::Matching;
use crate::expr::{Signature, Value, functions};

/// The functions that are operations of their own, and how many arguments they take.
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

/// A call as it is written, with its name in lower case.
pub struct Written {
    pub name: String,
    /// `*` is the whole value.
    pub args: Vec<Term>,
    pub has_star: bool,
    pub is_distinct: bool,
    pub filter: Option<Term>,
}

impl Lowering<'_> {
    pub fn call(self, function: &Function) -> Lowered {
        let call = self.written(function)?;
        let guest = guest(&call.name, self.functions);
        match guest {
            Some((index, signature)) if signature.is_aggregator => {
                return aggregates::guest(index, signature, call);
            }
            None if aggregates::names().any(|name| name == call.name) => {
                return aggregates::builtin(call);
            }
            _ => {}
        }
        let Written { name, args, has_star, is_distinct, filter } = call;
        let term = match guest {
            Some((index, signature)) => Term::Apply(Op::Guest(index, signature.name.clone()), args),
            None => self.scalar(&name, args)?,
        };
        if is_distinct || filter.is_some() {
            let message =
                format!("`{name}` is not an aggregate, so it takes no DISTINCT or FILTER");
            return Err(Diagnostic::new(message));
        }
        if has_star && guest.is_none() {
            return Err(Diagnostic::new(format!("`{name}` does not take `*`"))
                .with_help("the whole value is ROWVALUE"));
        }
        Ok(term)
    }

    fn written(self, function: &Function) -> Result<Written, Diagnostic> {
        let refuse = |what: &dyn std::fmt::Display| {
            Err(Diagnostic::unsupported(format_args!("{} in a call", excerpt(&what.to_string()))))
        };
        let list = match function {
            Function { over: Some(_), .. } => {
                return Err(Diagnostic::unsupported("OVER").with_help("give the step a `window`"));
            }
            Function { null_treatment: Some(treatment), .. } => return refuse(treatment),
            _ if !function.within_group.is_empty() => return refuse(&"WITHIN GROUP"),
            Function {
                args: FunctionArguments::List(list),
                parameters: FunctionArguments::None,
                uses_odbc_syntax: false,
                ..
            } => list,
            _ => return refuse(function),
        };
        if let Some(clause) = list.clauses.first() {
            return refuse(clause);
        }
        let name = match function.name.0.as_slice() {
            [part] if let Some(name) = part.as_ident() => name.value.to_lowercase(),
            _ => return refuse(&function.name),
        };
        let (mut args, mut has_star) = (Vec::new(), false);
        for arg in &list.args {
            args.push(match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.term(expr)?,
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
                    has_star = true;
                    Term::RowValue
                }
                _ => return refuse(arg),
            });
        }
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let filter = function.filter.as_deref().map(|filter| self.term(filter)).transpose()?;
        Ok(Written { name, args, has_star, is_distinct, filter })
    }

    fn scalar(self, name: &str, args: Vec<Term>) -> Lowered {
        if let Some((_, op, counts)) = OPERATIONS.into_iter().find(|entry| entry.0 == name) {
            check_count(name, args.len(), counts)?;
            return Ok(Term::Apply(op, args));
        }
        if name == "struct" {
            return structure(&args);
        }
        if functions::named(name).is_some() && !(name.starts_with("unix_") && args.is_empty()) {
            return builtin(name, args);
        }
        refuse_clock(name, true)?;
        let guests: Vec<_> = self.functions.iter().map(|f| f.name.replace('-', "_")).collect();
        let known = names().map(|name| name as &str).chain(guests.iter().map(String::as_str));
        let help = match nearest(name, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None if guests.is_empty() => "docs/expressions.md lists the functions".into(),
            None => format!("the component has `{}`", guests.join("`, `")),
        };
        Err(Diagnostic::new(format!("there is no function {}", excerpt(name))).with_help(help))
    }
}

/// Of all the built-ins.
pub fn names() -> impl Iterator<Item = &'static str> {
    let all = functions::names().chain(aggregates::names()).chain(OPERATIONS.map(|it| it.0));
    all.filter(|name| *name != "||")
}

/// `STRUCT(name := value, …)`, whose `:=` has become a comma.
fn structure(args: &[Term]) -> Lowered {
    let wrong = || {
        Diagnostic::new("a STRUCT has names with values")
            .with_help("write it as STRUCT(a := 1, b := 2)")
    };
    let (pairs @ [_, ..], []) = args.as_chunks() else { return Err(wrong()) };
    let names = pairs.iter().map(|[name, _]| {
        if let Term::Column(name) = name { Ok(name.clone()) } else { Err(wrong()) }
    });
    object(names.collect::<Result<_, _>>()?, pairs.iter().map(|[_, value]| value.clone()).collect())
}

pub fn object(names: Vec<String>, values: Vec<Term>) -> Lowered {
    match (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Err(Diagnostic::new(format!("the object has {} twice", excerpt(&names[at])))),
        None => Ok(Term::Apply(Op::Object(names), values)),
    }
}

/// In a name `_` stands for `-`, which SQL would read as a minus.
pub fn guest<'a>(name: &str, functions: &'a [Signature]) -> Option<(usize, &'a Signature)> {
    let plain = |name: &str| name.to_lowercase().replace('-', "_");
    let all = || functions.iter().enumerate();
    all()
        .find(|(_, f)| f.name == name)
        .or_else(|| all().find(|(_, f)| plain(&f.name) == plain(name)))
}

/// A call of a built-in, whatever the guests are named.
pub fn builtin(name: &str, mut args: Vec<Term>) -> Lowered {
    let function = functions::named(name).ok_or_else(|| Diagnostic::unsupported(excerpt(name)))?;
    check_count(name, args.len(), function.counts.clone())?;
    if let ("timestampdiff" | "timestampadd" | "timestampsub" | "date_trunc", [unit, ..]) =
        (function.names[0], args.as_mut_slice())
    {
        let named = match &*unit {
            Term::Column(word) => Unit::named(word)?,
            Term::Literal(Value::Text(word)) => Unit::named(word)?,
            _ => return Err(Diagnostic::new(format!("`{name}` takes a unit, such as DAY, first"))),
        };
        *unit = Term::Literal(Value::Text(named.name().into()));
    }
    Ok(Term::Apply(Op::Function(function), args))
}

/// `EXTRACT(part FROM time)`.
pub fn extract(part: &str, time: Term) -> Lowered {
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
        unit => builtin(Unit::named(unit)?.name(), vec![time]),
    }
}

pub fn check_count(
    name: &str,
    given: usize,
    takes: RangeInclusive<usize>,
) -> Result<(), Diagnostic> {
    let wanted = match (*takes.start(), *takes.end()) {
        _ if takes.contains(&given) => return Ok(()),
        (1, 1) => "1 argument".into(),
        (least, usize::MAX) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(Diagnostic::new(format!("`{name}` takes {wanted}, not {given}"))
        .with_help(format!("docs/expressions.md shows how to call `{name}`")))
}

pub fn refuse_clock(name: &str, is_call: bool) -> Result<(), Diagnostic> {
    let clocks =
        ["current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"];
    if clocks.iter().any(|clock| clock.eq_ignore_ascii_case(name))
        || (is_call && ["now", "unix_timestamp", "unix_date"].contains(&name))
    {
        return Err(Diagnostic::new(format!(
            "`{name}` reads the wall clock, so a replay would differ"
        ))
        .with_help("use ROWTIME, the record's time"));
    }
    Ok(())
}
