//! The built-in scalar functions that evaluate all their arguments.
//!
//! `builtin` defines a function's entry, which is made of `parameters` and `returns`. `time_format` implements the
//! patterns that format and parse times. Each other file has the functions of one subject.
//!
//! To add a function, add one [`Builtin`] to `FUNCTIONS` in the file for its subject. That entry serves manifests
//! and SQL alike. Then add it to the table in `docs/expressions.md`, whose examples a test runs.
//!
//! A function that may skip an argument, as `coalesce` does, is an `Op` instead. See `OPERATIONS` in
//! `syntax/calls.rs`.

mod builtin;
pub mod collections;
mod general;
mod json_text;
mod math;
mod parameters;
pub mod returns;
pub mod text;
mod time;
mod time_format;
mod urls;

pub use builtin::Builtin;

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
