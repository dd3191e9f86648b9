//! A typed expression, and the rules by which types combine.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::terms::{ANY, BOOL, JSON, Kinds, NUMBER, TEXT, TIME};
use weir_model::types::Type;

use crate::sql::SqlResult;

/// The largest precision and scale that the type of a computed decimal can have.
pub const MAX_PRECISION: u32 = 38;
const MAX_SCALE: u32 = 28;

/// How tightly the outermost operator of an expression's text binds, from loosest to tightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Logic,
    Comparison,
    Sum,
    Product,
    Atom,
}

/// An expression that has been checked and translated for a manifest.
#[derive(Clone, Debug)]
pub struct Typed {
    /// The expression in a manifest's syntax.
    pub text: String,
    /// The type, or `None` for a bare NULL.
    pub kind: Option<Type>,
    pub precedence: Precedence,
    /// Whether the value is in the form that a row holds, in which a DOUBLE, a TIMESTAMP or a DATE is a plain
    /// number.
    pub is_stored: bool,
}

impl Typed {
    /// An expression whose value is in the form for computing.
    pub fn computed(text: String, kind: Type) -> Self {
        Self { text, kind: Some(kind), precedence: Precedence::Atom, is_stored: false }
    }

    /// An expression whose value is in the form that a row holds.
    pub fn in_row(text: String, kind: Type) -> Self {
        Self { is_stored: true, ..Self::computed(text, kind) }
    }

    /// The text, in brackets if it binds more loosely than `precedence`.
    pub fn bracketed(&self, precedence: Precedence) -> String {
        if self.precedence < precedence { format!("({})", self.text) } else { self.text.clone() }
    }

    pub fn cast(&self, kind: &Type) -> Self {
        Self::computed(format!("CAST({} AS {kind})", self.text), kind.clone())
    }

    /// Converts a value from the form that a row holds, so that operations see its real type.
    pub fn for_computing(self) -> Self {
        match &self.kind {
            Some(kind @ (Type::Double | Type::Timestamp)) if self.is_stored => self.cast(kind),
            Some(Type::Date) if self.is_stored => {
                Self::computed(format!("from_days({})", self.text), Type::Date)
            }
            _ => Self { is_stored: false, ..self },
        }
    }

    /// Converts a value to the form that a row or a key holds.
    pub fn for_storing(self) -> Self {
        let stored = match &self.kind {
            _ if self.is_stored => self,
            Some(kind @ Type::Decimal(..=MAX_PRECISION, ..=MAX_SCALE)) => self.cast(kind),
            Some(Type::Date) => Self::computed(format!("unix_date({})", self.text), Type::Date),
            _ => self,
        };
        Self { is_stored: true, ..stored }
    }

    /// Converts a value to the type `kind`, which must be able to hold it.
    pub fn widened(self, kind: Option<&Type>) -> Self {
        match kind {
            Some(Type::Double)
                if self.kind.as_ref().is_some_and(|current| *current != Type::Double) =>
            {
                self.cast(&Type::Double)
            }
            _ => Self { kind: kind.cloned(), ..self.for_computing() },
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

/// How many digits an exact number has before its point, and after it.
#[derive(Clone, Copy)]
pub struct Digits {
    pub integer: u32,
    pub scale: u32,
}

/// The digits of an integer or a decimal type, or `None` for any other type.
pub fn digits(kind: &Type) -> Option<Digits> {
    match *kind {
        Type::Int => Some(Digits { integer: 10, scale: 0 }),
        Type::BigInt => Some(Digits { integer: 19, scale: 0 }),
        Type::Decimal(precision, scale) => Some(Digits { integer: precision - scale, scale }),
        _ => None,
    }
}

/// The decimal type with these digits, cut down to the limits.
pub fn decimal(integer_digits: u32, scale: u32) -> Type {
    let scale = scale.min(MAX_SCALE);
    Type::Decimal((integer_digits + scale).clamp(1, MAX_PRECISION), scale)
}

/// The narrowest type that holds the values of both types.
pub fn common_type(one: &Type, other: &Type) -> Option<Type> {
    use Type::{Array, BigInt, Double, Int, Map, Struct};
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Int | BigInt, Int | BigInt) => BigInt,
        (Double, number) | (number, Double) => digits(number).map(|_| Double)?,
        (Array(one), Array(other)) => Array(common_type(one, other)?.into()),
        (Map(one), Map(other)) => Map(common_type(one, other)?.into()),
        (Struct(one), Struct(other)) if one.len() == other.len() => {
            let fields = one.iter().zip(other).map(|((name, kind), (other_name, other_kind))| {
                if name != other_name {
                    return None;
                }
                Some((name.clone(), common_type(kind, other_kind)?))
            });
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => {
            let (one, other) = (digits(one)?, digits(other)?);
            decimal(one.integer.max(other.integer), one.scale.max(other.scale))
        }
    })
}

/// Whether a value of the `given` type may be used where another type is required. A value that turns out too
/// large is an error at run time.
pub fn is_assignable(given: Option<&Type>, required: &Type) -> bool {
    match (given, required) {
        (None, _) => true,
        (Some(given), Type::Decimal(..)) => digits(given).is_some(),
        (Some(given), _) => common_type(given, required).as_ref() == Some(required),
    }
}

/// Converts values to their common type, and returns that type too. It is `None` if all are bare NULLs.
pub fn unified(args: Vec<Typed>) -> SqlResult<(Vec<Typed>, Option<Type>)> {
    let mut kind = None::<Type>;
    for own in args.iter().filter_map(|arg| arg.kind.as_ref()) {
        let so_far = kind.as_ref().unwrap_or(own);
        let both = common_type(so_far, own).ok_or_else(|| {
            Diagnostic::new(format!("{so_far} and {own} do not go together"))
                .with_help("CAST one to the type of the other")
        });
        kind = Some(both?);
    }
    Ok((args.into_iter().map(|arg| arg.widened(kind.as_ref())).collect(), kind))
}

/// The texts of `args`, separated by commas.
pub fn list(args: impl IntoIterator<Item = Typed>) -> String {
    Vec::from_iter(args.into_iter().map(|arg| arg.text)).join(", ")
}

/// A call of the function `name`, whose result has the type `kind`.
pub fn call(name: &str, args: impl IntoIterator<Item = Typed>, kind: Type) -> Typed {
    Typed::computed(format!("{name}({})", list(args)), kind)
}

pub fn concatenation(left: &Typed, right: &Typed) -> Typed {
    let text =
        format!("{} || {}", left.bracketed(Precedence::Atom), right.bracketed(Precedence::Atom));
    Typed { precedence: Precedence::Comparison, ..Typed::computed(text, Type::Text) }
}

/// A call of a function, such as `coalesce`, whose result has the common type of its arguments.
pub fn unified_call(name: &str, args: Vec<Typed>) -> SqlResult<Typed> {
    let (args, kind) = unified(args)?;
    Ok(Typed {
        text: format!("{name}({})", list(args)),
        kind,
        precedence: Precedence::Atom,
        is_stored: false,
    })
}
