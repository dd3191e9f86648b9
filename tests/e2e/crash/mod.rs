//! Applications that are killed again and again under load.

mod chaos;
mod embedded;
mod foreign_keys;
mod kafka;
mod per_commit;
mod windows;

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::kafka::rig::{App, BUSY, Corpus, SHORT_TIMEOUTS, logged};
use crate::support::Running;

/// Bounds a test that kills until something happens.
const MOST_RUNS: usize = 60;

/// How many words each run has before it, at least.
const BACKLOG: usize = 100_000;

/// Word count on one kind of log.
trait Victim {
    fn send(&mut self, lines: &str);

    /// Runs are numbered from 0.
    fn start(&mut self, run: usize) -> Running;

    /// Returns true as the next commit's output arrives, if that can be seen from outside.
    fn catch_writing(&self) -> bool {
        false
    }

    /// How many records a reader of the output sees, once it sees at least `known`.
    fn committed(&mut self, known: usize) -> usize;
}

/// Kills until `is_enough`, and at least `fewest` kills have hit a node that had both committed work
/// and work left. Returns all that was sent.
fn kill_repeatedly<V: Victim>(
    victim: &mut V,
    fewest: usize,
    is_enough: impl Fn(&V) -> bool,
) -> Corpus {
    let mut random = StdRng::seed_from_u64(1);
    let (mut corpus, mut committed, mut kills) = (Corpus::default(), 0, 0);
    for run in 0..MOST_RUNS {
        let wanted = (committed + BACKLOG).saturating_sub(corpus.words).max(BACKLOG / 10);
        victim.send(&corpus.more(wanted));

        let mut node = victim.start(run);
        node.wait_for_log("output to be committed", |log| logged(log, "written") > 0);
        // Not a wait for anything: it moves the kill about among the phases of a commit.
        let mut latest = Duration::from_millis(40);
        if run % 2 == 1 && victim.catch_writing() {
            latest /= 10;
        }
        std::thread::sleep(latest.mul_f64(random.random()));
        node.signal(Signal::KILL);
        let killed = node.finish();
        assert_eq!(killed.status.signal(), Some(Signal::KILL.as_raw()), "{}", killed.stderr);

        let known = committed + logged(&killed.stderr, "written");
        committed = victim.committed(known);
        assert!(committed >= known, "run {run} reported a commit that is not in the log");
        // A node that outran the test and finished its backlog does not count.
        kills += usize::from(committed < corpus.words);
        println!("run {run} was killed with {committed} of {} words counted", corpus.words);
        if kills >= fewest && is_enough(victim) {
            return corpus;
        }
    }
    panic!("{MOST_RUNS} runs, {kills} of them killed under load, were not enough");
}

/// Starts a node on Kafka and signals it soon after it has committed some output.
fn interrupt(app: &App, folder: &str, signal: Signal, random: &mut StdRng) {
    let mut node = app.start(folder, &[BUSY, SHORT_TIMEOUTS].concat());
    node.wait_for_log("output to be committed", |log| logged(log, "written") > 0);
    // Moves the signal about among the phases of a commit.
    std::thread::sleep(Duration::from_millis(random.random_range(0..40)));
    node.signal(signal);
    let ended = node.finish();
    let was_killed = ended.status.signal() == Some(Signal::KILL.as_raw());
    assert!(was_killed || ended.status.success(), "{}", ended.stderr);
}
