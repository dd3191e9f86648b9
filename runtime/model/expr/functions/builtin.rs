//! The definition of a built-in function: its names, its signature and its implementation.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};

use super::parameters::Parameter;
use super::returns::Returns;
use crate::expr::kinds::Kinds;
use crate::value::Value;

/// Computes a result. It may move values out of the arguments, whose number and kinds have been checked.
type Implementation = for<'a> fn(&mut [Value<'a>]) -> Result<Value<'a>>;

#[derive(Debug)]
pub struct Builtin {
    /// The canonical name, then any aliases. The canonical name is part of the ids under which aggregates are
    /// stored, so it must never change.
    pub names: &'static [&'static str],
    /// How many arguments a call may have.
    pub arity: RangeInclusive<usize>,
    parameters: &'static [Parameter],
    /// How many of the last parameters a call may repeat.
    repeated: usize,
    pub returns: Returns,
    /// Whether the implementation is called with null arguments. If not, any null makes the result null.
    accepts_nulls: bool,
    implementation: Implementation,
}

impl Builtin {
    pub(super) const fn new(
        names: &'static [&'static str],
        parameters: &'static [Parameter],
        returns: Returns,
        implementation: Implementation,
    ) -> Self {
        let arity = parameters.len()..=parameters.len();
        Self {
            names,
            arity,
            parameters,
            repeated: 1,
            returns,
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

    /// Lets a call give the last two parameters any number of times, but at least once.
    pub(super) const fn last_pair_repeats(self) -> Self {
        Self { repeated: 2, ..self.last_repeats() }
    }

    pub(super) const fn accepts_nulls(self) -> Self {
        Self { accepts_nulls: true, ..self }
    }

    /// The parameter that the argument at `position` is for.
    #[inline]
    pub fn parameter(&self, position: usize) -> &Parameter {
        self.parameters.get(position).unwrap_or_else(|| {
            let first_repeated = self.parameters.len() - self.repeated;
            &self.parameters[first_repeated + (position - first_repeated) % self.repeated]
        })
    }

    pub fn call<'a>(&self, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        if !self.accepts_nulls && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        self.check_pairs(args.len())?;
        for (position, arg) in args.iter().enumerate() {
            self.check_kind(position, arg)?;
        }
        (self.implementation)(args)
    }

    /// Refuses a call whose constant arguments would make it fail for every record. `args` has the value of
    /// each argument that is constant, and `None` for the others.
    pub fn check_constants(&self, args: &[Option<&Value>]) -> Result<()> {
        self.check_pairs(args.len())?;
        for (position, arg) in args.iter().enumerate() {
            if let Some(value) = arg.filter(|value| !value.is_null()) {
                self.check_kind(position, value)?;
                (self.parameter(position).check)(value)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn check_pairs(&self, count: usize) -> Result<()> {
        let name = self.names[0];
        ensure!(
            self.repeated == 1 || count.is_multiple_of(self.repeated),
            "`{name}` takes pairs, as in {}('a' := 1)",
            name.to_uppercase()
        );
        Ok(())
    }

    #[inline]
    fn check_kind(&self, position: usize, arg: &Value) -> Result<()> {
        let wanted = self.parameter(position).kinds;
        if !Kinds::of_value(arg).intersects(wanted) {
            bail!(
                "`{}` takes {wanted}, not {}; convert it with CAST(… AS type)",
                self.names[0],
                arg.describe()
            );
        }
        Ok(())
    }
}
