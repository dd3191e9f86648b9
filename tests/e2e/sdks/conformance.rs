//! One guest, written with each SDK, must do the same to the byte: `tests/sdks/conformance`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde_json::{Value, json};

use super::{edit, entry, files, in_each, read};
use crate::support::{Scratch, Server, User, repo, wait_for};

const SUITE: &str = "tests/sdks/conformance";

in_each!(
    [rust, python, javascript, typescript, go, c],
    [passes_every_scenario, migrates_its_state, logs_and_measures]
);

/// Builds a language's guest, once for all the tests.
fn guest(language: &str) -> Vec<u8> {
    type Built = Arc<OnceLock<Vec<u8>>>;
    static GUESTS: LazyLock<Mutex<HashMap<String, Built>>> = LazyLock::new(Mutex::default);
    let build = || {
        if language == "rust" {
            return fs::read(repo("tests/guests/conformance/conformance.wasm")).unwrap();
        }
        let scratch = Scratch::new();
        let copied = Command::new("cp")
            .arg("-R")
            .arg(repo(&format!("{SUITE}/.")))
            .arg(scratch.path(""))
            .status();
        assert!(copied.unwrap().success());
        edit(&scratch, "go/go.mod", "../../../../guest-sdk/go", "../.weir/sdk/go");
        let mut sources = vec![format!("{language}/{}", entry(language))];
        if language == "c" {
            let paths = files(&format!("{SUITE}/c"), ".c");
            sources = Vec::from_iter(
                paths.iter().map(|path| path.replace(&repo(&format!("{SUITE}/")), "")),
            );
        }
        let manifest = read(&format!("{SUITE}/app.toml"));
        scratch.write("app.toml", format!("{manifest}\n[build]\n'guest.wasm' = {sources:?}"));
        scratch.run(&["build"]).ok();
        fs::read(scratch.path("guest.wasm")).unwrap()
    };
    let built = GUESTS.lock().unwrap().entry(language.into()).or_default().clone();
    built.get_or_init(build).clone()
}

fn lay_out(scratch: &Scratch, language: &str) {
    scratch.write("app.toml", read(&format!("{SUITE}/app.toml")));
    scratch.write("guest.wasm", guest(language));
}

/// All that the scenarios bring out, and apart from it the cause of each dead letter.
fn outputs(language: &str) -> (Vec<String>, Vec<(Value, String)>) {
    let (scratch, scenarios) = (Scratch::new(), files(&format!("{SUITE}/tests"), ".jsonl"));
    lay_out(&scratch, language);
    let play = |flags: &[&str]| {
        let scenarios = Vec::from_iter(scenarios.iter().map(String::as_str));
        scratch.run(&[&["test", "."], flags, &scenarios].concat()).ok()
    };
    play(&[]);
    let (mut lines, mut causes) = (Vec::new(), Vec::new());
    for line in play(&["--print", "--numbered"]).stdout.lines() {
        let mut record: Value = serde_json::from_str(line).unwrap();
        if record["topic"] != "failed" {
            lines.push(line.to_owned());
            continue;
        }
        let cause = record["headers"]["weir-error"].take();
        causes.push((record["value"].clone(), cause.as_str().unwrap().to_owned()));
        record["timestamp"].take();
        lines.push(record.to_string());
    }
    (lines, causes)
}

fn passes_every_scenario(language: &str) {
    let ((lines, causes), (expected, _)) = (outputs(language), outputs("rust"));
    assert_eq!(lines.len(), expected.len());
    lines.iter().zip(&expected).for_each(|(line, expected)| assert_eq!(line, expected));

    let cause = |command: &str| &causes.iter().find(|(value, _)| value == command).unwrap().1;
    assert!(cause("no-store").contains("absent"), "{}", cause("no-store"));
    assert!(cause("no-output").contains("absent"), "{}", cause("no-output"));
    assert!(cause("flood 20000").contains("output limit"), "{}", cause("flood 20000"));
    // Of a processor, a timer, an aggregator and a scalar function.
    let told = Vec::from_iter(causes.iter().filter(|(_, cause)| cause.contains("told to fail: é")));
    assert_eq!(told.len(), 4, "{causes:#?}");
    // Rust's errors are values, and only its panics have a place.
    if language != "rust" {
        told.iter().for_each(|(_, cause)| assert_points_at(cause, language, "told to fail"));
    }
    assert_points_at(cause("crash"), language, "[");
}

