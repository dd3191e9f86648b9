//! What a built-in function returns, given the types of its arguments.

use crate::diagnostic::Diagnostic;
use crate::expr::calendar::CalendarUnit;
use crate::expr::kinds::{self, Kinds};
use crate::types::Type;
use crate::value::Value;

#[derive(Clone, Copy, Debug)]
pub struct Returns {
    /// What is known of the result when nothing is known of the arguments.
    pub kinds: Kinds,
    pub form: ArgumentForm,
    /// The result's type. It is `None` if the result is a bare NULL.
    pub type_of: fn(&Call) -> TypeResult,
}

type TypeResult = Result<Option<Type>, Diagnostic>;

/// The form in which a function takes its arguments. A row holds a `DATE` or a `TIMESTAMP` as a plain number, and
/// JSON does so with a `DOUBLE`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgumentForm {
    /// Each is converted to its own type.
    Typed,
    /// As [`Self::Typed`]. A `DOUBLE` result may come back as another number, as it does from JSON.
    Rounded,
    /// All are converted to the result's type.
    Common,
    /// Each is as a row holds it, and so is the result. Arrays and maps hold their elements so.
    Stored,
}

/// A call, as the type checker sees it.
pub struct Call<'a> {
    pub name: &'a str,
    /// The type of each argument, which is `None` for a bare NULL.
    pub types: &'a [Option<Type>],
    /// The first argument, if it is a literal.
    pub first_literal: Option<&'a Value<'a>>,
}

impl Returns {
    const fn new(kinds: Kinds, type_of: fn(&Call) -> TypeResult) -> Self {
        Self { kinds, form: ArgumentForm::Typed, type_of }
    }

    /// For a function that builds or takes arrays or maps.
    pub(super) const fn stored(kinds: Kinds, type_of: fn(&Call) -> TypeResult) -> Self {
        Self { kinds, form: ArgumentForm::Stored, type_of }
    }
}

pub const BOOLEAN: Returns = Returns::new(kinds::BOOL, |_| Ok(Some(Type::Boolean)));
pub const INT: Returns = Returns::new(kinds::NUMBER, |_| Ok(Some(Type::Int)));
pub const BIGINT: Returns = Returns::new(kinds::NUMBER, |_| Ok(Some(Type::BigInt)));
pub const DOUBLE: Returns = Returns::new(kinds::NUMBER, |_| Ok(Some(Type::Double)));
pub const TEXT: Returns = Returns::new(kinds::TEXT, |_| Ok(Some(Type::Text)));
pub const DATE: Returns = Returns::new(kinds::TIME, |_| Ok(Some(Type::Date)));
pub const TEXTS: Returns =
    Returns::stored(kinds::JSON, |_| Ok(Some(Type::Array(Type::Text.into()))));

/// A timestamp with as many digits as any argument has.
pub const TIMESTAMP: Returns = Returns::new(kinds::TIME, |call| Ok(Some(call.timestamp())));

/// As [`TIMESTAMP`], but a date stays a date if it moves by whole days, and a time of day stays one.
pub const MOVED_TIME: Returns = Returns::new(kinds::TIME, |call| {
    let unit = call.first_literal.and_then(|unit| CalendarUnit::named(unit.as_str().ok()?).ok());
    if let Some(kind @ Type::Time(_)) = &call.types[2] {
        return Ok(Some(kind.clone()));
    }
    let is_date =
        call.types[2] == Some(Type::Date) && unit.is_some_and(|unit| unit >= CalendarUnit::Day);
    Ok(Some(if is_date { Type::Date } else { call.timestamp() }))
});

/// The type that holds all the arguments.
pub const COMMON: Returns = Returns {
    form: ArgumentForm::Common,
    ..Returns::new(kinds::ANY, |call| common_type(call.types))
};

/// The type of the first argument, with room for one more digit.
pub const SAME_NUMBER: Returns = Returns {
    form: ArgumentForm::Rounded,
    ..Returns::new(kinds::NUMBER, |call| Ok(Some(call.rounded(false))))
};

/// As [`SAME_NUMBER`], but with no fraction unless the call gives a number of places.
pub const ROUNDED: Returns =
    Returns { type_of: |call| Ok(Some(call.rounded(call.types.len() == 1))), ..SAME_NUMBER };

/// SQL cannot call the function, since the result's type depends on a value.
pub const UNTYPED_NUMBER: Returns = Returns::new(kinds::NUMBER, |call| {
    Err(Diagnostic::unsupported(format_args!("`{}`", call.name)))
});

impl Call<'_> {
    fn timestamp(&self) -> Type {
        let digits = self.types.iter().filter_map(|kind| match kind {
            Some(Type::Timestamp(digits)) => Some(*digits),
            _ => None,
        });
        digits.max().map_or(Type::TIMESTAMP, Type::Timestamp)
    }

    fn rounded(&self, drops_fraction: bool) -> Type {
        match self.types[0].clone().unwrap_or(Type::Int) {
            Type::Double if drops_fraction => Type::BigInt,
            kind @ Type::Decimal(_, scale) if let Some(digits) = kind.digits() => {
                Type::computed_decimal(
                    digits.integer + 1,
                    if drops_fraction { 0 } else { scale },
                    &[digits],
                )
            }
            same => same,
        }
    }

    /// The type of the elements of an argument. Fails unless that is an array.
    pub(super) fn element(&self, position: usize) -> Result<Type, Diagnostic> {
        match &self.types[position] {
            Some(Type::Array(element)) => Ok(Type::clone(element)),
            _ => Err(self.wrong_type(position, "an ARRAY")),
        }
    }

    /// The type of the values of an argument. Fails unless that is a map.
    pub(super) fn map_value(&self, position: usize) -> Result<Type, Diagnostic> {
        match &self.types[position] {
            Some(Type::Map(value)) => Ok(Type::clone(value)),
            _ => Err(self.wrong_type(position, "a MAP")),
        }
    }

    /// The type that holds all of `types`. Fails if all are bare NULLs.
    pub(super) fn common(&self, types: &[Option<Type>]) -> Result<Type, Diagnostic> {
        common_type(types)?.ok_or_else(|| {
            Diagnostic::new(format!("this `{}` has no type", self.name))
                .with_help("write CAST(NULL AS type)")
        })
    }

    fn wrong_type(&self, position: usize, wanted: &str) -> Diagnostic {
        let given = self.types[position].as_ref().map_or("NULL".into(), Type::to_string);
        Diagnostic::new(format!("`{}` takes {wanted}, not {given}", self.name))
    }
}

/// The narrowest type that holds all of `types`, or `None` if all are bare NULLs.
pub fn common_type(types: &[Option<Type>]) -> TypeResult {
    let mut common = None::<Type>;
    for own in types.iter().flatten() {
        let so_far = common.as_ref().unwrap_or(own);
        common = Some(so_far.common(own).ok_or_else(|| {
            Diagnostic::new(format!("{so_far} and {own} do not go together"))
                .with_help("CAST one to the type of the other")
        })?);
    }
    Ok(common)
}
