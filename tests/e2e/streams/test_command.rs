//! `weir test` itself.

use serde_json::json;

use super::{app, app_of, rows};
use crate::local::folder::Folder;
use crate::support::Finished;

const INPUT: &str = r#"{"topic":"in","key":"k","timestamp":1,"value":{"v":2}}"#;
const RIGHT: &str = r#"{"expect":{"key":"k","value":{"sum":2}}}"#;
const WRONG: &str = r#"{"expect":{"value":{"sum":3}}}"#;
const NOTHING: &str = r#"{"expect":null}"#;

fn sums() -> Folder {
    app_of("aggregate = { sum = 'sum(v)' }")
}

fn play(lines: &[&str], flags: &str) -> Finished {
    let folder = sums();
    folder.write("s.jsonl", lines.join("\n"));
    folder.weir(&format!("test . s.jsonl {flags}"))
}

#[test]
fn a_pass_says_how_much_was_checked() {
    assert_eq!(play(&[INPUT, RIGHT, NOTHING], "").ok().stdout, "ok s.jsonl (2 checked)\n");
    assert!(play(&[INPUT, INPUT, RIGHT], "").ok().stdout.contains("1 more output(s) were not"));
}

#[test]
fn a_mismatch_names_its_line_and_shows_the_output() {
    for (lines, phrases) in [
        ([INPUT, WRONG], ["`value.sum` is 2, and should be 3", r#""key":"k""#]),
        ([INPUT, r#"{"expect":{"value":{"n":1}}}"#], ["`value.n` is missing", r#""sum":2"#]),
        ([INPUT, NOTHING], ["no output was expected", r#""sum":2"#]),
        ([NOTHING, WRONG], ["there is no output", r#""sum":3"#]),
    ] {
        let run = play(&lines, "").says(1, &phrases).says(1, &["s.jsonl:2", "1 of 1 scenario"]);
        assert_eq!(run.stdout, "FAILED s.jsonl\n");
    }
}

#[test]
fn a_bad_line_is_named_by_file_and_line() {
    for (line, phrase) in [
        (r#"{"topic":"in","#, "JSON"),
        ("[1]", "not a JSON object"),
        (r#"{"watermrk":1}"#, "did you mean `watermark`?"),
        (r#"{"watermark":"soon"}"#, "soon"),
        (r#"{"watermark":1,"expect":null}"#, "a line to itself"),
        (r#"{"expect":7}"#, "takes an object"),
        (r#"{"topic":"inn","value":1}"#, "the application reads `in`"),
        (r#"{"topic":"in","value":1,"time":1}"#, "time"),
    ] {
        play(&[INPUT, "", line], "").says(1, &["s.jsonl, line 3", phrase]);
    }
    play(&[r#"{"wall-clock":2}"#, r#"{"wall-clock":1}"#], "").says(1, &["s.jsonl:2", "go back"]);
    sums().weir("test . absent.jsonl").says(1, &["absent.jsonl"]);
}

#[test]
fn a_record_that_stops_the_application_is_named_by_its_line() {
    let text = r#"{"topic":"in","key":"k","value":{"v":"text"}}"#;
    play(&[INPUT, RIGHT, text], "").says(1, &["s.jsonl:3", "sum"]);
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_are_read_and_counted() {
    let text = |last| format!("\u{feff}{INPUT}\r\n\r\n  \r\n{last}\r\n\r\n");
    play(&[&text(RIGHT)], "").ok();
    play(&[&text(WRONG)], "").says(1, &["s.jsonl:4"]);
}

#[test]
fn print_shows_every_output_and_checks_nothing() {
    let lines = [INPUT, WRONG, INPUT];
    let columns = ["/line", "/value/sum"];
    let printed = |flags| rows(&play(&lines, flags).ok().records(), &columns);
    assert_eq!(printed("--print"), [json!([null, 2]), json!([null, 4])]);
    assert_eq!(printed("--print --numbered"), [json!([1, 2]), json!([3, 4])]);
}

#[test]
fn the_tests_folder_is_the_default_and_each_scenario_starts_afresh() {
    let folder = sums();
    folder.weir("test .").says(2, &["name a scenario", "tests"]);
    std::fs::create_dir(folder.path("tests")).unwrap();
    for (name, last) in [("a.jsonl", WRONG), ("b.jsonl", RIGHT), ("notes.txt", WRONG)] {
        folder.write(&format!("tests/{name}"), format!("{INPUT}\n{last}"));
    }
    let reports = folder.weir("test app.toml --json").says(1, &["1 of 2 scenario"]).records();
    let outcomes = rows(&reports, &["/passed", "/checked"]);
    assert_eq!(outcomes, [json!([false, 0]), json!([true, 1])]);
    assert!(reports[0]["scenario"].as_str().unwrap().ends_with("tests/a.jsonl"));
    assert!(reports[0]["error"].as_str().unwrap().contains("should be 3"));
    assert!(!folder.path("weir-data").exists());
}

#[test]
fn numbers_are_compared_with_every_digit() {
    let folder = app("source.in.topic = 'in'\nstep.a.from = 'in'");
    for (given, expected, status) in [
        ("123456789012345.680000000000000000", "123456789012345.68", 0),
        ("100", "1.0e2", 0),
        ("[0.10]", "[0.1]", 0),
        ("700100020003000400050006000701", "700100020003000400050006000702", 1),
        ("123456789012345.69", "123456789012345.68", 1),
        ("9007199254740993", "9007199254740992.0", 1),
        ("[0.1]", "[0.10000000000000000001]", 1),
        ("\"1\"", "1", 1),
    ] {
        let lines = format!(
            "{{\"value\":{{\"v\":{given}}}}}\n{{\"expect\":{{\"value\":{{\"v\":{expected}}}}}}}"
        );
        folder.write("s.jsonl", lines);
        let run = folder.weir("test . s.jsonl");
        assert_eq!(run.status.code(), Some(status), "{given} and {expected}: {}", run.stderr);
    }
}

/// Eight records whose keys all differ, and whose `v` counts up. `rest` are the lines after them.
fn with_eight_keys(step: &str, rest: impl IntoIterator<Item = serde_json::Value>) -> Folder {
    let folder = app_of(step);
    let inputs = (1..=8).map(|v| json!({"key": format!("k{v}"), "value": {"v": v}}));
    folder.write_records("s", &Vec::from_iter(inputs.chain(rest).chain([json!({"expect": null})])));
    folder
}

#[test]
fn several_partitions_show_what_a_repartition_reorders_and_the_seed_repeats_it() {
    let in_order = (1..=8).map(|v| json!({"expect": {"value": {"last": v}}}));
    let folder =
        with_eight_keys("group-by = '1', aggregate.last = 'latest_by_offset(v)'", in_order);
    folder.weir("test . s.jsonl").ok();

    let failed = folder.weir("test . s.jsonl --partitions 4 --seed 1").says(1, &["`value.last`"]);
    assert_eq!(failed.stdout, "FAILED s.jsonl with --partitions 4 --seed 1\n");
    let order = |flags: &str| {
        let printed = folder.weir(&format!("test . s.jsonl --print --partitions 4 {flags}")).ok();
        (rows(&printed.records(), &["/value/last"]), printed.stderr)
    };
    assert_ne!(order("--seed 1").0, order("--seed 2").0);
    let (first, said) = order("");
    assert_eq!(first, order(&said[said.find("--seed").unwrap()..]).0);
}

#[test]
fn what_does_not_rest_on_the_order_among_keys_passes_with_any_seed() {
    let counts =
        (1..=4).flat_map(|n| [0, 1].map(|key| json!({"expect": {"key": key, "value": {"n": n}}})));
    let folder = with_eight_keys("group-by = 'v % 2', aggregate.n = 'count(*)'", counts);
    for flags in ["--seed 1", "--seed 2", "--seed 3 --restarts"] {
        folder.weir(&format!("test . s.jsonl --partitions 3 {flags}")).ok();
    }
}

#[test]
fn with_several_partitions_a_failure_names_its_line_and_a_new_seed() {
    let folder = with_eight_keys("group-by = 'v % 2', aggregate.n = 'sum(1 / (v - 6))'", []);
    let report = folder.weir("test . s.jsonl --partitions 4 --json").says(1, &["--seed"]).records();
    assert!(report[0]["seed"].is_u64());
    assert!(report[0]["error"].as_str().unwrap().contains("failed on s.jsonl:6"), "{}", report[0]);
}
