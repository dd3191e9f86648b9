//! A guest's log lines and metrics.

use serde_json::{Value, json};

use super::folder::{Folder, one_step, script};

#[test]
fn a_batch_that_is_replayed_logs_and_counts_once() {
    let input = Vec::from_iter((0..20).map(|n| {
        let end = if n == 13 { "fail" } else { "forward" };
        script("k", 0, json!([{"log": format!("<{n}>")}, {"metric": "seen"}, end]))
    }));
    let folder = Folder::probe(&one_step("", "on-error = 'skip'"));
    let run = folder.run_on(&input, "--json").ok();
    for n in 0..20 {
        assert_eq!(run.stderr.matches(&format!("<{n}>")).count(), 1, "{n} in:\n{}", run.stderr);
    }
    let counts: Value = serde_json::from_str(run.stderr.lines().last().unwrap()).unwrap();
    let metrics = json!({"a.seen": 19});
    assert_eq!(
        counts,
        json!({"read": 20, "written": 19, "late": 0, "failed": 1, "metrics": metrics})
    );
}

#[test]
fn a_line_names_its_step_and_cannot_drive_the_terminal() {
    let folder = Folder::probe(&one_step("", ""));
    let input = [script("k", 0, json!([{"log": "one\ntwo\u{1b}[2J"}, {"metric": "seen"}]))];
    folder.run_on(&input, "").says(0, &[r#"one\ntwo\u{1b}[2J step="a" partition=0"#, "a.seen 1"]);
    assert!(!folder.run_on(&input, "--log warn").ok().stderr.contains("two"));
}

#[test]
fn a_flood_of_lines_is_dropped_with_a_count() {
    let input = [script("k", 0, json!(vec![json!({"log": "again"}); 1500]))];
    let run =
        Folder::probe(&one_step("", "")).run_on(&input, "").says(0, &["dropped 500 log lines"]);
    assert_eq!(run.stderr.matches("again").count(), 1000);
}
