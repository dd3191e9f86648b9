//! The types of operators, and of what else has a syntax of its own.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Value;
use weir_model::expr::terms::{ANY, Arithmetic, Matching, Op, TEXT, Target, Term};
use weir_model::types::Type;

use super::scope::quoted;
use super::types::{Binding, Typed, common, decimal, digits};
use super::{OWN_FUNCTIONS, Typer};
use crate::sql::Outcome;

impl Typer<'_> {
    pub(super) fn apply(&mut self, op: &Op, terms: &[Term]) -> Outcome<Typed> {
        let mut args = terms.iter().map(|term| self.term(term)).collect::<Outcome<Vec<_>>>()?;
        match (op, &mut args[..]) {
            (&Op::Guest(number, ref name), _) => {
                let function = number.checked_sub(OWN_FUNCTIONS.len());
                return self.guest(
                    function
                        .ok_or_else(|| Diagnostic::new(format!("`{name}` takes 1 argument")))?,
                    args,
                    "",
                );
            }
            (Op::Arithmetic(Arithmetic::Add), [left, right])
                if [&left, &right].iter().all(|it| it.kind == Some(Type::Text)) =>
            {
                return Ok(concatenation(left, right));
            }
            // ksqlDB has the pattern first in these.
            (Op::Match(Matching::Extract | Matching::ExtractAll, _), [pattern, text, ..]) => {
                std::mem::swap(pattern, text);
            }
            (Op::Compare(_) | Op::Between, _) if terms.iter().any(|term| self.is_clock(term)) => {
                for (arg, _) in args
                    .iter_mut()
                    .zip(terms)
                    .filter(|(_, term)| matches!(term, Term::Literal(Value::Text(_))))
                {
                    *arg = arg.cast(&Type::Timestamp);
                }
            }
            _ => {}
        }
        op.check(&Vec::from_iter(args.iter().map(Typed::kinds)))?;
        // Bytes are held as base64, which is all that such a function would see.
        let takes_text = |place| match op {
            Op::Function(builtin) => {
                builtin.gives != ANY
                    && (builtin.takes(place) == TEXT
                        || builtin.names[0].starts_with("concat")
                        || builtin.names[0] == "||")
            }
            other => matches!(other, Op::Match(..)),
        };
        if args
            .iter()
            .enumerate()
            .any(|(place, arg)| arg.kind == Some(Type::Bytes) && takes_text(place))
        {
            return Err(Diagnostic::unsupported(format_args!("`{op}` of BYTES"))
                .with_help("CAST it AS VARCHAR for its base64"));
        }
        self.builtins.insert(op.to_string());
        match op {
            Op::Arithmetic(arithmetic) => {
                Ok(self::arithmetic(*arithmetic, args[0].clone(), args[1].clone()))
            }
            Op::Case | Op::Switch => case(matches!(op, Op::Switch), args),
            Op::Coalesce => unified(args)
                .map(|(args, kind)| Typed { kind, ..call("coalesce", args, Type::Boolean) }),
            Op::Cast(target) | Op::TryCast(target) => {
                cast(args.remove(0), target, matches!(op, Op::TryCast(_)))
            }
            Op::Index => index(args[0].clone(), args[1].clone()),
            Op::Array => {
                let (items, kind) = unified(args)?;
                let kind = kind.ok_or_else(|| {
                    Diagnostic::new("this ARRAY has no type")
                        .with_help("give it an element, such as CAST(NULL AS INT)")
                })?;
                Ok(Typed::in_row(
                    format!("ARRAY[{}]", list(items.into_iter().map(Typed::stored))),
                    Type::Array(kind.into()),
                ))
            }
            Op::Object(names) => object(names, args),
            Op::Function(builtin) => super::calls::builtin(builtin.names[0], builtin.gives, args),
            Op::Header | Op::Match(Matching::Extract | Matching::Replace, _) => {
                Ok(call(&op.to_string(), args, Type::Text))
            }
            Op::Match(Matching::ExtractAll | Matching::Split, _) => {
                Ok(call(&op.to_string(), args, Type::Array(Type::Text.into())))
            }
            Op::Match(Matching::Test, _) => Ok(call(&op.to_string(), args, Type::Boolean)),
            _ => Ok(test(op, args)),
        }
    }

    /// Whether it is a time in milliseconds that ksqlDB compares with text.
    fn is_clock(&self, term: &Term) -> bool {
        matches!(term, Term::RowTime)
            || matches!(self.scope.split(term), Some((_, "ROWTIME" | "WINDOWSTART" | "WINDOWEND")))
    }
}

