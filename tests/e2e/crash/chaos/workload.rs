//! The application that the faults are aimed at, its input, and a naive computation of its output.
//!
//! A record's event time is the time at which it was sent.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::group::Group;
use crate::kafka::rig::{App, Events, Message, Reader, Topic, Writer, assert_same, assert_windows};
use crate::support::{now, repo};

const PARTITIONS: i32 = 6;
const WINDOW_MS: i64 = 4000;
const JOIN_MS: i64 = 400;

/// How long after a record its timer fires.
const TIMER_MS: i64 = 6000;

/// A burst has this many scripts, which each store so many bytes that do not compress.
const BURST_RECORDS: usize = 150;
const BURST_RECORD_BYTES: usize = 20_000;

/// Creates the application and its inputs.
pub fn application() -> App {
    App::declared(PARTITIONS, &[("b", PARTITIONS), ("scripts", PARTITIONS)], &manifest(0))
}

/// The manifest after so many edits, none of which changes the results that are checked. They take
/// turns to add an aggregate, to add or remove a column, and to add or remove a branch.
pub fn manifest(edits: usize) -> String {
    let [aggregates, columns, branches] = [2, 1, 0].map(|turn| (edits + turn) / 3);
    let aggregates =
        String::from_iter((0..aggregates).map(|n| format!(", m{n} = 'max(id + {n})'")));
    let column = if columns % 2 == 1 { ", user = 'a.user'" } else { "" };
    let branch = if branches % 2 == 1 {
        "step.few = { from = 'b', filter = 'id % 10 = 0' }
         sink.sample = { from = 'few', topic = '@sample' }"
    } else {
        ""
    };
    let component = repo("tests/guests/probe/probe.wasm");
    format!(
        r#"component = {component:?}
        idle = "1h"
        source.a = {{ topic = "@in", key = "user" }}
        source.b = {{ topic = "@b", key = "user" }}
        source.scripts = {{ topic = "@scripts", format = "bytes" }}
        sink.windows = {{ from = "counts", topic = "@out" }}
        sink.joined = {{ from = "pairs", topic = "@pairs" }}
        sink.reports = {{ from = "guest", topic = "@reports" }}
        step.guest = {{ from = "scripts", process = "probe", stores = ["s"] }}
        {branch}

        [step.counts]
        from = "a"
        window = {{ tumbling = "{WINDOW_MS}ms" }}
        aggregate = {{ n = "count(*)"{aggregates} }}
        emit = "final"

        [step.pairs]
        from = "a"
        join = {{ with = "b", type = "outer", within = "{JOIN_MS}ms" }}
        select = {{ a = "a.id", b = "b.id"{column} }}
        "#
    )
}

/// A thread that sends records to each of the three inputs.
pub struct Feeder {
    topics: [Topic; 3],
    bursts: Sender<()>,
    thread: JoinHandle<()>,
}

impl Feeder {
    /// Sends `records` to each input, and again after each `pause`.
    pub fn start(app: &App, seed: u64, records: usize, pause: Duration) -> Self {
        let topics = ["in", "b", "scripts"].map(|role| app.topic(role));
        let writer = Writer::new(&[
            ("enable.idempotence", "true"),
            ("metadata.recovery.strategy", "none"),
            ("topic.metadata.refresh.interval.ms", "1000"),
            ("reconnect.backoff.max.ms", "1000"),
        ]);
        let random = StdRng::seed_from_u64(seed);
        let feed = Feed { writer, topics: topics.clone(), random, sent: 0, time: 0 };
        let (bursts, requests) = mpsc::channel();
        let thread = std::thread::spawn(move || feed.run(records, pause, &requests));
        Self { topics, bursts, thread }
    }

    /// Sends input for which the application writes 3 MB.
    pub fn burst(&self) {
        self.bursts.send(()).unwrap();
    }

    /// Ends the input, stops the nodes, and compares their output with the naive computation.
    pub fn finish_and_check(self, group: &mut Group) {
        drop(self.bursts);
        self.thread.join().unwrap();
        Input::read(&self.topics).check(group);
    }
}

/// The state of a [`Feeder`]'s thread.
struct Feed {
    writer: Writer,
    topics: [Topic; 3],
    random: StdRng,
    sent: usize,
    /// The latest event time, which does not go back even if the wall clock does.
    time: i64,
}

