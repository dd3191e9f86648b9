//! An expression with its type, and how types combine.

use weir_model::expr::terms::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
use weir_model::types::Type;

/// The most that a decimal which is computed is said to have.
const PRECISION: u32 = 38;
const SCALE: u32 = 28;

/// How tightly an expression's text holds together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Logic,
    Test,
    Sum,
    Product,
    Atom,
}

#[derive(Clone, Debug)]
pub struct Typed {
    /// As a manifest spells it.
    pub text: String,
    /// None for a bare NULL.
    pub kind: Option<Type>,
    pub binding: Binding,
    /// Its value is spelled as in a row, from which a DOUBLE or a time comes back as a plain number.
    pub is_stored: bool,
}

impl Typed {
    pub fn computed(text: String, kind: Type) -> Self {
        Self { text, kind: Some(kind), binding: Binding::Atom, is_stored: false }
    }

    pub fn in_row(text: String, kind: Type) -> Self {
        Self { is_stored: true, ..Self::computed(text, kind) }
    }

    /// Its text, in brackets unless it holds together at least so tightly.
    pub fn within(&self, binding: Binding) -> String {
        if self.binding < binding { format!("({})", self.text) } else { self.text.clone() }
    }

    pub fn cast(&self, kind: &Type) -> Self {
        Self::computed(format!("CAST({} AS {kind})", self.text), kind.clone())
    }

    /// Fit to compute with.
    pub fn exact(self) -> Self {
        match &self.kind {
            Some(kind @ (Type::Double | Type::Timestamp)) if self.is_stored => self.cast(kind),
            Some(Type::Date) if self.is_stored => {
                Self::computed(format!("from_days({})", self.text), Type::Date)
            }
            _ => Self { is_stored: false, ..self },
        }
    }

    /// Fit to be put in a row or a key.
    pub fn stored(self) -> Self {
        let stored = match &self.kind {
            _ if self.is_stored => self,
            Some(kind @ Type::Decimal(..=PRECISION, ..=SCALE)) => self.cast(kind),
            Some(Type::Date) => Self::computed(format!("unix_date({})", self.text), Type::Date),
            _ => self,
        };
        Self { is_stored: true, ..stored }
    }

    /// As a value of a type that can hold it.
    pub fn widened(self, kind: Option<&Type>) -> Self {
        match kind {
            Some(Type::Double) if self.kind.as_ref().is_some_and(|own| *own != Type::Double) => {
                self.cast(&Type::Double)
            }
            _ => Self { kind: kind.cloned(), ..self.exact() },
        }
    }

    pub fn kinds(&self) -> Kinds {
        match &self.kind {
            None => ANY,
            Some(Type::Boolean) => BOOL,
            Some(Type::Int | Type::BigInt | Type::Double | Type::Decimal(..)) => NUMBER,
            Some(Type::Text | Type::Bytes) => TEXT,
            Some(Type::Timestamp | Type::Date) => TIME,
            Some(Type::Array(_) | Type::Map(_) | Type::Struct(_)) => JSON,
        }
    }

    pub fn type_name(&self) -> String {
        self.kind.as_ref().map_or("NULL".into(), Type::to_string)
    }
}

/// How many an exact number has before its point, and after.
pub fn digits(kind: &Type) -> Option<(u32, u32)> {
    match *kind {
        Type::Int => Some((10, 0)),
        Type::BigInt => Some((19, 0)),
        Type::Decimal(precision, scale) => Some((precision - scale, scale)),
        _ => None,
    }
}

pub fn decimal(whole: u32, scale: u32) -> Type {
    let scale = scale.min(SCALE);
    Type::Decimal((whole + scale).clamp(1, PRECISION), scale)
}

/// The narrowest type that holds the values of both.
pub fn common(one: &Type, other: &Type) -> Option<Type> {
    use Type::{Array, BigInt, Double, Int, Map, Struct};
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Int | BigInt, Int | BigInt) => BigInt,
        (Double, number) | (number, Double) => digits(number).map(|_| Double)?,
        (Array(one), Array(other)) => Array(common(one, other)?.into()),
        (Map(one), Map(other)) => Map(common(one, other)?.into()),
        (Struct(one), Struct(other)) if one.len() == other.len() => {
            let fields = one
                .iter()
                .zip(other)
                .map(|(a, b)| Some((a.0.clone(), common(&a.1, &b.1).filter(|_| a.0 == b.0)?)));
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => {
            let (one, other) = (digits(one)?, digits(other)?);
            decimal(one.0.max(other.0), one.1.max(other.1))
        }
    })
}

/// Whether a value may be given where a type is due. One that turns out too large is an error then.
pub fn is_assignable(given: Option<&Type>, due: &Type) -> bool {
    match (given, due) {
        (None, _) => true,
        (Some(given), Type::Decimal(..)) => digits(given).is_some(),
        (Some(given), _) => common(given, due).as_ref() == Some(due),
    }
}
