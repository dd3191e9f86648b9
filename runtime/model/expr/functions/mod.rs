//! The built-in scalar functions that evaluate all their arguments.

pub mod collections;
mod constants;
mod documents;
pub mod layout;
mod math;
pub mod text;
pub mod time;

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use super::Value;
use super::kinds::{ANY, Kinds};
pub use constants::{are_constants_checked, without_constant_checks};

type Run = for<'a> fn(&mut [Value<'a>]) -> Result<Value<'a>>;

#[derive(Debug)]
pub struct Builtin {
    /// The first is the canonical one.
    pub names: &'static [&'static str],
    pub counts: RangeInclusive<usize>,
    takes: &'static [Kinds],
    pub gives: Kinds,
    /// Unless it does, a null argument makes the result null.
    sees_nulls: bool,
    run: Run,
}

impl Builtin {
    const fn new(
        names: &'static [&'static str],
        takes: &'static [Kinds],
        gives: Kinds,
        run: Run,
    ) -> Self {
        Self { names, counts: takes.len()..=takes.len(), takes, gives, sees_nulls: false, run }
    }

    const fn last_is_optional(self) -> Self {
        Self { counts: *self.counts.start() - 1..=self.takes.len(), ..self }
    }

    const fn last_repeats(self) -> Self {
        Self { counts: self.takes.len()..=usize::MAX, ..self }
    }

    const fn sees_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    pub fn takes(&self, position: usize) -> Kinds {
        self.takes[position.min(self.takes.len() - 1)]
    }

    pub fn call<'a>(&self, args: &mut [Value<'a>]) -> Result<Value<'a>> {
        if !self.sees_nulls && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        for (position, arg) in args.iter().enumerate() {
            self.check_kind(position, arg)?;
        }
        (self.run)(args)
    }

    #[inline]
    fn check_kind(&self, position: usize, arg: &Value) -> Result<()> {
        let wanted = self.takes(position);
        if !arg.kinds().meets(wanted) {
            bail!(
                "`{}` takes {wanted}, not {}; convert it with CAST(… AS type)",
                self.names[0],
                arg.describe()
            );
        }
        Ok(())
    }
}

static GENERAL: &[Builtin] = &[
    Builtin::new(&["nullif"], &[ANY, ANY], ANY, |args| {
        let is_equal = args[0].compare(&args[1])? == Some(Ordering::Equal);
        Ok(if is_equal { Value::Null } else { args[0].take() })
    })
    .sees_nulls(),
    Builtin::new(&["greatest"], &[ANY], ANY, |args| extreme(args, Ordering::Greater))
        .last_repeats()
        .sees_nulls(),
    Builtin::new(&["least"], &[ANY], ANY, |args| extreme(args, Ordering::Less))
        .last_repeats()
        .sees_nulls(),
];

fn extreme<'a>(args: &mut [Value<'a>], better: Ordering) -> Result<Value<'a>> {
    let mut best = Value::Null;
    for arg in args {
        if best.is_null() || arg.compare(&best)? == Some(better) {
            best = arg.take();
        }
    }
    Ok(best)
}

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    let all = [GENERAL, text::FUNCTIONS, math::FUNCTIONS, time::FUNCTIONS];
    all.into_iter().chain([collections::FUNCTIONS, documents::FUNCTIONS]).flatten()
}

pub fn named(name: &str) -> Option<&'static Builtin> {
    all().find(|builtin| builtin.names.contains(&name))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|builtin| builtin.names).copied()
}
