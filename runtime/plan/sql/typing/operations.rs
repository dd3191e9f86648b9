//! Translates operators, and other operations that have a syntax of their own.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Value;
use weir_model::expr::terms::{Arithmetic, CastType, Matching, Op, Term};
use weir_model::types::{MAX_PRECISION, Type};

use super::calls::builtin_call;
use super::scope::quoted;
use super::types::{Precedence, Typed, call, concatenation, list, types_of, widening_call};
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
        let first_literal =
            if let Some(Term::Literal(value)) = terms.first() { Some(value) } else { None };
        let kind = op.result_type(&types_of(&args), first_literal)?;
        Ok(match (op, kind) {
            (Op::Arithmetic(Arithmetic::Divide), _)
                if self.wide_decimals > wide_before
                    && let [Some(one), Some(other)] = [&args[0].kind, &args[1].kind]
                    && matches!(one.common(other), Some(Type::Decimal(..))) =>
            {
                exact_quotient(args[0].clone(), args[1].clone())
            }
            (Op::Arithmetic(arithmetic), kind) => {
                self::arithmetic(*arithmetic, args[0].clone(), args[1].clone(), kind)
            }
            (Op::Case | Op::SimpleCase, kind) => case(matches!(op, Op::SimpleCase), args, kind),
            (Op::Function(builtin), kind) => builtin_call(builtin, args, kind),
            (Op::Coalesce, kind) => widening_call("coalesce", args, kind),
            (Op::Cast(target) | Op::TryCast(target), Some(kind)) => {
                cast(args.remove(0), target, kind, matches!(op, Op::TryCast(_)))
            }
            (Op::Index, Some(kind)) => {
                let container = args[0].bracketed(Precedence::Atom);
                Typed::in_row(format!("{container}[{}]", args[1].text), kind)
            }
            (Op::Array, Some(Type::Array(item))) => {
                let items = args.into_iter().map(|arg| arg.widened(Some(&item)).for_storing());
                Typed::in_row(format!("ARRAY[{}]", list(items)), Type::Array(item))
            }
            (Op::Object(names), Some(kind)) => {
                let member = |(name, value): (&String, Typed)| {
                    format!("{}: {}", quoted(name), value.for_storing().text)
                };
                let members = Vec::from_iter(names.iter().zip(args).map(member));
                Typed::in_row(format!("{{{}}}", members.join(", ")), kind)
            }
            (Op::Match(Matching::Like { .. }, _), _) => predicate(op, args),
            (Op::Header | Op::Match(..), Some(kind)) => call(&op.to_string(), args, kind),
            _ => predicate(op, args),
        })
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

/// Translates an operator whose result is a boolean.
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

fn arithmetic(arithmetic: Arithmetic, left: Typed, right: Typed, kind: Option<Type>) -> Typed {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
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
    Typed { text, kind, precedence, is_stored: false }.within_a_day()
}

fn case(has_operand: bool, mut args: Vec<Typed>, kind: Option<Type>) -> Typed {
    let mut text = String::from("CASE");
    if has_operand {
        text += &format!(" {}", args.remove(0).for_computing().text);
    }
    let result = |arg: &Typed| arg.clone().widened(kind.as_ref()).text;
    let (arms, otherwise) = args.as_chunks();
    for [condition, then] in arms {
        text += &format!(" WHEN {} THEN {}", condition.clone().for_computing().text, result(then));
    }
    text += &format!(" ELSE {} END", result(&otherwise[0]));
    Typed { text, kind, precedence: Precedence::Atom, is_stored: false }
}

fn cast(value: Typed, target: &CastType, kind: Type, is_lenient: bool) -> Typed {
    let may_overflow = kind == Type::Int && value.kind != Some(Type::Int);
    let value = match (&value.kind, &kind) {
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
    let cast = format!("{name}({} AS {target})", value.text);
    if is_lenient && may_overflow {
        // A manifest's integers all have 64 bits.
        let (least, most) = (i32::MIN, i32::MAX);
        let text = format!("CASE WHEN {cast} BETWEEN {least} AND {most} THEN {cast} END");
        return Typed::computed(text, kind);
    }
    Typed::computed(cast, kind)
}
