//! The tutorial, from its first file to its shadow.

use serde_json::json;

use super::blocks_of;
use crate::support::{Scratch, Server};

fn block(tag: &str) -> String {
    blocks_of("docs/tutorial.md", tag).remove(0)
}

/// The command that begins so in a block of the console, and what the page shows after it.
fn transcript(beginning: &str) -> (Vec<String>, String) {
    let all = blocks_of("docs/tutorial.md", "console").concat();
    let found = all.split("$ weir ").find(|it| it.starts_with(beginning)).unwrap();
    let (command, shown) = found.split_once('\n').unwrap();
    (command.split(' ').map(String::from).collect(), shown.into())
}

#[track_caller]
fn assert_prints_what_the_page_shows(scratch: &Scratch, beginning: &str) {
    let (command, shown) = transcript(beginning);
    let run = scratch.run(&Vec::from_iter(command.iter().map(String::as_str))).ok();
    assert_eq!(run.stdout + &run.stderr, shown);
}

#[test]
fn the_run_on_a_file_prints_what_the_page_shows() {
    let scratch = Scratch::new();
    scratch.write("purchases.csv", block("csv"));
    scratch.write("totals.toml", block("toml"));
    assert_prints_what_the_page_shows(&scratch, "run");
}

#[test]
fn the_processor_passes_its_scenario_and_the_shadow_finds_the_change() {
    let server = Server::sharing_compiled_code(Scratch::new());
    let (user, scratch) = (&server.operator, &server.operator.scratch);
    user.weir("new spending --lang python").ok();
    let template = std::fs::read_to_string(scratch.path("spending/app.py")).unwrap();
    let kept = template.trim_end().rsplitn(4, '\n').last().unwrap();
    let code = format!("{kept}\n{}", block("python"));
    scratch.write("spending/app.py", &code);
    scratch.write("spending/tests/percent.jsonl", block("json"));
    user.weir("build spending").ok();
    let tested = user.weir("test spending").ok().stdout;
    assert_eq!(tested.replace("spending/", "./"), transcript("test").1);

    scratch.write("purchases.csv", block("csv"));
    user.weir("produce purchases purchases.csv").ok();
    user.weir("deploy spending").ok();
    user.settle("spending");
    let rounded = code.replace("100 * amount // spent", "round(100 * amount / spent)");
    scratch.write("spending/app.py", rounded);
    user.weir("build spending").ok();
    let shadow = user.shadow("spending --records 1");
    user.produce("purchases", &[json!({"value": {"user": "bob", "amount": 20}})]);
    let run = shadow.finish().says(1, &["the candidate differs"]);
    let shown = block("text");
    for line in shown.lines().filter(|it| !it.starts_with("CPU") && !it.starts_with("error")) {
        assert!(run.stdout.contains(line), "no {line:?} in:\n{}", run.stdout);
    }
}
