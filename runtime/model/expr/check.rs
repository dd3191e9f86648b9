//! The type checker, for manifests and SQL alike.
//!
//! Each operation has two rules. `check` works on [`Kinds`], which is all that is known of JSON with no schema,
//! and refuses what could never succeed. `result_type` works on declared types, and gives the result's. SQL
//! declares every type, and so applies both throughout. A manifest applies the second where it has `columns`.
//!
//! A type of `None` is that of a bare NULL.

use super::AggregateFunction;
use super::cast::CastType;
use super::functions::returns::{Call, common_type};
use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
use super::op::Op;
use super::pattern::Matching;
use crate::diagnostic::{Diagnostic, suggest_field};
use crate::types::{MAX_PRECISION, Type};
use crate::value::{Arithmetic, Value};

impl Op {
    /// Returns the kinds that the operation may produce. Fails if arguments of these kinds can never suit it.
    pub fn check(&self, args: &[Kinds]) -> Result<Kinds, Diagnostic> {
        let require = |at: usize, wanted: Kinds| match args.get(at) {
            Some(given) if !given.intersects(wanted) => {
                Err(Diagnostic::new(format!("`{self}` takes {wanted}, not {given}"))
                    .with_help("convert it with CAST(… AS type)"))
            }
            _ => Ok(()),
        };
        let require_all = |wanted| (0..args.len()).try_for_each(|at| require(at, wanted));
        let compare = |at: usize| {
            if args[0].compares_with(args[at]) {
                return Ok(());
            }
            Err(Diagnostic::new(format!("{} cannot be compared with {}", args[0], args[at]))
                .with_help("CAST one to the type of the other"))
        };
        let last = args.len().saturating_sub(1);
        // The kinds of a CASE's results: every second argument from `first`, and the last argument.
        let results = |first| args[first..].iter().step_by(2).fold(args[last], |a, b| a.or(*b));
        match self {
            Self::And | Self::Or | Self::Not | Self::Is(Some(_)) => {
                require_all(BOOL)?;
                Ok(BOOL)
            }
            Self::Is(None) => Ok(BOOL),
            Self::Compare(_) | Self::IsDistinct | Self::Between | Self::In => {
                (1..args.len()).try_for_each(compare)?;
                Ok(BOOL)
            }
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => {
                let has_time = args.iter().any(|kinds| kinds.intersects(TIME) && *kinds != ANY);
                require_all(NUMBER.or(TIME))?;
                Ok(if has_time { NUMBER.or(TIME) } else { NUMBER })
            }
            Self::Arithmetic(_) => {
                require_all(NUMBER)?;
                Ok(NUMBER)
            }
            Self::Case => {
                (0..last).step_by(2).try_for_each(|at| require(at, BOOL))?;
                Ok(results(1))
            }
            Self::SimpleCase => {
                (1..last).step_by(2).try_for_each(compare)?;
                Ok(results(2))
            }
            Self::Coalesce => Ok(args.iter().fold(args[last], |a, b| a.or(*b))),
            Self::Cast(target) | Self::TryCast(target) => Ok(target.kinds()),
            Self::Match(Matching::Extract, _) => {
                require(0, TEXT)?;
                require(1, TEXT)?;
                require(2, NUMBER)?;
                Ok(TEXT)
            }
            Self::Match(Matching::ExtractAll | Matching::Split, _) => {
                require(0, TEXT)?;
                require(1, TEXT)?;
                require(2, NUMBER)?;
                Ok(JSON)
            }
            Self::Match(Matching::Replace, _) | Self::Header => {
                require_all(TEXT)?;
                Ok(TEXT)
            }
            Self::Match(..) => {
                require_all(TEXT)?;
                Ok(BOOL)
            }
            Self::Index => {
                require(0, JSON)?;
                require(1, NUMBER.or(TEXT))?;
                Ok(ANY)
            }
            Self::Array | Self::Object(_) => Ok(JSON),
            Self::Function(builtin) => {
                (0..args.len()).try_for_each(|at| require(at, builtin.parameter(at).kinds))?;
                Ok(builtin.returns.kinds)
            }
            Self::Guest(..) => Ok(ANY),
        }
    }

    /// The type of the result, for arguments that pass [`Self::check`]. `first_literal` is the first argument,
    /// if that is a literal.
    pub fn result_type(
        &self,
        args: &[Option<Type>],
        first_literal: Option<&Value>,
    ) -> Result<Option<Type>, Diagnostic> {
        let case_results = |first: usize| {
            common_type(&Vec::from_iter(
                args[first..].iter().step_by(2).chain(args.last()).cloned(),
            ))
        };
        Ok(Some(match self {
            Self::Arithmetic(arithmetic) => {
                // A bare NULL takes the type of the other operand.
                let (left, right) = (args[0].as_ref(), args[1].as_ref());
                let Some((one, other)) = left.or(right).zip(right.or(left)) else {
                    return Ok(None);
                };
                arithmetic_type(*arithmetic, one, other)?
            }
            Self::Case => return case_results(1),
            Self::SimpleCase => return case_results(2),
            Self::Coalesce => return common_type(args),
            Self::Function(builtin) => {
                let call = Call { name: builtin.names[0], types: args, first_literal };
                return (builtin.returns.type_of)(&call);
            }
            Self::Cast(target) | Self::TryCast(target) => cast_type(args[0].as_ref(), target)?,
            Self::Index => element_type(args[0].as_ref(), args[1].as_ref())?,
            Self::Array => {
                let untyped = || {
                    Diagnostic::new("this ARRAY has no type")
                        .with_help("give it an element, such as CAST(NULL AS INT)")
                };
                Type::Array(common_type(args)?.ok_or_else(untyped)?.into())
            }
            Self::Object(names) => {
                let field = |(name, kind): (&String, &Option<Type>)| match kind {
                    Some(kind) => Ok((name.clone(), kind.clone())),
                    None => Err(Diagnostic::new(format!("the field `{name}` has no type"))
                        .with_help("write CAST(NULL AS type)")),
                };
                Type::Struct(names.iter().zip(args).map(field).collect::<Result<_, _>>()?)
            }
            Self::Header | Self::Match(Matching::Extract | Matching::Replace, _) => Type::Text,
            Self::Match(Matching::ExtractAll | Matching::Split, _) => {
                Type::Array(Type::Text.into())
            }
            Self::Guest(..) => Type::Any,
            Self::And
            | Self::Or
            | Self::Not
            | Self::Is(_)
            | Self::Compare(_)
            | Self::IsDistinct
            | Self::Between
            | Self::In
            | Self::Match(Matching::Like { .. } | Matching::Test, _) => Type::Boolean,
        }))
    }
}

