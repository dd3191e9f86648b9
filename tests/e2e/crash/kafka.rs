//! Each guarantee on Kafka, as a `read_committed` reader sees it.

use std::time::{Duration, Instant};

use super::{BUSY, SHORT_TIMEOUTS, Victim, kill_repeatedly};
use crate::kafka::rig::{App, Corpus, Faults, Reader, Tally};
use crate::support::{Running, wait_for};

struct OnKafka {
    app: App,
    reader: Reader,
    tally: Tally,
    folder: String,
    /// Kills that left a transaction open in the output topic.
    torn: usize,
}

impl OnKafka {
    fn new(guarantee: &str) -> Self {
        let app = App::word_count(&format!("guarantee = {guarantee:?}"));
        app.output.create(4, &[]);
        let reader = Reader::new(&app.output);
        Self { app, reader, tally: Tally::default(), folder: String::new(), torn: 0 }
    }

    /// Lets a last run finish, and reads the whole output afresh.
    fn faults_at_end(&self, corpus: &Corpus) -> Faults {
        self.app.run_to_end(&self.folder, &[]).ok();
        let faults = Tally::of(&self.app.output.read()).faults(corpus);
        println!("{} kills left a transaction open; {faults:?}", self.torn);
        faults
    }
}

impl Victim for OnKafka {
    fn send(&mut self, lines: &str) {
        self.app.input.send_lines(lines);
    }

    fn start(&mut self, run: usize) -> Running {
        self.folder = format!("node-{}", run / 3);
        self.app.start(&self.folder, &[BUSY, SHORT_TIMEOUTS].concat())
    }

    fn catch_writing(&self) -> bool {
        let end = || self.app.output.ends().iter().sum::<i64>();
        // The last commit's markers may be yet to come, and there may be no next commit.
        let (marked, began) = (end() + 4, Instant::now());
        while end() <= marked {
            if began.elapsed() > Duration::from_secs(1) {
                return false;
            }
        }
        true
    }

    fn committed(&mut self, known: usize) -> usize {
        wait_for("what was committed to be seen", || {
            self.tally.extend(&self.reader.read());
            (self.tally.records >= known).then_some(())
        });
        self.torn += usize::from(!self.reader.is_stable_to(&self.app.output.ends()));
        self.tally.records
    }
}

#[test]
fn exactly_once_has_no_gap_and_no_repeat() {
    let mut victim = OnKafka::new("exactly-once");
    let corpus = kill_repeatedly(&mut victim, 12, |victim| victim.torn >= 3);
    assert_eq!(victim.faults_at_end(&corpus), Faults::default());
}

#[test]
fn at_least_once_is_caught_repeating_and_loses_nothing() {
    let mut victim = OnKafka::new("at-least-once");
    let corpus = kill_repeatedly(&mut victim, 6, |victim| victim.tally.has_repeats());
    let Faults { repeats, gaps, under, .. } = victim.faults_at_end(&corpus);
    assert!(repeats > 0);
    assert_eq!((gaps, under), (0, 0));
}

#[test]
fn at_most_once_never_repeats() {
    let mut victim = OnKafka::new("at-most-once");
    let corpus = kill_repeatedly(&mut victim, 6, |_| true);
    let Faults { repeats, over, .. } = victim.faults_at_end(&corpus);
    assert_eq!((repeats, over), (0, 0));
}
