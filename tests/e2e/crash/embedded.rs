//! The embedded log, whose folder is kept.

use super::{BUSY, Victim, kill_repeatedly};
use crate::kafka::rig::Tally;
use crate::support::{Finished, Running, Scratch, repo};

struct OnEmbedded(Scratch);

impl OnEmbedded {
    fn run(&self, flags: &[&str]) -> Running {
        self.0.start(&[&["run", &repo("plugins/word-count"), "--log=debug"], flags].concat())
    }

    fn output(&self) -> Finished {
        self.0.run(&["consume", "word-counts"]).ok()
    }
}

impl Victim for OnEmbedded {
    fn send(&mut self, lines: &str) {
        self.0.write("lines.txt", lines);
        self.0.run(&["produce", "lines", "lines.txt", "--partitions=4"]).ok();
    }

    fn start(&mut self, run: usize) -> Running {
        if run % 3 == 2 {
            std::fs::remove_dir_all(self.0.path("weir-data/state")).unwrap();
        }
        self.run(BUSY)
    }

    fn committed(&mut self, _known: usize) -> usize {
        self.output().stdout.lines().count()
    }
}

#[test]
fn exactly_once_has_no_gap_and_no_repeat() {
    let mut victim = OnEmbedded(Scratch::new());
    let corpus = kill_repeatedly(&mut victim, 12, |_| true);
    victim.run(&["--until-end"]).finish().ok();

    let mut tally = Tally::default();
    for line in victim.output().stdout.lines() {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        tally.add(record["key"].as_str().unwrap(), record["value"].as_u64().unwrap());
    }
    tally.assert_exact(&corpus);
}
