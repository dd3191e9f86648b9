//! How long work stands still after each kind of fault, and how much memory large state needs.
//! docs/performance.md describes the method.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/kafka/rig/mod.rs"]
mod rig;
#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use rig::{App, Message, Reader, Writer, opened, restored, stop};
use support::{Api, Running, now, wait_for};

/// Only updates reach the sink, so that filling the state leaves it empty.
const MANIFEST: &str = "
source.in.topic = '@in'
step.state = { from = 'in', aggregate = { n = 'count(*)', last = 'latest(v)' } }
step.updates = { from = 'state', filter = 'n > 1' }
sink.out = { from = 'updates', topic = '@out' }";

const PARTITIONS: usize = 4;
const VALUE_BYTES: usize = 100;

/// Their values come to 1 GB.
const KEYS: u64 = 10_000_000;

const UPDATES_A_SECOND: usize = 5000;
const ROUNDS: usize = 5;

/// Weir's default.
const SESSION_TIMEOUT: f64 = 10.0;

const PAIRED: &[&str] = &["-Xgroup.instance.id=", "--standby"];

struct Bench {
    app: App,
    output: Reader,
}

/// When a signal was sent.
struct Fault {
    at: Instant,
    timestamp: i64,
}

fn main() {
    let app = App::declared(PARTITIONS as i32, &[("out", PARTITIONS as i32)], MANIFEST);
    let bench = Bench { output: Reader::new(&app.output), app };
    let node = bench.fill(0..KEYS);
    let node = bench.under_load(|| bench.restarts(node));
    stop(node);
    bench.cold_restore();
    bench.under_load(|| bench.take_overs());
    stop(bench.fill(KEYS..2 * KEYS));
}

impl Bench {
    /// Adds keys in a scattered order, then updates a million of all there are.
    fn fill(&self, keys: Range<u64>) -> Running {
        let (node, writer) = (self.app.start("a", &[]), Writer::new(&[]));
        let mut random = StdRng::seed_from_u64(keys.start);
        let updates = Vec::from_iter((0..1_000_000).map(|_| random.random_range(0..keys.end)));
        for chunk in Vec::from_iter(keys.clone().chain(updates)).chunks(1_000_000) {
            for part in chunk.chunks(50_000) {
                writer.send(&self.app.input, part.iter().map(|&key| message(key, &mut random)));
            }
            self.app.wait_for_input();
        }
        self.output.read();
        let files = fs::read_dir(self.app.scratch.path("a/state")).unwrap().flatten();
        let bytes: u64 = files.flat_map(|file| file.metadata()).map(|file| file.len()).sum();
        println!(
            "{} keys: {:.2} GB on disk, peak {} MiB",
            keys.end,
            bytes as f64 / 1e9,
            node.mebibytes("VmHWM")
        );
        node
    }

    fn under_load<T>(&self, work: impl FnOnce() -> T) -> T {
        let (input, (_busy, done)) = (self.app.input.clone(), mpsc::channel::<()>());
        thread::spawn(move || {
            let (writer, mut random) = (Writer::new(&[]), StdRng::seed_from_u64(1));
            let mut due = Instant::now();
            while done.recv_timeout(due - Instant::now()) == Err(RecvTimeoutError::Timeout) {
                let update = |_| message(random.random_range(0..KEYS), &mut random);
                writer.send(&input, (0..UPDATES_A_SECOND / 20).map(update));
                due += Duration::from_millis(50);
            }
        });
        work()
    }

    fn restarts(&self, mut node: Running) -> Running {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            self.run_a_while();
            let fault = Fault::of(&node, Signal::KILL);
            node.finish();
            node = self.app.start("a", &[]);
            times.push(self.resumed(&fault));
        }
        report("restart after SIGKILL", times);
        node
    }

    fn cold_restore(&self) {
        let (began, mut node) = (Instant::now(), self.app.start("b", &[]));
        node.wait_for_log("the restore", |log| opened(log).len() == PARTITIONS);
        let (seconds, records) = (began.elapsed().as_secs_f64(), restored(&node.stderr()));
        println!(
            "cold restore: {records} records in {seconds:.1} s, {:.0} a second, peak {} MiB",
            records as f64 / seconds,
            node.mebibytes("VmHWM")
        );
        stop(node);
    }

    fn take_overs(&self) {
        let (_heir, api) = self.app.serve("a", PAIRED);
        let paired = || {
            let owner = self.app.start("b", PAIRED);
            wait_for("the tasks to be shared", || stands_by(&api, &owner).then_some(()));
            self.run_a_while();
            owner
        };
        let hand_over = |_| {
            let owner = paired();
            let seconds = self.resumed(&Fault::of(&owner, Signal::TERM));
            owner.finish().ok();
            seconds
        };
        report("hand-over after SIGTERM", (0..ROUNDS).map(hand_over).collect());

        let take_over = |_| {
            let owner = paired();
            let fault = Fault::of(&owner, Signal::KILL);
            owner.finish();
            let ends = self.app.output.ends();
            wait_for("the abort", || self.output.is_stable_to(&ends).then_some(()));
            let free = fault.at.elapsed().as_secs_f64().max(SESSION_TIMEOUT);
            let seconds = self.resumed(&fault);
            (seconds, seconds - free)
        };
        let (whole, past) = (0..ROUNDS).map(take_over).unzip();
        report("take-over after SIGKILL", whole);
        report("of that, past the session timeout and the abort", past);
    }

    /// Follows the output for some seconds, and then until it is up to date.
    fn run_a_while(&self) {
        self.wait_for_output(now() + 5000);
        self.wait_for_output(now());
    }

    /// Seconds until each partition shows the result of an input that was sent after the fault.
    fn resumed(&self, fault: &Fault) -> f64 {
        self.wait_for_output(fault.timestamp);
        fault.at.elapsed().as_secs_f64()
    }

    fn wait_for_output(&self, after: i64) {
        let mut partitions = HashSet::new();
        wait_for("output", || {
            let mut fresh = self.output.arrivals().filter(|output| output.timestamp > Some(after));
            fresh.find(|output| {
                partitions.insert(output.partition) && partitions.len() == PARTITIONS
            })
        });
    }
}

impl Fault {
    fn of(node: &Running, signal: Signal) -> Self {
        node.signal(signal);
        // A node that stops cleanly may yet commit what reaches it in the next moments.
        let margin = if signal == Signal::TERM { 100 } else { 0 };
        Self { at: Instant::now(), timestamp: now() + margin }
    }
}

/// Whether the owner runs half of the tasks, and the other node keeps copies of those.
fn stands_by(heir: &Api, owner: &Running) -> bool {
    let standbys = || heir.get("?local=true")["standbys"].as_array().unwrap().len();
    opened(&owner.stderr()).len() == PARTITIONS / 2 && standbys() == PARTITIONS / 2
}

fn message(key: u64, random: &mut StdRng) -> Message {
    let value = hex::encode(random.random::<[u8; VALUE_BYTES / 2]>());
    let scattered = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Message::new(format_args!(r#"{{"v":"{value}"}}"#)).keyed(&format!("{scattered:016x}"))
}

fn report(what: &str, mut seconds: Vec<f64>) {
    seconds.sort_by(f64::total_cmp);
    let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| seconds[rank]);
    println!("{what}: {median:.2} s, from {least:.2} to {most:.2}");
}
