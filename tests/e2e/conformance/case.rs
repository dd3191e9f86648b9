//! An operator with its inputs, and what comes out. Times are milliseconds.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::operator::Operator;

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub operator: Operator,
    pub inputs: Vec<Input>,
}

impl Case {
    /// Stream time after each input.
    pub fn clocks(&self) -> Vec<i64> {
        let advance = |clock: &mut i64, input: &Input| {
            *clock = input.timestamp.max(*clock);
            Some(*clock)
        };
        self.inputs.iter().scan(0, advance).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Input,
    Left,
    Right,
    #[serde(rename = "$watermark")]
    Watermark,
    #[serde(rename = "$clock")]
    WallClock,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub struct Input {
    pub topic: Topic,
    pub key: Option<String>,
    pub value: Option<String>,
    pub timestamp: i64,
}

impl Input {
    pub fn has_nulls(&self) -> bool {
        self.key.is_none() || self.value.is_none()
    }
}

type Row = (Topic, Value, Value, i64);

impl From<Row> for Input {
    fn from((topic, key, value, timestamp): Row) -> Self {
        Self { topic, key: text(&key), value: text(&value), timestamp }
    }
}

impl From<Input> for Row {
    fn from(input: Input) -> Self {
        (input.topic, input.key.into(), input.value.into(), input.timestamp)
    }
}

/// The vectors write some keys and values as numbers.
pub fn text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Output {
    /// The index of the input during which it came out.
    pub cause: usize,
    pub key: Option<String>,
    pub window: Option<[i64; 2]>,
    /// Null for a tombstone.
    pub value: Value,
    pub timestamp: i64,
    pub pane: Option<Pane>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Pane {
    /// `early`, `on_time` or `late`.
    pub timing: String,
    pub retraction: bool,
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "line {}: {}", self.cause + 1, Value::from(self.key.clone()))?;
        if let Some(window) = self.window {
            write!(f, " {window:?}")?;
        }
        write!(f, " = {} @{}", self.value, self.timestamp)?;
        if let Some(Pane { timing, retraction }) = &self.pane {
            write!(f, " {timing}{}", if *retraction { " retraction" } else { "" })?;
        }
        Ok(())
    }
}

/// One output a line.
pub fn list(outputs: &[Output]) -> String {
    outputs.iter().map(|output| format!("  {output}\n")).collect()
}
