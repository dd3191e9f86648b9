//! The types of operators, and of other operations that have a syntax of their own.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Value;
use weir_model::expr::terms::{Arithmetic, CastType, Matching, Op, Term};
use weir_model::types::{MAX_PRECISION, Type};

use super::calls::builtin_call;
use super::scope::quoted;
use super::types::{Precedence, Typed, call, concatenation, list, unified, unified_call};
use super::{SQL_ONLY_FUNCTIONS, Typer};
use crate::sql::SqlResult;

impl Typer<'_> {
    pub(super) fn apply(&mut self, op: &Op, terms: &[Term]) -> SqlResult<Typed> {
        let wide_before = self.wide_decimals;
        let mut args = terms.iter().map(|term| self.term(term)).collect::<SqlResult<Vec<_>>>()?;
        match (op, &mut args[..]) {
            (&Op::Guest(number, ref name), _) => {
                // The only SQL-only function that gets here is `AS_VALUE` with a wrong number of arguments.
                let Some(function) = number.checked_sub(SQL_ONLY_FUNCTIONS.len()) else {
                    return Err(Diagnostic::new(format!("`{name}` takes 1 argument")));
                };
                return self.guest(function, args, "");
            }
            (Op::Arithmetic(Arithmetic::Add), [left, right])
                if left.kind == Some(Type::Text) && right.kind == Some(Type::Text) =>
            {
                return Ok(concatenation(left, right));
            }
            // In ksqlDB these functions take the pattern first, and in a manifest they take the text first.
            (Op::Match(Matching::Extract | Matching::ExtractAll, _), [pattern, text, ..]) => {
                std::mem::swap(pattern, text);
            }
            (Op::Compare(_) | Op::Between, _)
                if terms.iter().any(|term| self.is_epoch_millis(term)) =>
            {
                for (arg, term) in args.iter_mut().zip(terms) {
                    if matches!(term, Term::Literal(Value::Text(_))) {
                        *arg = arg.cast(&Type::TIMESTAMP);
                    }
                }
            }
            // Text that is compared with a time of day, or with a finer time than milliseconds, is read as one.
            (Op::Compare(_) | Op::Between | Op::In | Op::IsDistinct, args)
                if let Some(kind) = args.iter().find_map(|arg| {
                    arg.kind
                        .clone()
                        .filter(|kind| matches!(kind, Type::Time(_) | Type::Timestamp(4..)))
                }) =>
            {
                for arg in args.iter_mut().filter(|arg| arg.kind == Some(Type::Text)) {
                    *arg = arg.cast(&kind);
                }
            }
            _ => {}
        }
        op.check(&Vec::from_iter(args.iter().map(Typed::kinds)))?;
        // Bytes are held as base64, so a text function would work on the base64 and not on the bytes.
        let takes_text = |position| match op {
            Op::Function(builtin) => builtin.parameter(position).reads_text,
            other => matches!(other, Op::Match(..)),
        };
        if args
            .iter()
            .enumerate()
            .any(|(position, arg)| arg.kind == Some(Type::Bytes) && takes_text(position))
        {
            return Err(Diagnostic::unsupported(format_args!("`{op}` of BYTES"))
                .with_help("CAST it AS VARCHAR for its base64"));
        }
        self.builtins.insert(op.to_string());
        match op {
            Op::Arithmetic(Arithmetic::Divide)
                if self.wide_decimals > wide_before
                    && let [Some(one), Some(other)] = [&args[0].kind, &args[1].kind]
                    && matches!(one.common(other), Some(Type::Decimal(..))) =>
            {
                Ok(exact_quotient(args[0].clone(), args[1].clone()))
            }
            Op::Arithmetic(arithmetic) => {
                self::arithmetic(*arithmetic, args[0].clone(), args[1].clone())
            }
            Op::Case | Op::SimpleCase => case(matches!(op, Op::SimpleCase), args),
            Op::Coalesce => unified_call("coalesce", args),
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
                    format!("ARRAY[{}]", list(items.into_iter().map(Typed::for_storing))),
                    Type::Array(kind.into()),
                ))
            }
            Op::Object(names) => object(names, args),
            Op::Function(builtin) => builtin_call(builtin, terms, args),
            Op::Header | Op::Match(Matching::Extract | Matching::Replace, _) => {
                Ok(call(&op.to_string(), args, Type::Text))
            }
            Op::Match(Matching::ExtractAll | Matching::Split, _) => {
                Ok(call(&op.to_string(), args, Type::Array(Type::Text.into())))
            }
            Op::Match(Matching::Test, _) => Ok(call(&op.to_string(), args, Type::Boolean)),
            _ => Ok(predicate(op, args)),
        }
    }

    /// Whether a term is one of the columns of epoch milliseconds that ksqlDB lets a query compare with text.
    fn is_epoch_millis(&self, term: &Term) -> bool {
        matches!(term, Term::RowTime)
            || matches!(
                self.scope.as_column_name(term),
                Some((_, "ROWTIME" | "WINDOWSTART" | "WINDOWEND"))
            )
    }
}

