//! Where a fixture's applications run: a data folder, and the embedded log in it or a broker.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;

use super::Fixtures;
use crate::kafka::rig::broker;
use crate::support::{Api, Running, Scratch, Server, User};

/// The sources of the application `shop`. Every other source has one partition.
const TWO_PARTITIONS: &str = "acme-orders acme-payments acme-customers acme-cards acme-regions \
                              acme-rates acme-offers acme-items acme-credits";

pub struct Site {
    pub fixtures: &'static Fixtures,
    /// It holds a copy of the fixtures' `apps/`.
    pub scratch: Arc<Scratch>,
    brokers: Option<&'static str>,
}

impl Site {
    pub fn embedded(fixtures: &'static Fixtures) -> Self {
        let scratch = Scratch::new();
        for entry in fs::read_dir(fixtures.path("apps")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), scratch.path("").join(entry.file_name())).unwrap();
        }
        Self { fixtures, scratch: scratch.into(), brokers: None }
    }

    /// On this thread's broker.
    pub fn on_kafka(fixtures: &'static Fixtures) -> Self {
        Self { brokers: Some(&broker().plaintext), ..Self::embedded(fixtures) }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path("weir-data")
    }

    /// Makes the data folder from a fixture, with the modes that the release gave its files.
    pub fn unpack(&self, archive: &str) {
        let mut tar = Command::new("tar");
        tar.args(["--no-same-owner", "-xpzf"]).arg(self.fixtures.path(archive));
        assert!(tar.current_dir(self.scratch.path("")).status().unwrap().success());
    }

    /// Starts a command on this site's log. The command line is split at spaces.
    pub fn start(&self, line: &str) -> Running {
        let mut arguments = Vec::from_iter(line.split_whitespace());
        arguments.extend(self.brokers.iter().flat_map(|brokers| ["--brokers", brokers]));
        self.scratch.start(&arguments)
    }

    /// Runs commands to their end, and returns each one's JSON lines.
    pub fn run_all(&self, lines: &[String]) -> Vec<Vec<Value>> {
        // Only one process at a time can open the embedded log.
        let at_once = if self.brokers.is_some() { 8 } else { 1 };
        let started = lines
            .chunks(at_once)
            .flat_map(|lines| Vec::from_iter(lines.iter().map(|it| self.start(it))));
        started.map(|command| command.finish().ok().records()).collect()
    }

    pub fn create_topics(&self) {
        self.start(&format!("topic create {TWO_PARTITIONS} --partitions 2")).finish().ok();
        // Weir would make this sink of a SQL table compacted, and a broker would soon thin it out.
        self.start("topic create acme-clicks.habits").finish().ok();
    }

    /// Produces `input/PHASE.jsonl`, whose records name their topics.
    pub fn feed(&self, phase: &str) {
        let input =
            fs::read_to_string(self.fixtures.path(&format!("input/{phase}.jsonl"))).unwrap();
        let mut topics = BTreeMap::<String, String>::new();
        for line in input.lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let lines = topics.entry(record["topic"].as_str().unwrap().into()).or_default();
            lines.extend([line, "\n"]);
        }
        let mut commands = Vec::new();
        for (topic, lines) in topics {
            self.scratch.write(&format!("{topic}.jsonl"), lines);
            commands.push(format!("produce {topic} {topic}.jsonl --records"));
        }
        self.run_all(&commands);
    }

    pub fn serve(&self) -> Server {
        let data_dir = self.data_dir().display().to_string();
        // A node commits its address, and its successor asks there. Nothing can listen on port 0.
        let mut flags = vec!["--data-dir", &data_dir, "--advertise=http://127.0.0.1:0"];
        flags.extend(self.brokers.iter().flat_map(|brokers| ["--brokers", brokers]));
        Server::start(&flags)
    }

    /// The holder of a token, who works in this site's folder.
    pub fn user(&self, server: &Server, token: &str) -> User {
        User {
            url: server.operator.url.clone(),
            token: token.into(),
            scratch: self.scratch.clone(),
        }
    }

    /// Starts `weir run`, and returns the node and a client of its API.
    pub fn run(&self, app: &str) -> (Running, User) {
        let file = declare(&self.scratch, app, None);
        let mut node = self.start(&format!("run {file} --listen=127.0.0.1:0"));
        let url = Api::of(&mut node, app).url;
        (node, User { url, token: String::new(), scratch: self.scratch.clone() })
    }
}

/// Returns the name of an application's file in a site's folder. With a `limit`, that is a new file,
/// in which the guests fail above that number.
pub fn declare(scratch: &Scratch, app: &str, limit: Option<u32>) -> String {
    let Some(limit) = limit else {
        let is_sql = scratch.path(&format!("{app}.sql")).exists();
        return format!("{app}.{}", if is_sql { "sql" } else { "toml" });
    };
    let manifest = fs::read_to_string(scratch.path(&format!("{app}.toml"))).unwrap();
    let file = format!("{app}-{limit}.toml");
    scratch.write(&file, manifest.replace("limit = 1000000", &format!("limit = {limit}")));
    file
}
