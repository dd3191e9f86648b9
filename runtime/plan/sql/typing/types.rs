//! A translated expression with its type, and the conversions between its forms.

use weir_model::expr::terms::{ANY, Kinds, type_name};
use weir_model::types::Type;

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
            Some(kind @ (Type::Double | Type::Timestamp(_))) if self.is_stored => self.cast(kind),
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
            Some(kind @ Type::Decimal(..)) => self.cast(kind),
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

    /// Wraps a computed time of day around midnight, and leaves any other value as it is.
    pub fn within_a_day(self) -> Self {
        match self.kind {
            Some(Type::Time(digits)) => {
                self.cast(&Type::Timestamp(digits)).cast(&Type::Time(digits))
            }
            _ => self,
        }
    }

    pub fn kinds(&self) -> Kinds {
        self.kind.as_ref().map_or(ANY, Kinds::of_type)
    }

    pub fn type_name(&self) -> String {
        type_name(self.kind.as_ref())
    }
}

/// Whether a value of the `given` type may be used where another type is required. A value that turns out too
/// large is an error at run time.
pub fn is_assignable(given: Option<&Type>, required: &Type) -> bool {
    match (given, required) {
        (None, _) | (_, Type::Any) => true,
        (Some(given), Type::Decimal(..)) => given.digits().is_some(),
        (Some(given), _) => given.common(required).as_ref() == Some(required),
    }
}

pub fn types_of(args: &[Typed]) -> Vec<Option<Type>> {
    args.iter().map(|arg| arg.kind.clone()).collect()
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

/// A call of a function, such as `coalesce`, whose arguments are converted to the type of its result.
pub fn widening_call(name: &str, args: Vec<Typed>, kind: Option<Type>) -> Typed {
    let text = format!("{name}({})", list(args.into_iter().map(|arg| arg.widened(kind.as_ref()))));
    Typed { text, kind, precedence: Precedence::Atom, is_stored: false }
}
