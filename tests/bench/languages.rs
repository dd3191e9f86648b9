//! What each language's SDK costs, from a new project to millions of records. docs/performance.md
//! describes the method. Arguments name the languages to measure.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use support::{Api, Scratch, repo};

const RECORDS: u64 = 5_000_000;
const WORDS: u64 = 10_000;

fn main() {
    let asked = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let is_asked = |language: &&str| asked.is_empty() || asked.iter().any(|it| it == language);
    let languages = ["rust", "c", "go", "python", "javascript", "typescript"];
    languages.into_iter().filter(is_asked).for_each(first_minute);

    let scratch = Scratch::new();
    let mut lines = BufWriter::new(std::fs::File::create(scratch.path("lines.txt")).unwrap());
    for number in 0..RECORDS {
        let digits = format!("{:04}", number * 7919 % WORDS);
        let letters =
            String::from_iter(digits.bytes().map(|digit| char::from(digit - b'0' + b'a')));
        writeln!(lines, "word{letters}").unwrap();
    }
    drop(lines);
    // TypeScript is JavaScript by then.
    for language in languages[..5].iter().copied().filter(is_asked) {
        count_words(language, &scratch.path("lines.txt").display().to_string());
    }
}

/// With no tool installed and nothing compiled, but what package managers have downloaded before.
fn first_minute(language: &str) {
    let scratch = Scratch::new();
    let cold = ["WEIR_CACHE_DIR", "CARGO_TARGET_DIR", "GOCACHE"]
        .map(|name| (name, scratch.path(name).display().to_string()));
    let mut cold = Vec::from_iter(cold.iter().map(|(name, folder)| (*name, folder.as_str())));
    cold.push(("WEIR_TOOLS_DIR", ""));
    let time = |arguments: &[&str]| {
        let began = Instant::now();
        scratch.start_with(&cold, arguments).finish().ok();
        began.elapsed().as_secs_f64()
    };
    let first = [&["new", "p", "--lang", language][..], &["build", "p"], &["test", "p"]].map(time);
    let [run, build] =
        [&["run", "p", "--input", "purchases=p/sample.jsonl"][..], &["build", "p"]].map(time);
    println!(
        "{language}: new, build and test {first:.1?}, {:.1} s in all; a second run {run:.2} s, a second build {build:.1} s",
        first.iter().sum::<f64>()
    );
}

fn count_words(language: &str, lines: &str) {
    let suffix = if language == "rust" { String::new() } else { format!("-{language}") };
    let (scratch, plugin) = (Scratch::new(), repo(&format!("plugins/word-count{suffix}")));
    scratch.run(&["produce", "lines", lines]).ok();
    let mut node = scratch.start(&["run", &plugin, "--listen=127.0.0.1:0", "--workers=1"]);
    let api = Api::of(&mut node, "word-count");
    let (began, mut resident, mut guests) = (Instant::now(), Vec::new(), Vec::new());
    while resident.len() < 5 {
        std::thread::sleep(Duration::from_millis(100));
        node.assert_alive();
        let counts = api.get("")["counts"].take();
        assert_eq!(counts["failed"], 0);
        if counts["written"].as_u64().unwrap() * 5 / RECORDS > resident.len() as u64 {
            resident.push(node.mebibytes("RssAnon"));
            guests.push(api.metric("weir_guest_memory_bytes", "\"count\"") / f64::from(1 << 20));
        }
    }
    let (seconds, guest) = (began.elapsed().as_secs_f64(), "weir_guest_cpu_seconds_total");
    let [split, count] =
        ["\"split\"", "\"count\""].map(|step| api.metric(guest, step) * 1e6 / RECORDS as f64);
    assert_eq!(api.get("/stores/counts?key=wordaaaa")["rows"][0]["value"], RECORDS / WORDS);
    let is_flat = resident[4] <= resident[0].max(resident[1]) + 16 && guests[4] <= guests[0] + 1.0;
    assert!(is_flat, "{language} grew: the host {resident:?} MiB, and its guest {guests:?}");
    println!(
        "{language}: {} KiB; {:.0} records a second; {split:.2} and {count:.2} µs in split and count; \
         after each fifth, the host has {resident:?} MiB and count {guests:.1?}",
        std::fs::metadata(format!("{plugin}/word-count.wasm")).unwrap().len() >> 10,
        RECORDS as f64 / seconds
    );
}
