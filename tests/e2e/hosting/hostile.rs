//! Guests that never return, take all memory or hand over nonsense, on Kafka beside a healthy tenant.

use serde_json::{Value, json};

use super::{add, counter};
use crate::kafka::rig::{Message, OwnBroker, Topic, broker};
use crate::local::folder::{cause, column, record, script};
use crate::local::handmade::{Guest, call};
use crate::local::wasi;
use crate::support::{Server, User, now, repo, wait_for};

const LIMITS: &str = "limits = { time = '300ms', memory = '32MiB', output = '4MiB' }\n";

/// An address past the end of any memory here.
const FAR: i32 = 0x7000_0000;

/// A server with one worker, a hostile tenant and its neighbour.
struct Arena {
    server: Server,
    attacker: User,
    neighbour: User,
    rounds: usize,
    /// All the servers on one broker would be a cluster.
    _broker: OwnBroker,
}

impl Arena {
    fn new() -> Self {
        let own = OwnBroker::new();
        let server = Server::start(&["--brokers", &broker().plaintext, "--workers=1"]);
        let [attacker, neighbour] = ["bad", "red"].map(|name| server.tenant(name, ""));
        neighbour.weir("topic create red-in").ok();
        neighbour.deploy("app", &counter("plain")).ok();
        Self { server, attacker, neighbour, rounds: 0, _broker: own }
    }

    fn topic(&self, role: &str) -> Topic {
        Topic { name: format!("bad-{}-{role}", self.rounds) }
    }

    /// Declares the application of the next round, which dead-letters unless `more` says otherwise.
    fn declare(&mut self, component: &str, function: &str, more: &str) {
        self.rounds += 1;
        self.topic("in").create(1, &[]);
        let [input, output, dead] = ["in", "out", "dead"].map(|role| self.topic(role).name);
        let manifest = format!(
            "component = {component:?}\n{LIMITS}on-error.dead-letter = {dead:?}
             source.in = {{ topic = {input:?}, format = 'bytes' }}
             step.a = {{ from = 'in', process = {function:?}, stores = ['s', 'counter'] {more} }}
             sink.out = {{ from = 'a', topic = {output:?}, format = 'bytes' }}"
        );
        self.attacker.declare("evil", &manifest);
    }

    fn declare_wat(&mut self, guest: &Guest<'_>, more: &str) {
        self.attacker.scratch.write("guest.wasm", guest.build());
        self.declare("guest.wasm", "run", more);
    }

    /// Sends a bad record between two good ones. It alone must fail, and leave no output.
    #[track_caller]
    fn contain(&self, [good, bad]: [Message; 2], why: &str) {
        self.attacker.weir("deploy evil.toml").ok();
        self.topic("in").send([good.clone(), bad.clone(), good]);
        self.check_neighbour();
        assert_eq!(self.attacker.settle("evil")["rebalances"], 1, "{why}");
        let [letter] = &self.topic("dead").read()[..] else {
            panic!("not one dead letter for {why}")
        };
        assert!(
            letter.value == bad.value && letter.header("weir-error").contains(why),
            "{why}: {}",
            letter.header("weir-error")
        );
        assert_eq!(self.topic("out").read().len(), 2, "{why}");
    }

