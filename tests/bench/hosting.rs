//! What a reload, a hostile neighbour and many applications cost a server. docs/performance.md
//! describes the method. Arguments name the parts to run.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/kafka/rig/mod.rs"]
mod rig;
#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use rig::{Message, OwnBroker, Reader, Topic, Writer, broker};
use support::{Running, Server, User, now, repo, wait_for};

const RECORDS_A_SECOND: usize = 2000;
const PARTITIONS: i32 = 4;
const RELOADS: u8 = 20;
const APPLICATIONS: usize = 200;
const TENANTS: usize = 25;

/// When a record of output was read, and the timestamp of its input.
type Arrival = (i64, i64);

fn main() {
    let parts: [(&str, fn()); 4] =
        [("swap", swap), ("neighbour", neighbour), ("shares", shares), ("density", density)];
    let wanted = Vec::from_iter(std::env::args().skip(1));
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part();
        }
    }
}

fn on_kafka() -> (OwnBroker, Server) {
    (OwnBroker::new(), Server::start(&["--brokers", &broker().plaintext]))
}

/// Declares the misbehave plugin, with bytes that no other `mark` gives, from `NAME-in` to `NAME-out`.
fn declare_counter(user: &User, name: &str, mark: usize, more: &str) {
    let wasm = fs::read(repo("plugins/misbehave/misbehave.wasm")).unwrap();
    let section = [&[0, 10, 1, b'm'][..], &(mark as u64).to_le_bytes()].concat();
    user.scratch.write(&format!("{name}.wasm"), [wasm, section].concat());
    let manifest = format!(
        "component = '{name}.wasm'\n{more}
         source.in = {{ topic = '{name}-in', format = 'text' }}
         step.a = {{ from = 'in', process = 'misbehave', stores = ['counter'] }}
         sink.out = {{ from = 'a', topic = '{name}-out' }}"
    );
    user.declare(name, &manifest);
}

fn topic(name: &str, partitions: i32) -> Topic {
    let topic = Topic { name: name.into() };
    topic.create(partitions, &[]);
    topic
}

