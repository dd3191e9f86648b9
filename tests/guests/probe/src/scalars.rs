//! Scalar functions.

use std::hint::black_box;

use serde_json::{Map, Value, json};
use weir_sdk::{Result, bail};

/// Upper-cases text, and keeps null. On `fail`, `panic` or `loop` it does that instead.
pub fn shout(text: Option<String>) -> Result<Option<String>> {
    match text.as_deref() {
        Some("fail") => bail!("told to fail"),
        Some("panic") => panic!("told to panic"),
        Some("loop") => loop {
            black_box(());
        },
        text => Ok(text.map(str::to_uppercase)),
    }
}

pub fn pair((a, b): (Value, Value)) -> Result<Value> {
    Ok(json!({ "a": a, "b": b }))
}

/// What the step's `config` has under this name, or null.
pub fn setting(name: String) -> Result<&'static Value> {
    Ok(&weir_sdk::config::<Value>()?[name])
}

/// Reads `a=1;b=x` as an object of text.
pub fn unpack(text: String) -> Result<Map<String, Value>> {
    let member = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => bail!("`{pair}` has no `=`"),
    };
    text.split(';').map(member).collect()
}

pub fn pack(row: Map<String, Value>) -> Result<String> {
    let pairs = row.iter().map(|(name, value)| format!("{name}={value}").replace('"', ""));
    Ok(Vec::from_iter(pairs).join(";"))
}