pub(super) fn list(args: impl IntoIterator<Item = Typed>) -> String {
    Vec::from_iter(args.into_iter().map(|arg| arg.text)).join(", ")
}

pub(super) fn call(name: &str, args: impl IntoIterator<Item = Typed>, kind: Type) -> Typed {
    Typed::computed(format!("{name}({})", list(args)), kind)
}

pub(super) fn concatenation(left: &Typed, right: &Typed) -> Typed {
    let text = format!("{} || {}", left.within(Binding::Atom), right.within(Binding::Atom));
    Typed { binding: Binding::Test, ..Typed::computed(text, Type::Text) }
}

/// Values as ones of the type that holds them all.
pub(super) fn unified(args: Vec<Typed>) -> Outcome<(Vec<Typed>, Option<Type>)> {
    let mut kind = None::<Type>;
    for own in args.iter().filter_map(|arg| arg.kind.as_ref()) {
        let so_far = kind.as_ref().unwrap_or(own);
        let both = common(so_far, own).ok_or_else(|| {
            Diagnostic::new(format!("{so_far} and {own} do not go together"))
                .with_help("CAST one to the type of the other")
        });
        kind = Some(both?);
    }
    Ok((args.into_iter().map(|arg| arg.widened(kind.as_ref())).collect(), kind))
}

fn test(op: &Op, args: Vec<Typed>) -> Typed {
    let is_logic = matches!(op, Op::And | Op::Or);
    let needed = if is_logic { Binding::Test } else { Binding::Sum };
    let has_double = args.iter().any(|arg| arg.kind == Some(Type::Double));
    // Beside a DOUBLE any number is one.
    let args = args.into_iter().map(|arg| match arg.kind.as_ref().and_then(digits) {
        Some(_) if has_double => arg.cast(&Type::Double),
        _ => arg.exact(),
    });
    let args = Vec::from_iter(args.map(|arg| arg.within(needed)));
    let text = match (op, &args[..]) {
        (Op::Not, [only]) => format!("NOT {only}"),
        (Op::Is(_), [only]) => format!("{only} {op}"),
        (Op::Between, [value, low, high]) => format!("{value} BETWEEN {low} AND {high}"),
        (Op::In, [value, all @ ..]) => format!("{value} IN ({})", all.join(", ")),
        (&Op::Match(Matching::Like { ignores_case, escape }, _), [text, pattern]) => {
            let escape = escape.map(|it| format!(" ESCAPE {}", quoted(&it.to_string())));
            format!(
                "{text} {}LIKE {pattern}{}",
                if ignores_case { "I" } else { "" },
                escape.unwrap_or_default()
            )
        }
        _ => args.join(&format!(" {op} ")),
    };
    let is_loose = is_logic || matches!(op, Op::Not | Op::IsDistinct);
    Typed {
        binding: if is_loose { Binding::Logic } else { Binding::Test },
        ..Typed::computed(text, Type::Boolean)
    }
}

fn arithmetic(arithmetic: Arithmetic, left: Typed, right: Typed) -> Typed {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    let (one, other) =
        (left.kind.as_ref().or(right.kind.as_ref()), right.kind.as_ref().or(left.kind.as_ref()));
    let kind = one.zip(other).map(|(one, other)| {
        match (arithmetic, common(one, other), digits(one).zip(digits(other))) {
            (Divide, Some(Type::Decimal(..)), _) => Type::Double,
            (Add | Subtract, Some(Type::Decimal(..)), Some((a, b))) => {
                decimal(a.0.max(b.0) + 1, a.1.max(b.1))
            }
            (Multiply, Some(Type::Decimal(..)), Some((a, b))) => decimal(a.0 + b.0 + 1, a.1 + b.1),
            (_, Some(kind @ (Type::Int | Type::BigInt | Type::Double | Type::Decimal(..))), _) => {
                kind
            }
            _ if [one, other].iter().all(|kind| matches!(kind, Type::Timestamp | Type::Date)) => {
                Type::BigInt
            }
            _ => Type::Timestamp,
        }
    });
    let left = if kind == Some(Type::Double) { left.widened(kind.as_ref()) } else { left.exact() };
    let (binding, tighter) = match arithmetic {
        Add | Subtract => (Binding::Sum, Binding::Product),
        Multiply | Divide | Remainder => (Binding::Product, Binding::Atom),
    };
    let text = format!(
        "{} {} {}",
        left.within(binding),
        arithmetic.symbol(),
        right.exact().within(tighter)
    );
    Typed { text, kind, binding, is_stored: false }
}