/// Deploys a counter for the tenant `good`, and follows its output under a steady load.
fn under_load(server: &Server, work: impl FnOnce(&User)) -> Vec<Arrival> {
    let (user, input) = (server.tenant("good", ""), topic("good-a-in", PARTITIONS));
    declare_counter(&user, "good-a", 0, "");
    user.weir("deploy good-a.toml").ok();
    let (reader, writer) =
        (Reader::new(&Topic { name: "good-a-out".into() }), Writer::new(&[("linger.ms", "0")]));
    thread::scope(|scope| {
        let ((feeding, fed), (reading, read)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        scope.spawn(move || {
            let mut due = Instant::now();
            while fed.recv_timeout(due - Instant::now()) == Err(RecvTimeoutError::Timeout) {
                let partitions = (0..PARTITIONS).cycle().take(RECORDS_A_SECOND / 100);
                writer.send(&input, partitions.map(|to| Message::new("ok").on(to)));
                due += Duration::from_millis(10);
            }
        });
        let arrivals = scope.spawn(move || {
            let mut arrivals = Vec::new();
            while read.try_recv() == Err(mpsc::TryRecvError::Empty) {
                arrivals.extend(reader.arrivals().map(|output| (now(), output.timestamp.unwrap())));
            }
            arrivals
        });
        // The broker's own code is slow until it has been run for a while.
        span(30.0);
        work(&user);
        span(2.0);
        drop((feeding, reading));
        arrivals.join().unwrap()
    })
}

/// Lets some seconds pass, and returns from when to when.
fn span(seconds: f64) -> [i64; 2] {
    let began = now();
    thread::sleep(Duration::from_secs_f64(seconds));
    [began, now()]
}

/// The latencies of the inputs of a span, in order.
fn latencies(arrivals: &[Arrival], [from, to]: [i64; 2]) -> Vec<i64> {
    let within = arrivals.iter().filter(|(_, sent)| (from..to).contains(sent));
    let mut latencies = Vec::from_iter(within.map(|(read, sent)| read - sent));
    latencies.sort();
    latencies
}

fn swap() {
    let ((_broker, server), mut spans) = (on_kafka(), Vec::new());
    let arrivals = under_load(&server, |user| {
        for version in 1..=RELOADS {
            declare_counter(user, "good-a", version.into(), "");
            let began = now();
            user.weir("deploy good-a.toml").ok();
            let reloading = [began, now()];
            spans.push([reloading, span((now() - began) as f64 / 1000.0)]);
        }
    });
    for (which, name) in ["with a reload", "as long a time with none"].into_iter().enumerate() {
        let mut worst =
            Vec::from_iter(spans.iter().map(|it| *latencies(&arrivals, it[which]).last().unwrap()));
        worst.sort();
        println!("worst latency {name}: median {} ms, of {worst:?}", worst[worst.len() / 2]);
    }
}

fn neighbour() {
    let ((_broker, server), mut spans) = (on_kafka(), Vec::new());
    let hostile = server.tenant("bad", "");
    for command in ["loop", "grow", "flood"] {
        let name = format!("bad-{command}");
        topic(&format!("{name}-in"), PARTITIONS)
            .send_lines(&format!("{command}\n").repeat(100_000));
        declare_counter(&hostile, &name, 0, "on-error = 'skip'");
        hostile.weir(&format!("deploy {name}.toml --paused")).ok();
    }
    // This one's floods are within its limits, and reach the broker and the log.
    let flood = json!([{"pad": 100_000}, {"log": "x".repeat(200)}]);
    topic("bad-spam-in", 1).send((0..60_000).map(|_| Message::script(flood.clone())));
    let manifest = "source.in.topic = 'bad-spam-in'\nstep.a = { from = 'in', process = 'plain' }
                    sink.out = { from = 'a', topic = 'bad-spam-out', format = 'bytes' }";
    hostile.declare("bad-spam", manifest);
    hostile.weir("deploy bad-spam.toml --paused").ok();
    let tell_all = |verb: &str| {
        ["loop", "grow", "flood", "spam"]
            .map(|name| hostile.weir(&format!("{verb} bad-{name}")).ok())
    };
    let arrivals = under_load(&server, |_| {
        for _ in 0..3 {
            let alone = span(20.0);
            tell_all("resume");
            spans.push([alone, span(20.0)]);
            tell_all("pause");
        }
    });
    for (which, name) in ["alone", "beside the hostile tenant"].into_iter().enumerate() {
        let mut all = Vec::from_iter(spans.iter().flat_map(|it| latencies(&arrivals, it[which])));
        all.sort();
        println!(
            "latency {name}: p50 {} ms, p99 {} ms",
            all[all.len() / 2],
            all[all.len() * 99 / 100]
        );
    }
    println!("the hostile tenant used {}", hostile.json("tenant show bad")["usage"]);
    println!("peak {} MiB", server.process.mebibytes("VmHWM"));
}

fn shares() {
    // Each tenant's share, tasks, and millions of rounds for a record.
    for tenants in [
        [(100, 1, 1), (100, 8, 1)],
        [(100, 1, 1), (300, 1, 1)],
        [(100, 4, 200), (300, 1, 1)],
        [(300, 4, 200), (100, 1, 1)],
    ] {
        let server = Server::start(&["--workers=1"]);
        let users = ["first", "second"].into_iter().zip(tenants).map(|(name, (share, tasks, rounds))| {
            let user = server.tenant(name, &format!("--cpu-share {share}"));
            user.weir(&format!("topic create {name}-in --partitions {tasks}")).ok();
            user.produce(&format!("{name}-in"), &vec![json!({"value": {"a": [{"spin": rounds}]}}); 200_000]);
            let manifest = format!(
                "source.in.topic = '{name}-in'\nstep.a = {{ from = 'in', process = 'plain', limits.time = '10s' }}
                 sink.out = {{ from = 'a', topic = '{name}-out' }}"
            );
            user.declare("app", &manifest);
            user.weir("deploy app.toml --paused").ok();
            user
        });
        let users = Vec::from_iter(users);
        users.iter().for_each(|user| drop(user.weir("resume app").ok()));
        let used =
            || {
                Vec::from_iter(users.iter().map(|user| {
                    user.get("/v1/tenants")[0]["usage"]["cpu_seconds"].as_f64().unwrap()
                }))
            };
        let (before, _, after) = (used(), span(10.0), used());
        let [first, second] = [0, 1].map(|tenant| after[tenant] - before[tenant]);
        let due = 100 * tenants[0].0 / (tenants[0].0 + tenants[1].0);
        println!(
            "shares, tasks and rounds {tenants:?}: the first got {:.1}% of {:.1} s, and is due {due}%",
            100.0 * first / (first + second),
            first + second
        );
    }
}

fn density() {
    let (_broker, server) = on_kafka();
    let users = Vec::from_iter((0..TENANTS).map(|tenant| server.tenant(&format!("t{tenant}"), "")));
    let names = Vec::from_iter((0..APPLICATIONS).map(|app| format!("t{}-{app}", app % TENANTS)));
    for (app, name) in names.iter().enumerate() {
        topic(&format!("{name}-in"), 1);
        declare_counter(&users[app % TENANTS], name, app, "");
        users[app % TENANTS].weir(&format!("deploy {name}.toml --timeout 0s")).ok();
    }
    let work_and_rest = |server: &Server, total: u64| {
        let writer = Writer::new(&[]);
        for name in &names {
            writer
                .send(&Topic { name: format!("{name}-in") }, (0..100).map(|_| Message::new("ok")));
        }
        for (app, name) in names.iter().enumerate() {
            let user = users[app % TENANTS].at(server);
            user.settle(name);
            assert_eq!(
                user.get(&format!("/v1/apps/{name}/stores/counter"))["rows"][0]["value"],
                total
            );
        }
        span(30.0);
        let (before, _, after) =
            (cpu_seconds(&server.process), span(60.0), cpu_seconds(&server.process));
        let [resident, peak] = ["VmRSS", "VmHWM"].map(|figure| server.process.mebibytes(figure));
        let threads =
            fs::read_dir(format!("/proc/{}/task", server.process.child.id())).unwrap().count();
        println!(
            "{APPLICATIONS} idle: {resident} MiB, peak {peak}; {:.1}% of a core; {threads} threads",
            (after - before) / 0.6
        );
    };
    work_and_rest(&server, 100);
    let (began, server) = (Instant::now(), server.restart(Signal::TERM));
    let stopped = began.elapsed();
    wait_for("all to run", || {
        let apps = server.operator.get("/v1/apps?all=true");
        let running = apps.as_array()?.iter().filter(|app: &&Value| app["state"] == "running");
        (running.count() == APPLICATIONS).then_some(())
    });
    println!("stopped in {stopped:.1?}, and all run again {:.1?} later", began.elapsed() - stopped);
    work_and_rest(&server, 200);
}

fn cpu_seconds(process: &Running) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
