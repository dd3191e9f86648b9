//! Runs each windowed operator on an input and on ten times that, and prints what each run took.
//! docs/performance.md describes the method. Name cases as arguments to run only those.
//! `SCALE` multiplies both sizes, and `MEMORY` is Weir's budget.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

const WEIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dist/weir");

/// The key and timestamp of each record of a topic, given how many the run is to have.
type Records = fn(u64) -> Box<dyn Iterator<Item = (u64, u64)>>;

/// 1,000 keys, at one record a millisecond.
const STEADY: Records = |count| Box::new((1..=count).map(|n| (n * 7919 % 1000, n)));
const HOT: Records = |count| Box::new((1..=count).map(|n| (0, n)));
const HOT_BACKWARD: Records = |count| Box::new((1..=count).rev().map(|n| (0, n)));
const LAST: Records = |count| Box::new([(0, count)].into_iter());

const COUNT: &str = "aggregate = { n = 'count(*)', total = 'sum(v)' }\nemit = 'final'";
const DISTINCT: &str = "aggregate = { n = 'count(distinct v)' }\nemit = 'final'";

/// A name, the smaller run's records, the step, and its topics.
const CASES: [(&str, u64, [&str; 2], &[Records]); 9] = [
    ("tumbling", 1_000_000, ["window = { tumbling = '5s' }", COUNT], &[STEADY]),
    ("hopping", 100_000, ["window = { hopping = '10s', advance = '5s' }", DISTINCT], &[STEADY]),
    ("sliding", 50_000, ["window = { sliding = '2s' }", COUNT], &[STEADY]),
    ("session", 300_000, ["window = { session = '500ms' }", COUNT], &[STEADY]),
    (
        "join",
        100_000,
        ["join = { with = 'in1', type = 'outer', within = '400ms' }", ""],
        &[STEADY, STEADY],
    ),
    ("hot-session", 100_000, ["window = { session = '1h' }", DISTINCT], &[HOT]),
    ("hot-session-backward", 100_000, ["window = { session = '1h' }", COUNT], &[HOT_BACKWARD]),
    ("hot-list", 40_000, ["aggregate.n = 'array_length(collect_list(v))'", ""], &[HOT]),
    (
        "hot-join",
        100_000,
        ["join = { with = 'in1', type = 'left', within = '1h' }", ""],
        &[HOT, LAST],
    ),
];

fn main() -> Result<()> {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let scale: u64 = std::env::var("SCALE").map_or(Ok(1), |scale| scale.parse())?;
    println!("{:22} {:>9} {:>7} {:>9} {:>10}", "case", "records", "CPU s", "peak MiB", "state MiB");
    for (name, records, step, topics) in CASES {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            for records in [scale * records, 10 * scale * records] {
                print!("{name:22} {records:>9} ");
                run(&step.join("\n"), topics, records)?;
            }
        }
    }
    Ok(())
}

fn run(step: &str, topics: &[Records], records: u64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let weir = |line: &str| {
        let mut command = Command::new(WEIR);
        command.args(line.split(' ')).current_dir(&folder).stderr(Stdio::null());
        command
    };
    let mut manifest = format!("name = 'app'\n[step.s]\nfrom = 'in0'\n{step}\n");
    for (number, topic) in topics.iter().enumerate() {
        manifest += &format!("[source.in{number}]\ntopic = 'in{number}'\n");
        let mut file = BufWriter::new(File::create(folder.path().join("in.jsonl"))?);
        for (key, time) in topic(records) {
            writeln!(file, r#"{{"key":"k{key}","timestamp":{time},"value":{{"v":{time}}}}}"#)?;
        }
        file.flush()?;
        ensure!(
            weir(&format!("produce in{number} in.jsonl --records")).status()?.success(),
            "produce failed"
        );
    }
    fs::write(folder.path().join("app.toml"), manifest)?;

    let memory = std::env::var("MEMORY").unwrap_or("128MiB".into());
    let (pid, mut state_bytes) =
        (weir(&format!("run . --until-end --memory {memory}")).spawn()?.id(), 0);
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live values of the right types.
    while unsafe { libc::wait4(pid as i32, &mut status, libc::WNOHANG, &mut usage) } == 0 {
        std::thread::sleep(Duration::from_millis(100));
        state_bytes = state_bytes.max(size(&folder.path().join("weir-data/state")));
    }
    ensure!(status == 0, "the run failed");

    let cpu: f64 = [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum();
    println!(
        "{cpu:>7.1} {:>9} {:>10.1}",
        usage.ru_maxrss >> 10,
        state_bytes as f64 / f64::from(1 << 20)
    );
    Ok(())
}

fn size(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}
