//! What a guest's standard library finds through WASI preview 1.

use serde_json::json;

use super::folder::{cause, column, having};
use super::handmade::{Guest, call, run};
use crate::support::{Finished, now};

pub const IMPORTS: &str = r#"
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
    (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "args_sizes_get" (func $arguments (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))"#;

/// `$sleep` lays out a subscription to the monotonic clock, and polls it.
pub const ITEMS: &str = r#"
    (data (i32.const 1024) "hello\nworld")
    (func $succeed (param $errno i32) (if (local.get $errno) (then unreachable)))
    (func $read-clock (param $id i32) (result i64)
      (call $succeed (call $clock (local.get $id) (i64.const 0) (i32.const 2048)))
      (i64.load (i32.const 2048)))
    (func $sleep (param $millis i32)
      (i32.store (i32.const 3088) (i32.const 1))
      (i64.store (i32.const 3096) (i64.mul (i64.extend_i32_u (local.get $millis)) (i64.const 1000000)))
      (call $succeed (call $poll (i32.const 3072) (i32.const 3200) (i32.const 1) (i32.const 3300))))"#;

fn run_code(process: &str) -> Finished {
    run(&Guest { imports: IMPORTS, items: ITEMS, process, ..Guest::default() }.build(), 1).ok()
}

/// The value of an `i64` expression, which comes out as a metric.
fn evaluate(expression: &str) -> u64 {
    let run = run_code(&format!("(call $count (i32.const 64) (i32.const 3) {expression})"));
    let metric = run.stderr.lines().find_map(|line| line.strip_prefix("a.run "));
    metric.unwrap_or_else(|| panic!("no metric in:\n{}", run.stderr)).parse().unwrap()
}

/// What a call leaves in the eight bytes at 2048.
fn result_of(function: &str, arguments: &[i32]) -> u64 {
    let call = call(function, arguments);
    evaluate(&format!("(call $succeed {call}) (i64.load (i32.const 2048))"))
}

#[test]
fn stdout_and_stderr_go_to_the_log() {
    for descriptor in [1, 2] {
        let text = call("words", &[1024, 11, 0]);
        let write =
            format!("(call $write (i32.const {descriptor}) {text} (i32.const 1) (i32.const 2048))");
        let run = run_code(&format!("(call $succeed {write})"));
        let run = run.says(0, &["hello step=\"a\"", "world step=\"a\""]);
        assert_eq!(column(&run.records(), "/value"), json!(["before", "!", "after"]));
    }
}

#[test]
fn the_wall_clock_is_the_hosts() {
    let (before, read, after) = (now(), evaluate(&call("read-clock", &[0])), now());
    assert!((before..=after).contains(&(read as i64 / 1_000_000)));
}

#[test]
fn randomness_differs_between_instances() {
    assert_ne!(result_of("random", &[2048, 8]), result_of("random", &[2048, 8]));
}

#[test]
fn there_are_no_files_arguments_or_environment() {
    const BAD_DESCRIPTOR: u64 = 8;
    assert_eq!(result_of("environ", &[2048, 2052]), 0);
    assert_eq!(result_of("arguments", &[2048, 2052]), 0);
    let first_folder = call("folder", &[3, 2048]);
    assert_eq!(evaluate(&format!("(i64.extend_i32_u {first_folder})")), BAD_DESCRIPTOR);
}

#[test]
fn a_short_sleep_moves_the_guests_clock() {
    let (sleep, read) = (call("sleep", &[60]), call("read-clock", &[1]));
    assert!(evaluate(&format!("{sleep} {read}")) >= 60_000_000);
}

#[test]
fn a_long_sleep_or_an_exit_fails_its_record() {
    for (code, expected) in [
        (call("sleep", &[3_600_000]), "asked to sleep past its time limit"),
        (call("exit", &[1]), "exit"),
    ] {
        let out = run_code(&code).records();
        assert_eq!(column(&having(&out, "topic", "out"), "/value"), json!(["before", "after"]));
        let letter = &having(&out, "topic", "failed")[0];
        assert!(cause(letter).contains(expected), "{letter}");
    }
}
