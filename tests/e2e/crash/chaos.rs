//! A group of nodes under steady input, through seeded faults of every kind.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kafka::rig::{
    App, Events, Message, NEWER_PROTOCOL, OwnBroker, Reader, SHORT_TIMEOUTS, Topic, Writer,
    assert_same, assert_windows, logged,
};
use crate::support::{Running, repo, wait_for};

const PARTITIONS: i32 = 6;

const MANIFEST: &str = r#"
    idle = "1h"
    source.a = { topic = "@in", key = "user" }
    source.b = { topic = "@b", key = "user" }
    source.scripts = { topic = "@scripts", format = "bytes" }
    sink.windows = { from = "counts", topic = "@out" }
    sink.joined = { from = "pairs", topic = "@pairs" }
    sink.reports = { from = "guest", topic = "@reports" }
    step.guest = { from = "scripts", process = "probe", stores = ["s"] }

    [step.counts]
    from = "a"
    window = { tumbling = "20s" }
    aggregate = { n = "count(*)" }
    emit = "final"

    [step.pairs]
    from = "a"
    join = { with = "b", type = "outer", within = "2s" }
    select = { a = "a.id", b = "b.id" }
"#;

/// How long after a record its timer fires. Event time passes about five times as fast as real time.
const TIMER_MS: i64 = 30_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// SIGKILL, and a restart in the same folder.
    Kill,
    /// SIGKILL, and a restart with the folder gone.
    Wipe,
    /// SIGSTOP until the others have taken over, then SIGCONT.
    Freeze,
    Join,
    Leave,
    /// By SIGKILL and SIGTERM in turn.
    RestartBroker,
}

struct Node {
    /// Names its folder. Every second node keeps standbys, and every third is a dynamic member.
    number: usize,
    process: Running,
}

struct Group<'a> {
    app: &'a App,
    flags: &'a [&'a str],
    nodes: Vec<Node>,
    joined: usize,
    /// Kept for their logs.
    ended: Vec<Running>,
}

impl Group<'_> {
    fn join(&mut self) {
        self.joined += 1;
        self.start(self.joined);
    }

    fn start(&mut self, number: usize) {
        let mut flags = self.flags.to_vec();
        flags.extend(number.is_multiple_of(2).then_some("--standby"));
        flags.extend(number.is_multiple_of(3).then_some("-Xgroup.instance.id="));
        self.nodes.push(Node { number, process: self.app.start(&number.to_string(), &flags) });
    }

    /// Returns the node's number.
    fn end(&mut self, index: usize, signal: Signal) -> usize {
        let Node { number, mut process } = self.nodes.remove(index);
        process.assert_alive();
        process.signal(signal);
        let finished = process.wait();
        assert!(signal == Signal::KILL || finished.status.success(), "node {number} failed");
        self.ended.push(process);
        number
    }

    /// Fails as soon as any node ends.
    #[track_caller]
    fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_for(what, || {
            self.nodes.iter_mut().for_each(|node| node.process.assert_alive());
            condition(self).then_some(())
        });
    }

    fn wait_for_work(&mut self, index: usize) {
        let read = |group: &Self| logged(&group.nodes[index].process.stderr(), "read");
        let before = read(self);
        self.wait_until("a node to commit more", |group| read(group) > before);
    }

    fn wait_for_every_partition(&mut self) {
        let beyond = Vec::from_iter(self.app.input.ends().iter().map(|end| end + 1));
        self.wait_until("every partition to move on", |group| group.app.has_read(&beyond));
    }
}

/// What the sources `a`, `b` and `scripts` hold, less what closes them.
struct Input([Events; 3]);

impl Input {
    /// Sends some 500 records a second to each topic until the other end of `stop` is dropped.
    /// Returns how many that came to.
    fn feed(writer: &Writer, topics: &[Topic; 3], seed: u64, stop: &Receiver<()>) -> usize {
        let (mut random, mut sent) = (StdRng::seed_from_u64(seed), 0);
        while stop.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            for (index, topic) in topics.iter().enumerate() {
                writer.send(
                    topic,
                    (sent..sent + 30).map(|id| {
                        let user = format!("u{}", random.random_range(0..300));
                        let time = Events::START + 10 * id as i64;
                        let script = json!([{"add": ["s", user]}, {"timer": time + TIMER_MS}]);
                        match index {
                            2 => Message::new(json!({"id": id, "user": user, "guest": script}))
                                .keyed(&user),
                            _ => Message::new(json!({"id": id, "user": user}))
                                .on(id as i32 % PARTITIONS),
                        }
                        .at(time)
                    }),
                );
            }
            sent += 30;
        }
        for topic in topics {
            let value = Message::new(json!({"id": -1, "user": "end", "guest": []})).value;
            let closers = Events::closers(PARTITIONS);
            writer.send(topic, closers.map(|at| Message { value: value.clone(), ..at }));
        }
        sent
    }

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
        let (windows, pairs) = (a.count(20_000, 0).0, a.join("outer", b, 2000));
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
        while !group.nodes.is_empty() {
            group.end(0, Signal::TERM);
        }
        // Whatever the nodes still had to repeat comes out now.
        app.run_to_end("last", group.flags).ok();

        let found = topics.map(|topic| topic.read());
        assert_windows(&found[0], &windows);
        assert_same(found[1].iter().map(Message::json).filter(|row| row["a"] != -1), pairs);
        let report = |it: &Message| json!([it.key_text(), it.timestamp, it.finding("add")]);
        assert_same(found[2].iter().map(report), reports);
        assert!(is_whole, "the group stalled at {seen:?}, and only a fresh node finished");
    }
}

