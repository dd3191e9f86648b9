//! The built-in scalar functions that evaluate all their arguments.
//!
//! `builtin` defines a function's entry, and `constants` checks constant arguments at compile time.
//! `time_format` implements the patterns that format and parse times. Each other file has the functions of
//! one subject.
//!
//! To add a function:
//!
//! 1. Add a [`Builtin`] to `FUNCTIONS` in the file for its subject. A new file also goes in [`all`].
//! 2. If a constant argument can be invalid whatever the record, check it in `constants.rs`. If the first
//!    argument is a unit such as `DAY`, name the function in `TAKES_UNIT_FIRST` in `syntax/calls.rs`.
//! 3. Give it a SQL type in `runtime/plan/sql/typing/calls.rs`. Without an entry there, SQL takes a `NUMBER`
//!    result for `INT`, and refuses a function that returns `JSON` or `ANY`.
//! 4. Add it to the table in `docs/expressions.md`, whose examples a test runs, and to `tests/values.rs`.
//!
//! A function that may skip an argument, as `coalesce` does, is an `Op` instead. See `OPERATIONS` in
//! `syntax/calls.rs`.

mod builtin;
pub mod collections;
mod constants;
mod general;
mod json_text;
mod math;
pub mod text;
mod time;
mod time_format;
mod urls;

pub use builtin::Builtin;
pub use constants::{are_constants_checked, without_constant_checks};

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    let subjects = [
        general::FUNCTIONS,
        text::FUNCTIONS,
        math::FUNCTIONS,
        time::FUNCTIONS,
        collections::FUNCTIONS,
        json_text::FUNCTIONS,
        urls::FUNCTIONS,
    ];
    subjects.into_iter().flatten()
}

pub fn named(name: &str) -> Option<&'static Builtin> {
    all().find(|builtin| builtin.names.contains(&name))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|builtin| builtin.names).copied()
}