/// Checks that a cause names a line of the guest's source, and that the line has some text.
#[track_caller]
fn assert_points_at(cause: &str, language: &str, text: &str) {
    let place = cause.split_whitespace().skip_while(|&word| word != "at").nth(1);
    let mut parts = place.unwrap_or_else(|| panic!("no place in {cause:?}")).split(':');
    let (file, line) = (parts.next().unwrap(), parts.next().unwrap().parse::<usize>().unwrap());
    assert!(Path::new(file).is_relative(), "{cause}");
    let source = read(&match language {
        "rust" => file.into(),
        // Go's start at its module.
        "go" => format!("{SUITE}/go/{file}"),
        _ => format!("{SUITE}/{file}"),
    });
    let line = source.lines().nth(line - 1).unwrap();
    assert!(line.contains(text), "{cause:?} points at {line:?}");
}

/// A server that finds the guest compiled, since that takes seconds for some languages.
fn serve(language: &str) -> (Server, User) {
    let scratch = Scratch::new();
    lay_out(&scratch, language);
    let server = Server::sharing_compiled_code(scratch);
    let user = server.operator.clone();
    (server, user)
}

fn migrates_its_state(language: &str) {
    let (_server, user) = serve(language);
    user.weir("topic create in").ok();
    let count = |function: &str, keys: &[&str]| {
        let manifest = format!(
            "component = 'guest.wasm'\nsource.in.topic = 'in'
             step.a = {{ from = 'in', process = '{function}', stores = ['counts'] }}
             sink.out = {{ from = 'a', topic = 'out', format = 'text' }}"
        );
        user.deploy("counter", &manifest).ok();
        user.produce("in", &Vec::from_iter(keys.iter().map(|key| json!({"key": key, "value": 0}))));
        user.settle("counter");
    };
    count("count", &["ключ", "stale", "ключ", ""]);
    count("count-v2", &["ключ", "stale", "", "new"]);
    let values = user.weir("consume out --until-end --format text").ok().records();
    let counted = |origin, total| json!({"origin": origin, "total": total}).to_string();
    let after = [counted("counts/1", 3), counted("", 1), counted("counts/1", 2), counted("", 1)];
    assert_eq!(
        Vec::from_iter(values.iter().map(|record| record["value"].as_str().unwrap())),
        [["1", "1", "2", "1"], after.each_ref().map(String::as_str)].concat()
    );
}

/// A server on which the guest has obeyed these lines.
fn obeying(language: &str, commands: &str) -> (Server, User) {
    let (server, user) = serve(language);
    user.weir("topic create left right shapes commands words clicks calls rows members").ok();
    user.weir("deploy").ok();
    user.scratch.write("commands.txt", commands);
    user.weir("produce commands commands.txt").ok();
    user.settle("conformance");
    (server, user)
}

fn logs_and_measures(language: &str) {
    let (_server, user) = obeying(language, "log это\nmeasure\nmeasure\nprint то\n");
    let lines = user.weir("logs conformance --json").ok().records();
    let own = lines.iter().filter(|line| line["step"] == "obey");
    let logged = ["debug", "info", "warn", "error"].map(|level| json!([level, "logged это"]));
    assert_eq!(
        Vec::from_iter(own.map(|line| json!([line["level"], line["message"]]))),
        [&logged[..], &[json!(["info", "printed то"])]].concat()
    );
    wait_for("the guest's metrics", || {
        let (_, metrics) = user.call("GET", "/metrics", "");
        let has = |name, value| metrics.lines().any(|it| it.contains(name) && it.ends_with(value));
        (has("\"apples\"", " 6.0") && has("\"depth\"", " 1.5")).then_some(())
    });
}

#[test]
fn an_exception_or_a_panic_is_reproduced_with_its_frames() {
    for language in ["typescript", "go"] {
        let (_server, user) = obeying(language, "crash\n");
        user.weir("capsules conformance latest --output it.json").ok();
        let again = user.weir("reproduce it.json --json").says(1, &["the same error"]).records();
        assert_points_at(again[0]["backtrace"][0].as_str().unwrap(), language, "[");
    }
}

#[test]
fn an_exception_in_plain_javascript_names_its_line() {
    let scratch = Scratch::new();
    scratch.write("guest.wasm", guest("javascript"));
    let manifest = "name = 'a'\ncomponent = 'guest.wasm'\nsource.in.topic = 'in'
                    step.a = { from = 'in', process = 'fail-in-javascript' }
                    sink.out = { from = 'a', topic = 'out' }";
    scratch.write("app.toml", manifest);
    scratch.write("in.jsonl", "1");
    let stderr = scratch.run(&["run", "--input", "in=in.jsonl"]).says(1, &["app.js:"]).stderr;
    assert_points_at(
        &stderr[stderr.find(" at javascript/app.js:").unwrap()..],
        "javascript",
        "throw",
    );
}