fn case(has_operand: bool, mut args: Vec<Typed>) -> Outcome<Typed> {
    let mut text = String::from("CASE");
    if has_operand {
        text += &format!(" {}", args.remove(0).exact().text);
    }
    let results = args.iter().skip(1).step_by(2).chain(args.last()).cloned();
    let (mut results, kind) = unified(results.collect())?;
    let otherwise = results.pop().map(|it| it.text).unwrap_or_default();
    for (condition, result) in args.into_iter().step_by(2).zip(results) {
        text += &format!(" WHEN {} THEN {}", condition.exact().text, result.text);
    }
    Ok(Typed {
        text: format!("{text} ELSE {otherwise} END"),
        kind,
        binding: Binding::Atom,
        is_stored: false,
    })
}

fn cast(value: Typed, target: &Target, is_lenient: bool) -> Outcome<Typed> {
    let kind = match *target {
        Target::Boolean => Type::Boolean,
        Target::Int { is_small } => {
            if is_small {
                Type::Int
            } else {
                Type::BigInt
            }
        }
        Target::Double => Type::Double,
        Target::Decimal(Some((precision, scale))) => Type::Decimal(precision, scale),
        Target::Decimal(None) => {
            return Err(Diagnostic::new("`DECIMAL` needs its size")
                .with_help("write one like DECIMAL(12, 2)"));
        }
        Target::Text(_) => Type::Text,
        Target::Timestamp => Type::Timestamp,
        Target::Date => Type::Date,
        Target::Column(ref kind) => kind.clone(),
    };
    let value = match (&value.kind, &kind) {
        (Some(own), _)
            if kind != Type::Text
                && (own.is_composite() || kind.is_composite())
                && std::mem::discriminant(own) != std::mem::discriminant(&kind) =>
        {
            return Err(Diagnostic::new(format!("{own} cannot be cast to {kind}")));
        }
        (Some(own @ (Type::Timestamp | Type::Date)), Type::Text) => {
            let layout = if *own == Type::Date { "%Y-%m-%d" } else { "%Y-%m-%dT%H:%M:%S.%3f" };
            Typed::computed(
                format!("format_timestamp({}, '{layout}')", value.exact().text),
                Type::Text,
            )
        }
        (Some(Type::Decimal(..)), Type::Text) => value.stored(),
        _ => value.exact(),
    };
    let name = if is_lenient { "TRY_CAST" } else { "CAST" };
    Ok(Typed::computed(format!("{name}({} AS {target})", value.text), kind))
}

fn index(container: Typed, index: Typed) -> Outcome<Typed> {
    match (&container.kind, &index.kind) {
        (Some(Type::Array(item)), None | Some(Type::Int | Type::BigInt))
        | (Some(Type::Map(item)), None | Some(Type::Text)) => Ok(Typed::in_row(
            format!("{}[{}]", container.within(Binding::Atom), index.text),
            Type::clone(item),
        )),
        _ => Err(Diagnostic::new(format!(
            "{} cannot be indexed by {}",
            container.type_name(),
            index.type_name()
        ))),
    }
}

fn object(names: &[String], values: Vec<Typed>) -> Outcome<Typed> {
    let (mut fields, mut members) = (Vec::new(), Vec::new());
    for (name, value) in names.iter().zip(values) {
        let untyped = || {
            Diagnostic::new(format!("the field `{name}` has no type"))
                .with_help("write CAST(NULL AS type)")
        };
        fields.push((name.clone(), value.kind.clone().ok_or_else(untyped)?));
        members.push(format!("{}: {}", quoted(name), value.stored().text));
    }
    Ok(Typed::in_row(format!("{{{}}}", members.join(", ")), Type::Struct(fields)))
}
