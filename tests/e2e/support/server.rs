//! `weir serve`, and those who use it.

use std::io::Write;
use std::sync::Arc;

use rustix::process::Signal;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

use super::{Api, Finished, PATIENCE, Running, Scratch, repo, wait_for};

pub const OPERATOR: &str = "the-operators-token";

pub struct Server {
    pub process: Running,
    pub operator: User,
    flags: Vec<String>,
}

/// Someone with a token, and a folder to work in.
#[derive(Clone)]
pub struct User {
    pub url: String,
    pub token: String,
    pub scratch: Arc<Scratch>,
}

impl Server {
    /// On a free port, with a data folder of its own.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(Scratch::new().into(), flags)
    }

    /// One that shares machine code with other commands, since a large component takes seconds.
    pub fn sharing_compiled_code(scratch: Scratch) -> Self {
        let shared = concat!(env!("CARGO_TARGET_TMPDIR"), "/components");
        scratch.run(&["topic", "create", "unused"]).ok();
        std::fs::create_dir_all(shared).unwrap();
        std::os::unix::fs::symlink(shared, scratch.path("weir-data/components")).unwrap();
        Self::start_in(scratch.into(), &[])
    }

    /// With the data folder of a scratch folder that is in use already.
    pub fn start_in(scratch: Arc<Scratch>, flags: &[&str]) -> Self {
        let arguments = [&["serve", "--listen=127.0.0.1:0"], flags].concat();
        let mut process = scratch.start_with(&[("WEIR_ADMIN_TOKEN", OPERATOR)], &arguments);
        let operator = User { url: Api::of(&mut process, "").url, token: OPERATOR.into(), scratch };
        Self { process, operator, flags: flags.iter().map(ToString::to_string).collect() }
    }

    /// On the same folder, and another port.
    pub fn restart(self, signal: Signal) -> Self {
        self.process.signal(signal);
        let ended = self.process.finish();
        assert!(signal == Signal::KILL || ended.status.success(), "{}", ended.stderr);
        Self::start_in(
            self.operator.scratch,
            &Vec::from_iter(self.flags.iter().map(String::as_str)),
        )
    }

    /// Makes a tenant for the topics that begin with its name, and one of its users.
    pub fn tenant(&self, name: &str, quotas: &str) -> User {
        self.operator
            .weir(&format!("tenant create {name} --read {name}-* --write {name}-* {quotas}"))
            .ok();
        self.user(name, "deploy")
    }

    pub fn user(&self, tenant: &str, role: &str) -> User {
        let made =
            self.operator.weir(&format!("token create --tenant {tenant} --role {role}")).ok();
        User {
            token: made.stdout.trim().into(),
            scratch: Scratch::new().into(),
            ..self.operator.clone()
        }
    }
}

impl User {
    pub fn at(&self, server: &Server) -> Self {
        Self { url: server.operator.url.clone(), ..self.clone() }
    }

    /// Starts a command line, which is split at spaces.
    pub fn spawn(&self, line: &str) -> Running {
        self.start(&Vec::from_iter(line.split_whitespace()))
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        let variables = [("WEIR_URL", &*self.url), ("WEIR_TOKEN", &*self.token)];
        self.scratch.start_with(&variables, arguments)
    }

    #[track_caller]
    pub fn weir(&self, line: &str) -> Finished {
        self.spawn(line).finish()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.weir(&format!("{line} --json")).ok().records().remove(0)
    }

    /// Writes `NAME.toml`, for the probe unless `rest` begins by naming a component.
    pub fn declare(&self, name: &str, rest: &str) {
        let probe = format!("component = {:?}", repo("tests/guests/probe/probe.wasm"));
        let component = if rest.starts_with("component") { "" } else { &probe };
        self.scratch
            .write(&format!("{name}.toml"), format!("name = {name:?}\n{component}\n{rest}"));
    }

    #[track_caller]
    pub fn deploy(&self, name: &str, rest: &str) -> Finished {
        self.declare(name, rest);
        self.weir(&format!("deploy {name}.toml"))
    }

    /// Returns once the shadow has begun.
    pub fn shadow(&self, flags: &str) -> Running {
        let mut shadow = self.spawn(&format!("shadow --for 10m {flags}"));
        shadow.wait_to_say("shadowing");
        shadow
    }

    #[track_caller]
    pub fn produce(&self, topic: &str, records: &[Value]) {
        let mut producer = self.spawn(&format!("produce {topic} --records --kind jsonl"));
        let lines = String::from_iter(records.iter().map(|record| format!("{record}\n")));
        producer.child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
        producer.finish().ok();
    }

    #[track_caller]
    pub fn consume(&self, topic: &str) -> Vec<Value> {
        self.weir(&format!("consume {topic} --until-end")).ok().records()
    }

    /// Waits for a topic to have at least so many records, and returns them.
    #[track_caller]
    pub fn first(&self, count: usize, topic: &str) -> Vec<Value> {
        self.weir(&format!("consume {topic} --limit {count}")).ok().records()
    }

    /// The status and body of one answer. An empty token is not sent.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = Agent::from(config.timeout_global(Some(PATIENCE)).build());
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        let mut answer = agent.run(request.body(body).unwrap()).unwrap();
        (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("GET", path, "");
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn status(&self, name: &str) -> Value {
        self.get(&format!("/v1/apps/{name}"))
    }

    /// Waits for a status with this state, and with the phrase in its reason.
    #[track_caller]
    pub fn wait_until(&self, name: &str, state: &str, phrase: &str) -> Value {
        wait_for(&format!("{name} to be {state} with {phrase:?}"), || {
            let status = self.status(name);
            let reason = status["reason"].as_str().unwrap_or("");
            (status["state"] == state && reason.contains(phrase)).then_some(status)
        })
    }

    /// Waits until all its input is committed.
    #[track_caller]
    pub fn settle(&self, name: &str) -> Value {
        wait_for(&format!("{name} to catch up"), || {
            let status = self.status(name);
            let mut tasks = status["tasks"].as_array().unwrap().iter();
            let is_current = tasks.all(|task| task["version"] == status["version"]);
            (status["state"] == "running" && status["lag"] == 0 && is_current).then_some(status)
        })
    }
}
