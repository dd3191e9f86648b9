//! Much state: the probe with a counter for each of 100,000 keys.

use std::ops::Range;

use serde_json::json;

use super::{App, Message, Writer, stop};

pub struct Counters {
    pub app: App,
    partitions: i32,
}

impl Counters {
    pub const KEYS: usize = 100_000;
    const PER_RECORD: usize = 100;

    pub fn new(partitions: i32) -> Self {
        Self { app: App::probe(partitions), partitions }
    }

    /// Sends input that adds 1 to each of these keys. A key is always in the same partition.
    pub fn add(&self, keys: Range<usize>) {
        self.app.input.send(keys.step_by(Self::PER_RECORD).map(|first| {
            let keys = first..first + Self::PER_RECORD;
            let script = keys.map(|key| json!({"add": ["s", key.to_string()]})).collect();
            let record = first / Self::PER_RECORD;
            Message::script(script).keyed(&record.to_string()).on(record as i32 % self.partitions)
        }));
    }

    pub fn add_to_all(&self) {
        self.add(0..Self::KEYS);
    }

    /// Counts each key once in this folder. Halfway through each changelog partition it leaves a
    /// transaction open, at which a restore has to wait.
    pub fn count_around_a_transaction(&self, folder: &str) -> Writer {
        self.add(0..Self::KEYS / 2);
        let owner = self.app.start(folder, &[]);
        self.app.wait_for_input();
        let junk = (0..self.partitions).map(|to| Message::new("junk").keyed("junk").on(to));
        let open = Writer::begin(&self.app.changelog("a"), junk);
        self.add(Self::KEYS / 2..Self::KEYS);
        self.app.wait_for_input();
        stop(owner);
        open
    }

    /// Checks that the reports have each total from 1 to `rounds` once for each key, and no other.
    #[track_caller]
    pub fn assert_exact(&self, rounds: usize) {
        let mut reports = vec![0; rounds];
        for report in self.app.output.read() {
            let total = report.finding("add").as_u64().unwrap() as usize;
            reports.resize(total.max(reports.len()), 0);
            reports[total - 1] += 1;
        }
        assert_eq!(reports, vec![Self::KEYS; rounds], "how often each total was reported");
    }
}
