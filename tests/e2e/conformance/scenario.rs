//! A case through `weir test`. Input `i` is line `i + 1` of its scenario.

use serde_json::{Value, json};

use super::case::{Case, Input, Output, Pane, Topic, text};
use super::manifest::manifest;
use crate::support::Scratch;

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Plain,
    Restarts,
}

/// The outputs, or the log of a run that failed.
pub fn run(case: &Case, mode: Mode) -> Result<Vec<Output>, String> {
    let scratch = Scratch::new();
    scratch.probe_app("conformance", &manifest(&case.operator));
    scratch.write("scenario.jsonl", scenario(case));
    let mut arguments = vec!["test", "app.toml", "scenario.jsonl", "--print", "--numbered"];
    if let Mode::Restarts = mode {
        arguments.push("--restarts");
    }
    let finished = scratch.run(&arguments);
    if !finished.status.success() {
        return Err(finished.stderr);
    }
    Ok(finished.records().iter().map(output).collect())
}

/// What it takes to repeat a run by hand.
pub fn describe(case: &Case, mode: Mode) -> String {
    format!("mode: {mode:?}\nmanifest:\n{}scenario:\n{}", manifest(&case.operator), scenario(case))
}

fn scenario(case: &Case) -> String {
    case.inputs.iter().map(|input| format!("{}\n", line(input))).collect()
}

fn line(Input { topic, key, value, timestamp }: &Input) -> Value {
    match topic {
        Topic::Watermark => json!({"watermark": timestamp}),
        Topic::WallClock => json!({"wall-clock": timestamp}),
        Topic::Input | Topic::Left | Topic::Right => {
            let value = value.as_ref().map(|value| json!({"v": value}));
            json!({"topic": topic, "key": key, "value": value, "timestamp": timestamp})
        }
    }
}

fn output(record: &Value) -> Output {
    let (row, headers) = (&record["value"], &record["headers"]);
    let bound = |name| Some(headers[name].as_str()?.parse::<i64>().unwrap());
    let window = bound("window-start").zip(bound("window-end")).map(<[i64; 2]>::from);
    let value = row["result"].clone();
    if !row.is_null() {
        let whole = match window {
            Some([start, end]) => {
                json!({"result": value, "window_start": start, "window_end": end})
            }
            None => json!({"result": value}),
        };
        assert!(*row == whole && !value.is_null(), "a malformed row: {record}");
    }
    let pane = |timing: &str| Pane {
        timing: timing.replace('-', "_"),
        retraction: headers.get("retract").is_some(),
    };
    Output {
        cause: record["line"].as_u64().unwrap() as usize - 1,
        key: text(&record["key"]),
        window,
        value,
        timestamp: record["timestamp"].as_i64().unwrap(),
        pane: headers["pane"].as_str().map(pane),
    }
}
