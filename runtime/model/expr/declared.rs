//! Carries the types of declared columns through a manifest's expressions.
//!
//! A row holds a `DATE` as a number of days, and a `TIMESTAMP` as a number of milliseconds. So where such a value
//! meets a time, it must be converted first, or days would be taken for milliseconds.

use super::bound::BoundExpr;
use super::cast::CastType;
use super::check::literal_type;
use super::eval::Expr;
use super::functions::returns::ArgumentForm;
use super::op::Op;
use super::{Shape, functions, kinds};
use crate::types::Type;
use crate::value::Arithmetic;

impl BoundExpr {
    /// The declared type, if it is that of a date or a timestamp.
    pub fn instant_type(&self) -> Option<&Type> {
        match &self.shape {
            Shape::Typed(kind @ (Type::Date | Type::Timestamp(_))) => Some(kind),
            _ => None,
        }
    }

    /// Converts a declared date or timestamp to a time, and leaves any other value as it is.
    pub fn into_time(self) -> Self {
        let conversion = match (self.instant_type(), functions::named("from_days")) {
            (Some(Type::Date), Some(from_days)) => Op::Function(from_days),
            (Some(kind), _) => Op::Cast(CastType::Column(kind.clone())),
            (None, _) => return self,
        };
        Self::new(Expr::Apply(conversion, vec![self.expr]), kinds::TIME)
    }
}

/// Whether the result is one of the arguments or a part of one, or is made of them, in the form that they have.
fn keeps_form(op: &Op) -> bool {
    match op {
        Op::Function(builtin) => {
            matches!(builtin.returns.form, ArgumentForm::Common | ArgumentForm::Stored)
        }
        _ => matches!(op, Op::Index | Op::Coalesce | Op::Case | Op::SimpleCase | Op::Array),
    }
}

/// Converts the declared dates and timestamps among the arguments, where the operation wants times.
pub fn convert_times(op: &Op, args: Vec<BoundExpr>) -> Vec<BoundExpr> {
    let has = |wanted: fn(&BoundExpr) -> bool| args.iter().any(wanted);
    let are_mixed = has(|arg| arg.kinds == kinds::TIME)
        || (has(|arg| arg.instant_type() == Some(&Type::Date))
            && has(|arg| matches!(arg.instant_type(), Some(Type::Timestamp(_)))));
    let has_text = has(|arg| arg.kinds == kinds::TEXT);
    let wants_time = |position| match op {
        Op::Function(builtin) if builtin.returns.form == ArgumentForm::Common => are_mixed,
        Op::Function(builtin) => builtin.parameter(position).kinds == kinds::TIME_LIKE,
        Op::Cast(CastType::To(kind)) | Op::TryCast(CastType::To(kind)) => kind.is_temporal(),
        Op::Compare(_) | Op::IsDistinct | Op::Between | Op::In => are_mixed || has_text,
        Op::Arithmetic(Arithmetic::Add | Arithmetic::Subtract)
        | Op::Coalesce
        | Op::Case
        | Op::SimpleCase
        | Op::Array => are_mixed,
        _ => false,
    };
    let convert = |(position, arg): (usize, BoundExpr)| {
        if wants_time(position) { arg.into_time() } else { arg }
    };
    args.into_iter().enumerate().map(convert).collect()
}

/// The type of an operation on declared columns, if it has one that later steps can rely on.
pub fn result_type(op: &Op, args: &[BoundExpr]) -> Option<Type> {
    if !args.iter().any(|arg| matches!(arg.shape, Shape::Typed(_))) {
        return None;
    }
    let type_of = |arg: &BoundExpr| match (&arg.shape, arg.kinds) {
        (Shape::Typed(kind), _) => Some(Some(kind.clone())),
        (_, kinds::BOOL) => Some(Some(Type::Boolean)),
        _ => arg.constant().map(literal_type),
    };
    let types = args.iter().map(type_of).collect::<Option<Vec<_>>>()?;
    // A manifest may mix types as SQL does not, as in the branches of a CASE.
    let kind = op.result_type(&types, args[0].constant()).ok()??;
    // A time that is computed is not in the form of a declared column, even inside an array or an object.
    (keeps_form(op) || !(kind.is_temporal() || kind.is_composite())).then_some(kind)
}