impl Feed {
    /// Runs until the other end of `bursts` is dropped, and then closes every window.
    fn run(mut self, records: usize, pause: Duration, bursts: &Receiver<()>) {
        loop {
            match bursts.recv_timeout(pause) {
                Ok(()) => self.send(BURST_RECORDS, true),
                Err(RecvTimeoutError::Timeout) => self.send(records, false),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let closer = Message::new(json!({"id": -1, "user": "end", "guest": []}));
        let closer = closer.at(self.time + 60_000);
        for topic in &self.topics {
            self.writer.send(topic, (0..PARTITIONS).map(|partition| closer.clone().on(partition)));
        }
    }

    fn send(&mut self, records: usize, is_burst: bool) {
        self.time = now().max(self.time);
        let (ids, time, random) = (self.sent..self.sent + records, self.time, &mut self.random);
        let [a, b, scripts] = &self.topics;
        for topic in [a, b] {
            let row = |id| {
                let row = json!({"id": id, "user": user(random)});
                Message::new(row).on(id as i32 % PARTITIONS).at(time)
            };
            self.writer.send(topic, ids.clone().map(row));
        }
        let script = |id| {
            let user = user(random);
            let mut script = vec![json!({"add": ["s", user]}), json!({"timer": time + TIMER_MS})];
            if is_burst {
                let noise = (0..BURST_RECORD_BYTES).map(|_| random.random_range('a'..='z'));
                let key = format!("noise-{}", id % BURST_RECORDS);
                script.push(json!({"put": ["s", key, String::from_iter(noise)]}));
            }
            Message::new(json!({"id": id, "user": user, "guest": script})).keyed(&user).at(time)
        };
        self.writer.send(scripts, ids.map(script));
        self.sent += records;
    }
}

fn user(random: &mut StdRng) -> String {
    format!("u{}", random.random_range(0..300))
}

/// What the sources `a`, `b` and `scripts` hold, less what closes them.
struct Input([Events; 3]);

impl Input {
    /// The feeder may repeat a batch across a broker restart, so this does not go by what it sent.
    fn read(topics: &[Topic; 3]) -> Self {
        let is_closer = |message: &Message| message.json()["id"] == -1;
        Self(
            topics.each_ref().map(|topic| {
                Events(topic.read().into_iter().filter(|it| !is_closer(it)).collect())
            }),
        )
    }

    /// `[user, timestamp, total]` for each script, and the same with no total for its timer.
    fn reports(&self) -> Vec<Value> {
        let (mut totals, mut timers) = (HashMap::<String, u64>::new(), HashSet::new());
        let reports = self.0[2].rows().flat_map(|(_, user, time)| {
            let total = totals.entry(user.clone()).or_default();
            *total += 1;
            let timer =
                timers.insert((user.clone(), time)).then(|| json!([user, time + TIMER_MS, null]));
            [json!([user, time, total])].into_iter().chain(timer)
        });
        reports.collect()
    }

    fn check(&self, group: &mut Group) {
        let (app, [a, b, _]) = (group.app, &self.0);
        let (windows, pairs) = (a.count(WINDOW_MS, 0).0, a.join("outer", b, JOIN_MS));
        let reports = self.reports();
        let topics = ["out", "pairs", "reports"].map(|role| app.topic(role));
        let expected = [windows.len(), pairs.len(), reports.len()];
        println!(
            "the inputs hold {:?}; expecting {expected:?}",
            self.0.each_ref().map(|it| it.0.len())
        );

        // A loss is better told by the comparison than by a wait that gives up.
        let (readers, began) = (topics.each_ref().map(Reader::new), Instant::now());
        let (mut seen, mut is_whole) = ([0; 3], false);
        group.wait_until("the output", |_| {
            seen = std::array::from_fn(|index| seen[index] + readers[index].read().len());
            is_whole = seen.iter().zip(expected).all(|(&seen, expected)| seen >= expected);
            is_whole || began.elapsed() > Duration::from_secs(90)
        });
        group.stop_all();
        // Whatever the nodes still had to repeat comes out now.
        group.run_to_end();

        let found = topics.map(|topic| topic.read());
        assert_windows(&found[0], &windows);
        let rows = found[1].iter().map(Message::json).filter(|row| row["a"] != -1);
        assert_same(rows.map(|row| json!({"a": row["a"], "b": row["b"]})), pairs);
        let report = |it: &Message| json!([it.key_text(), it.timestamp, it.finding("add")]);
        assert_same(found[2].iter().map(report), reports);
        assert!(is_whole, "the group stalled at {seen:?}, and only a fresh node finished");
    }
}
