//! Lowers sqlparser's tree to a [`Term`]. Syntax that Weir does not support is refused by name.

use std::cmp::Ordering;
use std::fmt::Display;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CaseWhen, CastKind, DictionaryField, DuplicateTreatment, Expr,
    Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget, Subscript,
    TrimWhereField, UnaryOperator,
};

use super::calls::{self, builtin};
use super::literals;
use super::parsed_call::ParsedCall;
use super::term::{MAX_DEPTH, Term, pseudo_column, too_deep};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::op::{Comparison, Op};
use crate::expr::pattern::Matching;
use crate::expr::{GuestSignature, Value};
use crate::value::Arithmetic;

/// The context in which one part of an expression is lowered.
#[derive(Clone, Copy)]
pub struct Lowering<'a> {
    functions: &'a [GuestSignature],
    /// How deep the part is nested in the whole expression.
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(functions: &'a [GuestSignature]) -> Self {
        Self { functions, depth: 0 }
    }

    /// Lowers `expr` one level deeper than the current part.
    pub fn term(self, expr: &Expr) -> Result<Term, Diagnostic> {
        self.deeper(1)?.lower(expr)
    }

    fn deeper(self, levels: usize) -> Result<Self, Diagnostic> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(Self { depth, ..self }) }
    }

    fn terms<'e>(self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Term>, Diagnostic> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }

    fn apply(self, op: Op, args: &[&Expr]) -> Result<Term, Diagnostic> {
        Ok(Term::Apply(op, self.terms(args.iter().copied())?))
    }

    fn lower(self, expr: &Expr) -> Result<Term, Diagnostic> {
        let is = |truth, expr| self.apply(Op::Is(truth), &[expr]);
        match expr {
            Expr::Nested(inner) => self.term(inner),
            Expr::Value(value) => literals::value(&value.value),
            Expr::TypedString(typed) => {
                literals::typed_string(&typed.data_type, &typed.value.value)
            }
            Expr::Interval(interval) => literals::interval_millis(interval),
            Expr::Identifier(name) => column(name),
            Expr::CompoundIdentifier(names) => {
                self.deeper(names.len())?;
                Ok(names[1..]
                    .iter()
                    .fold(column(&names[0])?, |object, name| field(object, &name.value)))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let nested = self.deeper(access_chain.len())?;
                access_chain.iter().try_fold(nested.term(root)?, |object, accessor| {
                    nested.access(object, accessor)
                })
            }
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => is(None, operand),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => is(None, operand).map(not),
            Expr::IsTrue(operand) => is(Some(true), operand),
            Expr::IsNotTrue(operand) => is(Some(true), operand).map(not),
            Expr::IsFalse(operand) => is(Some(false), operand),
            Expr::IsNotFalse(operand) => is(Some(false), operand).map(not),
            Expr::IsDistinctFrom(a, b) => self.apply(Op::IsDistinct, &[a, b]),
            Expr::IsNotDistinctFrom(a, b) => self.apply(Op::IsDistinct, &[a, b]).map(not),
            Expr::Between { expr, negated, low, high } => {
                Ok(not_if(*negated, self.apply(Op::Between, &[expr, low, high])?))
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let args = self.terms([&**expr].into_iter().chain(list))?;
                Ok(not_if(*negated, Term::Apply(Op::In, args)))
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let ignores_case = matches!(expr, Expr::ILike { .. });
                let escape = escape_char.as_deref().map(literals::escape_character).transpose()?;
                let op = Op::Match(Matching::Like { ignores_case, escape }, None);
                Ok(not_if(*negated, self.apply(op, &[text, pattern])?))
            }
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Cast { kind, expr, data_type, format: None } => {
                let is_strict = matches!(kind, CastKind::Cast | CastKind::DoubleColon);
                let op = if is_strict { Op::Cast } else { Op::TryCast };
                self.apply(op(literals::cast_type(data_type)?), &[expr])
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
                let characters =
                    trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                builtin(name, self.terms([&**expr].into_iter().chain(characters))?)
            }
            Expr::Function(function) => calls::resolve(self.parse_call(function)?, self.functions),
            _ => Err(unsupported(expr)),
        }
    }

    /// Lowers one `.name` or `[index]` that follows `object`.
    fn access(self, object: Term, accessor: &AccessExpr) -> Result<Term, Diagnostic> {
        match accessor {
            AccessExpr::Dot(Expr::Identifier(name)) => Ok(field(object, &name.value)),
            AccessExpr::Subscript(Subscript::Index { index }) => Ok(match self.term(index)? {
                Term::Literal(Value::Text(name)) => field(object, &name),
                Term::Literal(Value::Int(0)) => {
                    return Err(Diagnostic::new("arrays count from 1")
                        .with_help("the first is `[1]`, and the last `[-1]`"));
                }
                index => Term::Apply(Op::Index, vec![object, index]),
            }),
            _ => Err(Diagnostic::unsupported(excerpt(&accessor.to_string()))),
        }
    }

    fn unary(self, op: &UnaryOperator, expr: &Expr) -> Result<Term, Diagnostic> {
        let zero = Term::Literal(Value::Int(0));
        let arithmetic = match op {
            UnaryOperator::Not => return self.term(expr).map(not),
            UnaryOperator::Plus => Arithmetic::Add,
            UnaryOperator::Minus => Arithmetic::Subtract,
            _ => return Err(Diagnostic::unsupported(format_args!("the operator `{op}`"))),
        };
        // A number is parsed together with its sign, since `i64::MIN` has no positive counterpart.
        if let Some(digits) = literals::as_digits(expr) {
            return literals::number(&format!("{op}{digits}"));
        }
        Ok(Term::Apply(Op::Arithmetic(arithmetic), vec![zero, self.term(expr)?]))
    }

    fn binary(self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Term, Diagnostic> {
        use BinaryOperator::*;
        let compare = |symbol, holds| Op::Compare(Comparison { symbol, holds });
        let intervals = (literals::as_interval(left), literals::as_interval(right));
        let op = match op {
            And | Or => return self.chain(left, op, right),
            Plus | Minus if let (None, Some(interval)) = intervals => {
                return literals::add_interval(self.deeper(1)?.term(left)?, interval, *op == Minus);
            }
            Plus if let (Some(interval), None) = intervals => {
                return literals::add_interval(self.deeper(1)?.term(right)?, interval, false);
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

    /// Lowers a chain such as `a OR b OR …` to one term, so that its length adds no depth.
    fn chain(self, mut left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Term, Diagnostic> {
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

    fn case(
        self,
        operand: Option<&Expr>,
        arms: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Term, Diagnostic> {
        let arms = arms.iter().flat_map(|arm| [&arm.condition, &arm.result]);
        let mut args = self.terms(operand.into_iter().chain(arms))?;
        args.push(otherwise.map_or(Ok(Term::Literal(Value::Null)), |expr| self.term(expr))?);
        Ok(Term::Apply(if operand.is_some() { Op::SimpleCase } else { Op::Case }, args))
    }

    fn object(self, members: &[DictionaryField]) -> Result<Term, Diagnostic> {
        let names = members.iter().map(|member| member.key.value.clone()).collect();
        calls::object(names, self.terms(members.iter().map(|member| &*member.value))?)
    }

    /// Lowers the arguments and the filter of a call, and refuses every other clause.
    fn parse_call(self, function: &Function) -> Result<ParsedCall, Diagnostic> {
        let refuse = |what: &dyn Display| {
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
        let mut args = Vec::new();
        let mut has_star = false;
        for arg in &list.args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => args.push(self.term(expr)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
                    has_star = true;
                    args.push(Term::RowValue);
                }
                _ => return refuse(arg),
            }
        }
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let filter = function.filter.as_deref().map(|filter| self.term(filter)).transpose()?;
        Ok(ParsedCall { name, args, has_star, is_distinct, filter })
    }
}

fn not(term: Term) -> Term {
    Term::Apply(Op::Not, vec![term])
}

fn not_if(is_negated: bool, term: Term) -> Term {
    if is_negated { not(term) } else { term }
}

fn field(object: Term, name: &str) -> Term {
    Term::Field(Box::new(object), name.into())
}

/// Lowers a bare name. A name in quotes is always a column, even if it is `ROWKEY` or the like.
fn column(name: &Ident) -> Result<Term, Diagnostic> {
    if name.quote_style.is_none() {
        calls::refuse_wall_clock(&name.value, false)?;
        if let Some(term) = pseudo_column(&name.value) {
            return Ok(term);
        }
    }
    Ok(Term::Column(name.value.clone()))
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
