//! Turns sqlparser's tree into a term, and refuses by name whatever has no meaning here.

use std::cmp::Ordering;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CaseWhen, CastKind, DictionaryField, Expr, Ident, InTarget,
    Subscript, TrimWhereField, UnaryOperator,
};

use super::calls::{self, builtin};
use super::{MAX_DEPTH, Term, literals, too_deep};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::number::Arithmetic;
use crate::expr::op::{Comparison, Op};
use crate::expr::pattern::Matching;
use crate::expr::{Signature, Value};

pub type Lowered = Result<Term, Diagnostic>;

#[derive(Clone, Copy)]
pub struct Lowering<'a> {
    pub functions: &'a [Signature],
    pub depth: usize,
}

impl Lowering<'_> {
    pub fn term(self, expr: &Expr) -> Lowered {
        self.deeper(1)?.lower(expr)
    }

    fn deeper(self, levels: usize) -> Result<Self, Diagnostic> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(Self { depth, ..self }) }
    }

    fn terms<'e>(self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Term>, Diagnostic> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }

    fn apply(self, op: Op, args: &[&Expr]) -> Lowered {
        Ok(Term::Apply(op, self.terms(args.iter().copied())?))
    }

    fn lower(self, expr: &Expr) -> Lowered {
        let is = |truth, expr| self.apply(Op::Is(truth), &[expr]);
        match expr {
            Expr::Nested(inner) => self.term(inner),
            Expr::Value(value) => literals::value(&value.value),
            Expr::TypedString(typed) => {
                let op = Op::Cast(literals::sql_type(&typed.data_type)?);
                Ok(Term::Apply(op, vec![literals::value(&typed.value.value)?]))
            }
            Expr::Interval(interval) => literals::interval_millis(interval),
            Expr::Identifier(name) => column(name),
            Expr::CompoundIdentifier(names) => {
                self.deeper(names.len())?;
                Ok(names[1..].iter().fold(column(&names[0])?, |of, name| field(of, &name.value)))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let within = self.deeper(access_chain.len())?;
                access_chain.iter().try_fold(within.term(root)?, |of, step| within.access(of, step))
            }
            Expr::IsNull(x) | Expr::IsUnknown(x) => is(None, x),
            Expr::IsNotNull(x) | Expr::IsNotUnknown(x) => not(true, is(None, x)),
            Expr::IsTrue(x) => is(Some(true), x),
            Expr::IsNotTrue(x) => not(true, is(Some(true), x)),
            Expr::IsFalse(x) => is(Some(false), x),
            Expr::IsNotFalse(x) => not(true, is(Some(false), x)),
            Expr::IsDistinctFrom(a, b) => self.apply(Op::IsDistinct, &[a, b]),
            Expr::IsNotDistinctFrom(a, b) => not(true, self.apply(Op::IsDistinct, &[a, b])),
            Expr::Between { expr, negated, low, high } => {
                not(*negated, self.apply(Op::Between, &[expr, low, high]))
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let args = self.terms([&**expr].into_iter().chain(list))?;
                not(*negated, Ok(Term::Apply(Op::In, args)))
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let ignores_case = matches!(expr, Expr::ILike { .. });
                let escape = escape_char.as_deref().map(literals::character).transpose()?;
                let op = Op::Match(Matching::Like { ignores_case, escape }, None);
                not(*negated, self.apply(op, &[text, pattern]))
            }
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Cast { kind, expr, data_type, format: None } => {
                let is_strict = matches!(kind, CastKind::Cast | CastKind::DoubleColon);
                let op = if is_strict { Op::Cast } else { Op::TryCast };
                self.apply(op(literals::sql_type(data_type)?), &[expr])
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Array(array) => Ok(Term::Apply(Op::Array, self.terms(&array.elem)?)),
            Expr::Dictionary(members) => self.object(members),
            Expr::Extract { field, expr, .. } => {
                calls::extract(&field.to_string(), self.term(expr)?)
            }
            Expr::Position { expr, r#in } => builtin("position", self.terms([&**expr, r#in])?),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let mut args = vec![self.term(expr)?, Term::Literal(Value::Int(1))];
                if let Some(from) = substring_from {
                    args[1] = self.term(from)?;
                }
                args.extend(self.terms(substring_for.as_deref())?);
                builtin("substring", args)
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let what = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                builtin(name, self.terms([&**expr].into_iter().chain(what))?)
            }
            Expr::Function(function) => self.call(function),
            _ => Err(unsupported(expr)),
        }
    }

    fn access(self, of: Term, step: &AccessExpr) -> Lowered {
        match step {
            AccessExpr::Dot(Expr::Identifier(name)) => Ok(field(of, &name.value)),
            AccessExpr::Subscript(Subscript::Index { index }) => Ok(match self.term(index)? {
                Term::Literal(Value::Text(name)) => field(of, &name),
                Term::Literal(Value::Int(0)) => {
                    return Err(Diagnostic::new("arrays count from 1")
                        .with_help("the first is `[1]`, and the last `[-1]`"));
                }
                index => Term::Apply(Op::Index, vec![of, index]),
            }),
            _ => Err(Diagnostic::unsupported(excerpt(&step.to_string()))),
        }
    }

    fn unary(self, op: &UnaryOperator, expr: &Expr) -> Lowered {
        let zero = Term::Literal(Value::Int(0));
        let arithmetic = match op {
            UnaryOperator::Not => return not(true, self.term(expr)),
            UnaryOperator::Plus => Arithmetic::Add,
            UnaryOperator::Minus => Arithmetic::Subtract,
            _ => return Err(Diagnostic::unsupported(format_args!("the operator `{op}`"))),
        };
        // Read with its sign, since the least integer has no opposite.
        if let Some(digits) = literals::digits(expr) {
            return literals::number(&format!("{op}{digits}"));
        }
        Ok(Term::Apply(Op::Arithmetic(arithmetic), vec![zero, self.term(expr)?]))
    }

    fn binary(self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Lowered {
        use BinaryOperator::*;
        let compare = |symbol, holds| Op::Compare(Comparison { symbol, holds });
        let is_interval = |expr: &Expr| literals::interval(expr).is_some();
        let op = match op {
            And | Or => return self.chain(left, op, right),
            Plus | Minus if is_interval(right) && !is_interval(left) => {
                return literals::shift(self.deeper(1)?.term(left)?, right, *op == Minus);
            }
            Plus if is_interval(left) && !is_interval(right) => {
                return literals::shift(self.deeper(1)?.term(right)?, left, false);
            }
            StringConcat => return builtin("||", self.terms([left, right])?),
            Plus => Op::Arithmetic(Arithmetic::Add),
            Minus => Op::Arithmetic(Arithmetic::Subtract),
            Multiply => Op::Arithmetic(Arithmetic::Multiply),
            Divide => Op::Arithmetic(Arithmetic::Divide),
            Modulo => Op::Arithmetic(Arithmetic::Remainder),
            Eq => compare("=", Ordering::is_eq),
            NotEq => compare("<>", Ordering::is_ne),
            Lt => compare("<", Ordering::is_lt),
            LtEq => compare("<=", Ordering::is_le),
            Gt => compare(">", Ordering::is_gt),
            GtEq => compare(">=", Ordering::is_ge),
            _ => return Err(Diagnostic::unsupported(format_args!("the operator `{op}`"))),
        };
        self.apply(op, &[left, right])
    }

    /// `a OR b OR …` is one term, so that its length costs no depth.
    fn chain(self, mut left: &Expr, op: &BinaryOperator, right: &Expr) -> Lowered {
        let mut parts = vec![right];
        while let Expr::BinaryOp { left: rest, op: next, right } = left
            && next == op
        {
            parts.push(right);
            left = rest;
        }
        parts.push(left);
        parts.reverse();
        self.apply(if *op == BinaryOperator::And { Op::And } else { Op::Or }, &parts)
    }

    fn case(self, operand: Option<&Expr>, arms: &[CaseWhen], otherwise: Option<&Expr>) -> Lowered {
        let arms = arms.iter().flat_map(|arm| [&arm.condition, &arm.result]);
        let mut args = self.terms(operand.into_iter().chain(arms))?;
        args.push(otherwise.map_or(Ok(Term::Literal(Value::Null)), |expr| self.term(expr))?);
        Ok(Term::Apply(if operand.is_some() { Op::Switch } else { Op::Case }, args))
    }

    fn object(self, members: &[DictionaryField]) -> Lowered {
        let names = members.iter().map(|member| member.key.value.clone()).collect();
        calls::object(names, self.terms(members.iter().map(|member| &*member.value))?)
    }
}

fn not(is_negated: bool, term: Lowered) -> Lowered {
    if is_negated { Ok(Term::Apply(Op::Not, vec![term?])) } else { term }
}

fn field(of: Term, name: &str) -> Term {
    Term::Field(Box::new(of), name.into())
}

fn column(name: &Ident) -> Lowered {
    if name.quote_style.is_none() {
        calls::refuse_clock(&name.value, false)?;
        if let Some(term) = pseudo_column(&name.value) {
            return Ok(term);
        }
    }
    Ok(Term::Column(name.value.clone()))
}

pub fn pseudo_column(name: &str) -> Option<Term> {
    match name.to_ascii_uppercase().as_str() {
        "ROWKEY" => Some(Term::RowKey),
        "ROWTIME" => Some(Term::RowTime),
        "ROWVALUE" => Some(Term::RowValue),
        _ => None,
    }
}

fn unsupported(expr: &Expr) -> Diagnostic {
    let (what, help) = match expr {
        Expr::RLike { .. } => ("RLIKE or REGEXP", "call regexp_like(text, pattern)"),
        Expr::SimilarTo { .. } => ("SIMILAR TO", "call regexp_like(text, pattern)"),
        Expr::AtTimeZone { .. } => ("AT TIME ZONE", "times are in UTC; add an INTERVAL"),
        Expr::AnyOp { .. } | Expr::AllOp { .. } => ("ANY or ALL", "use IN or array_contains"),
        Expr::Collate { .. } => ("COLLATE", "to ignore case, compare lower(…)"),
        Expr::Tuple(_) => ("a list in brackets", "write ARRAY[a, b]"),
        _ => return Diagnostic::unsupported(excerpt(&expr.to_string())),
    };
    Diagnostic::unsupported(what).with_help(help)
}
