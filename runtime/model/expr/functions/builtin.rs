//! The definition of a built-in function: its names, its signature and its implementation.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use crate::expr::Value;
use crate::expr::kinds::Kinds;

/// Computes a result. It may move values out of the arguments, whose number and kinds have been checked.
type Implementation = for<'a> fn(&mut [Value<'a>]) -> Result<Value<'a>>;

#[derive(Debug)]
pub struct Builtin {
    /// The canonical name, then any aliases. The canonical name is part of the ids under which aggregates are
    /// stored, so it must never change.
    pub names: &'static [&'static str],
    /// How many arguments a call may have.
    pub arity: RangeInclusive<usize>,
    parameters: &'static [Kinds],
    pub returns: Kinds,
    /// Whether the implementation is called with null arguments. If not, any null makes the result null.
    accepts_nulls: bool,
    implementation: Implementation,
}

impl Builtin {
    pub(super) const fn new(
        names: &'static [&'static str],
        parameters: &'static [Kinds],
        gives: Kinds,
        implementation: Implementation,
    ) -> Self {
        Self {
            names,
            arity: parameters.len()..=parameters.len(),
            parameters,
            returns: gives,
            accepts_nulls: false,
            implementation,
        }
    }

    /// Makes the last required parameter optional.
    pub(super) const fn last_is_optional(self) -> Self {
        Self { arity: *self.arity.start() - 1..=self.parameters.len(), ..self }
    }

    /// Lets a call give the last parameter any number of times, but at least once.
    pub(super) const fn last_repeats(self) -> Self {
        Self { arity: self.parameters.len()..=usize::MAX, ..self }
    }

    pub(super) const fn accepts_nulls(self) -> Self {
        Self { accepts_nulls: true, ..self }
    }

    /// The kinds that the argument at `position` may have.
    pub fn parameter_kinds(&self, position: usize) -> Kinds {
        self.parameters[position.min(self.parameters.len() - 1)]
    }

    pub fn call<'a>(&self, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        if !self.accepts_nulls && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        for (position, arg) in args.iter().enumerate() {
            self.check_kind(position, arg)?;
        }
        (self.implementation)(args)
    }

    #[inline]
    pub(super) fn check_kind(&self, position: usize, arg: &Value) -> Result<()> {
        let wanted = self.parameter_kinds(position);
        if !arg.kinds().intersects(wanted) {
            bail!(
                "`{}` takes {wanted}, not {}; convert it with CAST(… AS type)",
                self.names[0],
                arg.describe()
            );
        }
        Ok(())
    }
}