/// A round has each kind of fault once. A fault waits only for its own victim to be at work, so it
/// often meets the others still recovering from the last.
fn survive(rounds: usize, seed: u64, flags: &[&str]) {
    use Fault::*;
    println!("WEIR_SEED={seed} {flags:?}");
    let (mut broker, mut random) = (OwnBroker::new(), StdRng::seed_from_u64(seed));
    let manifest = format!("component = {:?}{MANIFEST}", repo("tests/guests/probe/probe.wasm"));
    let app = App::declared(PARTITIONS, &[("b", PARTITIONS), ("scripts", PARTITIONS)], &manifest);
    let topics = ["in", "b", "scripts"].map(|role| app.topic(role));
    let writer =
        Writer::new(&[("enable.idempotence", "true"), ("metadata.recovery.strategy", "none")]);
    let (feeding, stop) = mpsc::channel();
    let fed = topics.clone();
    let feeder = std::thread::spawn(move || Input::feed(&writer, &fed, seed, &stop));

    let mut group = Group { app: &app, flags, nodes: Vec::new(), joined: 0, ended: Vec::new() };
    (0..3).for_each(|_| group.join());
    (0..3).for_each(|index| group.wait_for_work(index));
    let began = Instant::now();
    for round in 0..rounds {
        let mut faults = [Kill, Wipe, Freeze, Join, Leave, RestartBroker];
        faults.shuffle(&mut random);
        for fault in faults {
            let victim = random.random_range(0..group.nodes.len());
            group.wait_for_work(victim);
            // Moves the fault about among the phases of a commit.
            std::thread::sleep(Duration::from_millis(random.random_range(0..100)));
            println!("{:.0?}: {fault:?}, at node {}", began.elapsed(), group.nodes[victim].number);
            match fault {
                Kill | Wipe => {
                    let number = group.end(victim, Signal::KILL);
                    if matches!(fault, Wipe) {
                        std::fs::remove_dir_all(app.scratch.path(&number.to_string())).unwrap();
                    }
                    group.start(number);
                }
                Freeze => {
                    group.nodes[victim].process.signal(Signal::STOP);
                    group.wait_for_every_partition();
                    group.nodes[victim].process.signal(Signal::CONT);
                }
                Join => group.join(),
                Leave => drop(group.end(victim, Signal::TERM)),
                RestartBroker => {
                    // A node that never reaches a broker gives up.
                    let has_joined =
                        |node: &Node| node.process.stderr().contains("the state has changed");
                    group.wait_until("every node to connect", |group| {
                        group.nodes.iter().all(has_joined)
                    });
                    broker.stop([Signal::KILL, Signal::TERM][round % 2]);
                    broker.start_again();
                }
            }
        }
    }
    (0..3).for_each(|index| group.wait_for_work(index));
    drop(feeding);
    println!("{} records were sent to each input", feeder.join().unwrap());
    Input::read(&topics).check(&mut group);
}

fn seed() -> Option<u64> {
    std::env::var("WEIR_SEED").ok().map(|seed| seed.parse().expect("WEIR_SEED is not a number"))
}

fn survive_long(flags: &[&str]) {
    survive(6, seed().unwrap_or_else(|| uuid::Uuid::new_v4().as_fields().0.into()), flags);
}

#[test]
fn each_kind_of_fault_loses_and_repeats_nothing() {
    survive(1, seed().unwrap_or(1), SHORT_TIMEOUTS);
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn nor_do_36_under_the_classic_protocol() {
    survive_long(SHORT_TIMEOUTS);
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn nor_do_36_under_the_newer_protocol() {
    survive_long(NEWER_PROTOCOL);
}
