//! Stdout as a pipe whose reader is slow, or has gone.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::json;

use super::folder::{Folder, one_step, script};

/// If a test fails, the closing of the pipe ends the process.
fn pipe_from(folder: &Folder, line: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_weir"))
        .args(line.split(' '))
        .current_dir(folder.path(""))
        .env("WEIR_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap()).lines();
    (child, lines)
}

#[track_caller]
fn check_ends_well(child: Child) {
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains("error"), "{}: {log}", output.status);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let folder = Folder::probe(&one_step("", ""));
    folder.produce("in", &vec![script("k", 0, json!(["forward"])); 20_000]);
    for line in ["run . --records --input in=in.jsonl", "consume in"] {
        let (child, mut lines) = pipe_from(&folder, line);
        assert!(lines.next().unwrap().unwrap().contains("forward"));
        drop(lines);
        check_ends_well(child);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_slow_reader_holds_the_run_back_in_bounded_memory() {
    const RECORDS: usize = 100_000;
    let folder = Folder::probe(&one_step("", "repartition = true"));
    let row = |n| format!("{{\"key\":\"{n}\",\"value\":{{\"a\":[{{\"pad\":5000}}]}}}}\n");
    folder.write("in.jsonl", String::from_iter((0..RECORDS).map(row)));
    let (child, mut lines) =
        pipe_from(&folder, "run . --records --input in=in.jsonl --partitions 4");
    let about = |file| std::fs::read_to_string(format!("/proc/{}/{file}", child.id())).unwrap();
    lines.next().unwrap().unwrap();

    // With nobody reading, it must come to rest long before it has made its 500 MB of output.
    let (mut last, mut unchanged) = (String::new(), 0);
    crate::support::wait_for("the run to stall", || {
        let user_time = about("stat").split(' ').nth(13).unwrap().to_owned();
        unchanged = if user_time == last { unchanged + 1 } else { 0 };
        last = user_time;
        (unchanged == 20).then_some(())
    });
    let status = about("status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();

    assert_eq!(lines.filter(|line| line.as_ref().unwrap().len() > 5000).count(), RECORDS - 1);
    check_ends_well(child);
    assert!(peak_kib < 256 << 10, "it took {peak_kib} KiB");
}
