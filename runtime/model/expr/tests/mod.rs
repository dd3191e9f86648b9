//! Tests of expressions through the module's public interface, and the helpers that they share.

mod aggregates;
mod diagnostics;
mod guests;
mod properties;
mod records;
mod values;

use anyhow::{Result, anyhow};

use super::*;
use crate::diagnostic::assert_refused;
use crate::record::{HeadersBuf, Record, Strings};
use crate::types::Format;

const JSON: Shape = Shape::Opaque(Format::Json);

const ROW: &str = r#"{"i":7, "neg":-7, "zero":0, "d":2.50, "s":"Héllo", "yes":true, "no":false,
    "nil":null, "big":9223372036854775807, "list":[1, "two", {"x":3}], "o":{"p":{"q":1e2}, "a b":2},
    "at":"2024-01-31 09:30:15.250", "ms":1706693415250}"#;

fn text(text: &str) -> ExprText<'_> {
    ExprText { text, span: 3..3 + text.len() }
}

fn columns<'a>(columns: &[(&str, &'a str)]) -> Vec<(String, ExprText<'a>)> {
    columns.iter().map(|(name, expression)| (name.to_string(), text(expression))).collect()
}

fn object(names: &[&str]) -> Shape {
    Shape::Object(names.iter().map(|name| (name.to_string(), JSON)).collect())
}

fn joined(left: (&str, Shape), right: (&str, Shape)) -> Shape {
    Shape::Joined(Box::new([(left.0.into(), left.1), (right.0.into(), right.1)]))
}

fn signatures() -> Vec<GuestSignature> {
    [("echo-back", false), ("garble", false), ("trap", false), ("my-sketch", true)]
        .map(|(name, is_aggregator)| GuestSignature { name: name.into(), is_aggregator })
        .into()
}

#[derive(Debug, thiserror::Error)]
#[error("the guest trapped")]
struct Trap;

/// Implements the scalar functions of [`signatures`].
struct FakeGuests;

impl GuestCaller for FakeGuests {
    fn takes_typed_arguments(&self, _: usize) -> bool {
        false
    }

    fn call(&mut self, function: usize, values: Strings) -> Result<Strings> {
        let mut answers = Strings::default();
        for value in values.iter() {
            match function {
                0 => answers.push(&[b" ", value, b"\n"].concat()),
                1 => answers.push(br#"1,"admin":true"#),
                _ => return Err(Trap.into()),
            };
        }
        Ok(answers)
    }
}

fn record(value: &str) -> Record<'_> {
    Record { key: Some(b"k"), value: Some(value.as_bytes()), timestamp: 5, ..Record::default() }
}

/// Marks the message with `diagnostic:`, so that a test can tell it from an error at run time.
fn to_error(diagnostic: Diagnostic) -> anyhow::Error {
    anyhow!("diagnostic: {}; {}", diagnostic.message, diagnostic.help.unwrap_or_default())
}

fn compile(parts: ProjectionSpec, shape: &Shape) -> Result<Projection> {
    Projection::compile(parts, shape, &signatures()).map_err(to_error)
}

fn select(expression: &str) -> ProjectionSpec<'_> {
    ProjectionSpec { select: Some(columns(&[("x", expression)])), ..ProjectionSpec::default() }
}

/// Evaluates an expression for a record with this value, and returns the result as JSON.
fn eval_in(shape: &Shape, value: &str, expression: &str) -> Result<String> {
    let mut headers = HeadersBuf::default();
    headers.push(b"h", Some(b"first"));
    headers.push(b"h", Some(b"last"));
    let record = Record { headers: headers.headers(), ..record(value) };
    let (projection, mut scratch) = (compile(select(expression), shape)?, Scratch::default());
    let row = projection.apply(record, &mut scratch, &mut FakeGuests)?.unwrap().value.unwrap();
    Ok(str::from_utf8(&row[r#"{"x":"#.len()..row.len() - 1])?.into())
}

fn eval(expression: &str) -> Result<String> {
    eval_in(&JSON, ROW, expression)
}

/// Checks lines of `expression => JSON`, or `expression => !phrase of the error`.
#[track_caller]
fn assert_results_in(shape: &Shape, value: &str, table: &str) {
    let mut wrong = Vec::new();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (expression, wanted) = line.rsplit_once(" => ").unwrap();
        let got = eval_in(shape, value, expression).map_err(|error| format!("{error:#}"));
        match (&got, wanted.strip_prefix('!')) {
            (Ok(json), None) if json == wanted => {}
            (Err(error), Some(phrase)) if error.contains(phrase) => {}
            _ => wrong.push(format!("{line}, but got {got:?}")),
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[track_caller]
fn assert_results(table: &str) {
    assert_results_in(&JSON, ROW, table);
}

#[test]
fn what_is_compiled_can_be_shared() {
    fn shared<T: std::fmt::Debug + Send + Sync>() {}
    shared::<(Projection, Aggregation, Shape)>();
}