/// Types an operator whose result is a boolean.
fn predicate(op: &Op, args: Vec<Typed>) -> Typed {
    let is_logic = matches!(op, Op::And | Op::Or);
    let needed = if is_logic { Precedence::Comparison } else { Precedence::Sum };
    let has_double = args.iter().any(|arg| arg.kind == Some(Type::Double));
    // A number that is compared with a DOUBLE is converted to a DOUBLE.
    let args = args.into_iter().map(|arg| match arg.kind.as_ref().and_then(Type::digits) {
        Some(_) if has_double => arg.cast(&Type::Double),
        _ => arg.for_computing(),
    });
    let args = Vec::from_iter(args.map(|arg| arg.bracketed(needed)));
    let text = match (op, &args[..]) {
        (Op::Not, [only]) => format!("NOT {only}"),
        (Op::Is(_), [only]) => format!("{only} {op}"),
        (Op::Between, [value, low, high]) => format!("{value} BETWEEN {low} AND {high}"),
        (Op::In, [value, all @ ..]) => format!("{value} IN ({})", all.join(", ")),
        (&Op::Match(Matching::Like { ignores_case, escape }, _), [text, pattern]) => {
            let escape = escape.map(|escape| format!(" ESCAPE {}", quoted(&escape.to_string())));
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
        precedence: if is_loose { Precedence::Logic } else { Precedence::Comparison },
        ..Typed::computed(text, Type::Boolean)
    }
}

/// The quotient of two exact numbers as a decimal, with the scale that ksqlDB gives it if there is room for that.
pub fn exact_quotient(left: Typed, right: Typed) -> Typed {
    const MIN_SCALE: u32 = 6;
    let digits = |it: &Typed| {
        it.kind.as_ref().and_then(Type::digits).map_or((0, 0), |it| (it.integer, it.scale))
    };
    let ((left_integer, left_scale), (right_integer, right_scale)) =
        (digits(&left), digits(&right));
    let integer = left_integer + right_scale;
    let wanted = left_scale + right_integer + right_scale + 1;
    let scale = wanted.min(MAX_PRECISION.saturating_sub(integer)).max(left_scale).max(MIN_SCALE);
    let text =
        format!("divide({}, {}, {scale})", left.for_computing().text, right.for_computing().text);
    Typed::computed(text, Type::Decimal((integer + scale).min(MAX_PRECISION), scale))
}

fn arithmetic_type(arithmetic: Arithmetic, one: &Type, other: &Type) -> SqlResult<Type> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    let is_instant = |kind: &Type| matches!(kind, Type::Timestamp(_) | Type::Date);
    let digits_of_second = |kind: &Type| {
        if let Type::Timestamp(digits) | Type::Time(digits) = kind { *digits } else { 3 }
    };
    let digits = digits_of_second(one).max(digits_of_second(other));
    // A span of time is a number of milliseconds.
    let span = if digits == 3 {
        Type::BigInt
    } else {
        Type::Decimal(16 + u32::from(digits), u32::from(digits) - 3)
    };
    Ok(match (arithmetic, one.common(other), one.digits().zip(other.digits())) {
        (Divide, Some(Type::Decimal(..)), _) => Type::Double,
        (Add | Subtract, Some(Type::Decimal(..)), Some((a, b))) => {
            Type::computed_decimal(a.integer.max(b.integer) + 1, a.scale.max(b.scale), &[a, b])
        }
        (Multiply, Some(Type::Decimal(..)), Some((a, b))) if a.scale + b.scale <= MAX_PRECISION => {
            Type::computed_decimal(a.integer + b.integer + 1, a.scale + b.scale, &[a, b])
        }
        (Multiply, Some(Type::Decimal(..)), _) => {
            return Err(Diagnostic::new(format!(
                "{one} * {other} would have over {MAX_PRECISION} decimal places"
            ))
            .with_help("CAST one to a smaller scale"));
        }
        (_, Some(kind @ (Type::Int | Type::BigInt | Type::Double | Type::Decimal(..))), _) => kind,
        _ if is_instant(one) && is_instant(other) => span,
        (Subtract, Some(Type::Time(_)), _) => span,
        (Add | Subtract, ..)
            if matches!((one, other), (Type::Time(_), Type::Int | Type::BigInt)) =>
        {
            Type::Time(digits)
        }
        _ if (is_instant(one) || is_instant(other)) && ![one, other].contains(&&Type::Any) => {
            Type::Timestamp(digits)
        }
        _ => {
            return Err(Diagnostic::new(format!(
                "`{}` cannot take {one} and {other}",
                arithmetic.symbol()
            ))
            .with_help("convert them with CAST(… AS type)"));
        }
    })
}