    #[track_caller]
    fn contain_wat(&mut self, process: &str, why: &str) {
        let items = format!(r#"{} (data (i32.const 2000) "\ff\fe")"#, wasi::ITEMS);
        self.declare_wat(
            &Guest { imports: wasi::IMPORTS, items: &items, process, ..Guest::default() },
            "",
        );
        self.contain(["fine", "!"].map(Message::new), why);
    }

    #[track_caller]
    fn contain_command(&mut self, command: &str, why: &str) {
        self.declare(&repo("plugins/misbehave/misbehave.wasm"), "misbehave", "");
        self.contain(["ok", command].map(Message::new), why);
    }

    #[track_caller]
    fn contain_script(&mut self, operation: Value, why: &str) {
        self.declare(&repo("tests/guests/probe/probe.wasm"), "plain", "");
        self.contain([json!(["forward"]), json!(["forward", operation])].map(Message::script), why);
    }

    /// The neighbour commits, and has never lost its place in its group.
    #[track_caller]
    fn check_neighbour(&self) {
        self.neighbour.produce("red-in", &[add("k")]);
        let status = self.neighbour.settle("app");
        assert_eq!(
            (&status["rebalances"], &status["counts"]["read"]),
            (&json!(1), &status["counts"]["written"])
        );
    }
}

#[test]
fn a_guest_that_never_returns_is_stopped() {
    let mut arena = Arena::new();
    let spin = "(func $spin (loop (br 0))) (start $spin)";
    for guest in [
        Guest { items: spin, ..Guest::default() },
        Guest { open: "(loop (br 0))", ..Guest::default() },
    ] {
        arena.declare_wat(&guest, "");
        arena.attacker.weir("deploy evil.toml").says(2, &["time limit of 300ms"]);
    }
    arena.contain_wat("(loop (br 0))", "ran past its time limit of 300ms");
    arena.contain_wat(&call("sleep", &[3_600_000]), "asked to sleep past its time limit");
    arena.contain_wat(
        &format!("(loop {} (br 0))", call("prefix", &[0, 0, 0, 0, 0, 0, 0, 9, 2048])),
        "time limit",
    );
    arena.declare_wat(
        &Guest { items: "(func $down (call $down))", process: "(call $down)", ..Guest::default() },
        "",
    );
    arena.contain(["fine", "!"].map(Message::new), "call stack exhausted");
    arena.contain_command("loop", "time limit");
    arena.contain_command("recurse", "call stack exhausted");
    arena.contain_script(json!({"scans": ["s", false]}), "time limit");
}

#[test]
fn a_guest_that_takes_memory_hits_a_limit_and_backs_off() {
    let mut arena = Arena::new();
    for (items, why) in [
        ("(memory 1)".repeat(50), "memory count"),
        ("(memory 200)".repeat(3), "memory limit of 32"),
    ] {
        arena.declare_wat(&Guest { items: &items, ..Guest::default() }, "");
        arena.attacker.weir("deploy evil.toml").says(2, &[why]);
    }
    let grow = "(loop (memory.fill (i32.shl (memory.grow (i32.const 1)) (i32.const 16)) (i32.const 1) (i32.const 65536)) (br 0))";
    arena.contain_wat(grow, "memory limit of 32");
    arena.contain_wat(
        &format!("(loop {} (br 0))", call("emit-one", &[4000, -1, 4000, 0, 0, 0])),
        "output limit of 4",
    );
    arena.contain_command("grow", "memory limit of 32");
    arena.contain_command("flood", "output limit of 4");
    arena.contain_script(json!({"scans": ["s", true]}), "limit of 3");

    // Each start fills 32 MiB twice, so a leak of any of that would show.
    arena.declare_wat(&Guest { process: grow, ..Guest::default() }, ", on-error = 'stop'");
    arena.attacker.weir("delete evil").ok();
    arena.attacker.weir("deploy evil.toml").ok();
    arena.topic("in").send([Message::new("!")]);
    let after_pause = |seconds: u64| {
        let said = format!("It is tried again in {seconds}s");
        wait_for(&said, || arena.attacker.weir("logs evil").stdout.contains(&said).then_some(()));
        arena.server.process.mebibytes("RssAnon")
    };
    let first = [1, 2].map(after_pause)[1];
    for seconds in [4, 8, 16, 32, 60] {
        after_pause(seconds);
        arena.attacker.call("POST", "/v1/apps/evil/resume", "");
    }
    let status = arena.attacker.wait_until("evil", "failed", "memory limit of 32");
    let last = arena.server.process.mebibytes("RssAnon");
    assert!(last < first + 96, "from {first} to {last} MiB: {status}");
    arena.check_neighbour();
}

#[test]
fn bad_output_fails_only_its_own_record() {
    let mut arena = Arena::new();
    let returning = |words: &[i32]| format!("(return {})", call("words", words));
    arena.contain_wat(&call("emit", &[FAR, 1, 0, 3, 0, 1, 0, 1, 0, 1]), "out of bounds");
    arena.contain_wat(&returning(&[1, FAR, 9]), "out of bounds");
    arena.contain_wat(&returning(&[1, 2000, 2]), "utf-8");
    arena.contain_wat(&call("emit-one", &[0, -1, -1, 0, 7, 0]), "an output is not open");
    arena.contain_script(json!({"forward-to": "weir.control"}), "has no output `weir.control`");
    arena.contain_script(json!({"retime": now() + 365 * 86_400_000}), "too far in the future");
    arena.contain_script(json!({"pad": 2 << 20}), "too large for topic");

    // A guest cannot name a partition, so the nearest is a key that the host hashes to one.
    let odd = Message {
        headers: vec![(vec![0xff, 0xfe], Some(vec![0x80]))],
        ..Message::script(json!([{"rekey": ""}]))
    };
    arena.topic("in").send([odd.clone()]);
    assert_eq!(arena.topic("out").wait_for(3)[2].headers, odd.headers);
    arena.check_neighbour();
}

#[test]
fn an_allocator_that_lies_fails_every_record_and_nothing_else() {
    let (_server, user) = super::red("");
    // It gives out its old top, and grows only to its new one, which has wrapped around.
    let open = "(global.set $heap (i32.const -16))";
    user.scratch.write("guest.wasm", Guest { open, ..Guest::default() }.build());
    user.deploy(
        "app",
        &format!("component = 'guest.wasm'\non-error.dead-letter = 'red-dead'\n{}", counter("run")),
    )
    .ok();
    user.produce("red-in", &[record("k", 0, json!(1)), script("k", 0, json!([]))]);
    let letters = user.first(2, "red-dead");
    assert!(letters.iter().all(|letter| cause(letter).contains("realloc")), "{letters:?}");
    assert_eq!(column(&user.consume("red-out"), "/value"), json!([]));
}