impl AggregateFunction {
    /// The kinds that the function takes, and those that it returns.
    pub fn kinds(self) -> (Kinds, Kinds) {
        match self {
            Self::Count | Self::CountDistinct => (ANY, NUMBER),
            Self::Sum => (NUMBER, NUMBER),
            Self::Avg | Self::Percentile(_) => (NUMBER.or(TIME), NUMBER),
            Self::Collect | Self::CollectSet | Self::TopK(_) => (ANY, JSON),
            _ => (ANY, ANY),
        }
    }

    /// The type of the result, for values of the type `given`. Errors call the function `name`.
    pub fn result_type(self, name: &str, given: Type) -> Result<Type, Diagnostic> {
        Ok(match (self, given.digits()) {
            (Self::Count | Self::CountDistinct, _) => Type::BigInt,
            (Self::Sum | Self::Avg | Self::Percentile(_), None) if given != Type::Double => {
                return Err(Diagnostic::new(format!("`{name}` takes a number, not {given}"))
                    .with_help("convert it with CAST(… AS DOUBLE)"));
            }
            (Self::Sum, Some(digits)) if matches!(given, Type::Decimal(..)) => {
                Type::computed_decimal(MAX_PRECISION, digits.scale, &[digits])
            }
            (Self::Sum, Some(_)) => Type::BigInt,
            (Self::Avg | Self::Percentile(_), _) => Type::Double,
            (Self::Collect | Self::CollectSet | Self::TopK(_), _) => Type::Array(given.into()),
            (Self::Guest(_), _) => Type::Any,
            _ => given,
        })
    }
}

pub fn literal_type(value: &Value) -> Option<Type> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(_) => Type::Boolean,
        Value::Int(number) if i32::try_from(*number).is_ok() => Type::Int,
        Value::Int(_) => Type::BigInt,
        Value::Decimal(number) => {
            Type::Decimal(number.digits().max(number.scale()), number.scale())
        }
        Value::Float(_) => Type::Double,
        Value::Text(_) => Type::Text,
        _ => Type::Any,
    })
}

/// The type of `object.name`.
pub fn field_type(object: Option<&Type>, name: &str) -> Result<Type, Diagnostic> {
    match object {
        Some(Type::Any) => Ok(Type::Any),
        Some(Type::Map(item)) => Ok(Type::clone(item)),
        Some(Type::Struct(fields)) => match fields.iter().find(|(field, _)| field == name) {
            Some((_, kind)) => Ok(kind.clone()),
            None => {
                let names = Vec::from_iter(fields.iter().map(|(name, _)| name.as_str()));
                Err(Diagnostic::new(format!("there is no field `{name}`"))
                    .with_help(suggest_field(name, &names)))
            }
        },
        _ => Err(Diagnostic::new(format!("there is no field `{name}` in {}", type_name(object)))),
    }
}

pub fn type_name(kind: Option<&Type>) -> String {
    kind.map_or("NULL".into(), Type::to_string)
}

fn element_type(container: Option<&Type>, index: Option<&Type>) -> Result<Type, Diagnostic> {
    match (container, index) {
        (Some(Type::Any), _) => Ok(Type::Any),
        (Some(Type::Array(item)), None | Some(Type::Int | Type::BigInt))
        | (Some(Type::Map(item)), None | Some(Type::Text)) => Ok(Type::clone(item)),
        _ => Err(Diagnostic::new(format!(
            "{} cannot be indexed by {}",
            type_name(container),
            type_name(index)
        ))),
    }
}

fn cast_type(own: Option<&Type>, target: &CastType) -> Result<Type, Diagnostic> {
    let kind = match target {
        CastType::To(kind) | CastType::Column(kind) => kind.clone(),
        CastType::FirstChars(_) => Type::Text,
        CastType::AnyDecimal => {
            return Err(Diagnostic::new("`DECIMAL` needs its size")
                .with_help("write one like DECIMAL(12, 2)"));
        }
    };
    if let Some(own) = own
        && kind != Type::Text
        && ![own, &kind].contains(&&Type::Any)
        && (own.is_composite() || kind.is_composite())
        && std::mem::discriminant(own) != std::mem::discriminant(&kind)
    {
        return Err(Diagnostic::new(format!("{own} cannot be cast to {kind}")));
    }
    Ok(kind)
}

fn arithmetic_type(arithmetic: Arithmetic, one: &Type, other: &Type) -> Result<Type, Diagnostic> {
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