fn arithmetic(arithmetic: Arithmetic, left: Typed, right: Typed) -> SqlResult<Typed> {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    // A bare NULL takes the type of the other operand.
    let one = left.kind.as_ref().or(right.kind.as_ref());
    let other = right.kind.as_ref().or(left.kind.as_ref());
    let kind =
        one.zip(other).map(|(one, other)| arithmetic_type(arithmetic, one, other)).transpose()?;
    let left =
        if kind == Some(Type::Double) { left.widened(kind.as_ref()) } else { left.for_computing() };
    let (precedence, tighter) = match arithmetic {
        Add | Subtract => (Precedence::Sum, Precedence::Product),
        Multiply | Divide | Remainder => (Precedence::Product, Precedence::Atom),
    };
    let text = format!(
        "{} {} {}",
        left.bracketed(precedence),
        arithmetic.symbol(),
        right.for_computing().bracketed(tighter)
    );
    Ok(Typed { text, kind, precedence, is_stored: false })
}

fn case(has_operand: bool, mut args: Vec<Typed>) -> SqlResult<Typed> {
    let mut text = String::from("CASE");
    if has_operand {
        text += &format!(" {}", args.remove(0).for_computing().text);
    }
    let results = args.iter().skip(1).step_by(2).chain(args.last()).cloned();
    let (mut results, kind) = unified(results.collect())?;
    let Some(Typed { text: otherwise, .. }) = results.pop() else {
        return Err(Diagnostic::new("internal error: a CASE has no results"));
    };
    for (condition, result) in args.into_iter().step_by(2).zip(results) {
        text += &format!(" WHEN {} THEN {}", condition.for_computing().text, result.text);
    }
    Ok(Typed {
        text: format!("{text} ELSE {otherwise} END"),
        kind,
        precedence: Precedence::Atom,
        is_stored: false,
    })
}

fn cast(value: Typed, target: &CastType, is_lenient: bool) -> SqlResult<Typed> {
    let kind = match target {
        CastType::To(kind) | CastType::Column(kind) => kind.clone(),
        CastType::FirstChars(_) => Type::Text,
        CastType::AnyDecimal => {
            return Err(Diagnostic::new("`DECIMAL` needs its size")
                .with_help("write one like DECIMAL(12, 2)"));
        }
    };
    let value = match (&value.kind, &kind) {
        (Some(own), _)
            if kind != Type::Text
                && ![own, &kind].contains(&&Type::Any)
                && (own.is_composite() || kind.is_composite())
                && std::mem::discriminant(own) != std::mem::discriminant(&kind) =>
        {
            return Err(Diagnostic::new(format!("{own} cannot be cast to {kind}")));
        }
        (Some(Type::Time(_)), Type::Text) => {
            Typed::computed(format!("time_to_string({})", value.text), Type::Text)
        }
        (Some(own @ (Type::Timestamp(_) | Type::Date)), Type::Text) => {
            let time = if let Type::Timestamp(digits) = own {
                format!("T%H:%M:%S.%{digits}f")
            } else {
                String::new()
            };
            let pattern = format!("%Y-%m-%d{time}");
            Typed::computed(
                format!("format_timestamp({}, '{pattern}')", value.for_computing().text),
                Type::Text,
            )
        }
        (Some(Type::Decimal(..)), Type::Text) => value.for_storing(),
        _ => value.for_computing(),
    };
    let name = if is_lenient { "TRY_CAST" } else { "CAST" };
    Ok(Typed::computed(format!("{name}({} AS {target})", value.text), kind))
}

fn index(container: Typed, index: Typed) -> SqlResult<Typed> {
    match (&container.kind, &index.kind) {
        (Some(Type::Any), _) => Ok(Typed::in_row(
            format!("{}[{}]", container.bracketed(Precedence::Atom), index.text),
            Type::Any,
        )),
        (Some(Type::Array(item)), None | Some(Type::Int | Type::BigInt))
        | (Some(Type::Map(item)), None | Some(Type::Text)) => Ok(Typed::in_row(
            format!("{}[{}]", container.bracketed(Precedence::Atom), index.text),
            Type::clone(item),
        )),
        _ => Err(Diagnostic::new(format!(
            "{} cannot be indexed by {}",
            container.type_name(),
            index.type_name()
        ))),
    }
}

fn object(names: &[String], values: Vec<Typed>) -> SqlResult<Typed> {
    let mut fields = Vec::new();
    let mut members = Vec::new();
    for (name, value) in names.iter().zip(values) {
        let untyped = || {
            Diagnostic::new(format!("the field `{name}` has no type"))
                .with_help("write CAST(NULL AS type)")
        };
        fields.push((name.clone(), value.kind.clone().ok_or_else(untyped)?));
        members.push(format!("{}: {}", quoted(name), value.for_storing().text));
    }
    Ok(Typed::in_row(format!("{{{}}}", members.join(", ")), Type::Struct(fields)))
}
