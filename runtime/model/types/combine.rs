//! The rules by which types combine in an expression.

use super::{MAX_PRECISION, Type};

/// The precision that other SQL engines stop at, and the largest scale that goes with it here. The type of a
/// computed decimal stays within these if it can, so that more systems can read it.
const USUAL_PRECISION: u32 = 38;
const USUAL_SCALE: u32 = 28;

/// How many digits an exact number has before its point, and after it.
#[derive(Clone, Copy)]
pub struct Digits {
    pub integer: u32,
    pub scale: u32,
}

impl Type {
    /// The digits of an integer or a decimal type, or `None` for any other type.
    pub fn digits(&self) -> Option<Digits> {
        match *self {
            Self::Int => Some(Digits { integer: 10, scale: 0 }),
            Self::BigInt => Some(Digits { integer: 19, scale: 0 }),
            Self::Decimal(precision, scale) => Some(Digits { integer: precision - scale, scale }),
            _ => None,
        }
    }

    /// The type of a decimal that is computed from `operands`. Its scale is kept, up to the largest precision.
    /// Its precision is cut down to the limit, and a value that then does not fit is an error.
    pub fn computed_decimal(integer: u32, scale: u32, operands: &[Digits]) -> Self {
        let is_usual = scale <= USUAL_SCALE
            && operands.iter().all(|it| it.integer + it.scale.max(scale) <= USUAL_PRECISION);
        let limit = if is_usual { USUAL_PRECISION } else { MAX_PRECISION };
        Self::Decimal((integer + scale).clamp(1, limit), scale.min(limit))
    }

    /// The narrowest type that holds the values of both types.
    pub fn common(&self, other: &Self) -> Option<Self> {
        use Type::{Any, Array, BigInt, Double, Int, Map, Struct, Time, Timestamp};
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (Any, _) | (_, Any) => return None,
            (Int | BigInt, Int | BigInt) => BigInt,
            (Double, number) | (number, Double) => number.digits().map(|_| Double)?,
            (Timestamp(one), Timestamp(other)) => Timestamp(*one.max(other)),
            (Time(one), Time(other)) => Time(*one.max(other)),
            (Array(one), Array(other)) => Array(one.common(other)?.into()),
            (Map(one), Map(other)) => Map(one.common(other)?.into()),
            (Struct(one), Struct(other)) if one.len() == other.len() => {
                let fields =
                    one.iter().zip(other).map(|((name, kind), (other_name, other_kind))| {
                        Some((
                            name.clone(),
                            kind.common(other_kind).filter(|_| name == other_name)?,
                        ))
                    });
                Struct(fields.collect::<Option<_>>()?)
            }
            _ => {
                let (one, other) = (self.digits()?, other.digits()?);
                Self::computed_decimal(
                    one.integer.max(other.integer),
                    one.scale.max(other.scale),
                    &[one, other],
                )
            }
        })
    }
}
