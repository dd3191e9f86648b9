//! An application with a name, topics and a scratch folder of its own.

use super::{Topic, broker, unique};
use crate::support::{Api, Finished, Running, Scratch, repo, wait_for};

/// Has a backfill come in pieces, so that its partitions drift apart over many commits.
pub const PIECEMEAL: &[&str] =
    &["--commit-interval=5ms", "--batch-size=32", "-Xmax.partition.fetch.bytes=20000", "--json"];

/// A node with an empty folder is a stranger, and has to wait these out.
pub const SHORT_TIMEOUTS: &[&str] =
    &["-Xsession.timeout.ms=2000", "-Xheartbeat.interval.ms=200", "-Xtransaction.timeout.ms=3000"];

/// The session's timeout is then the broker's to set.
pub const NEWER_PROTOCOL: &[&str] = &["-Xgroup.protocol=consumer", "-Xtransaction.timeout.ms=3000"];

/// Small batches and frequent commits, so that a node spends much of its time committing.
pub const BUSY: &[&str] = &["--commit-interval=5ms", "--batch-size=32"];

pub struct App {
    pub scratch: Scratch,
    pub name: String,
    pub input: Topic,
    pub output: Topic,
    pub dead_letters: Topic,
}

impl App {
    /// The word-count plugin on 4 partitions. `settings` go at the top of its manifest.
    pub fn word_count(settings: &str) -> Self {
        let app = Self::new(4);
        let manifest = std::fs::read_to_string(repo("plugins/word-count/app.toml"))
            .unwrap()
            .replace("name = \"word-count\"", &format!("name = {:?}\n{settings}", app.name))
            .replace("word-count.wasm", &repo("plugins/word-count/word-count.wasm"))
            .replace("topic = \"lines\"", &format!("topic = {:?}", app.input.name))
            .replace("topic = \"word-counts\"", &format!("topic = {:?}", app.output.name));
        app.scratch.write("app.toml", manifest);
        app
    }

    /// Source `in`, then the probe as step `a` with the store `s`, then a sink.
    pub fn probe(partitions: i32) -> Self {
        let app = Self::new(partitions);
        app.configure("");
        app
    }

    /// Writes the probe's manifest anew, with these dotted keys added.
    pub fn configure(&self, settings: &str) {
        let manifest = format!(
            r#"source.in.topic = {:?}
            source.in.format = "bytes"
            step.a = {{ from = "in", process = "probe", stores = ["s"] }}
            sink.out = {{ from = "a", topic = {:?}, format = "bytes" }}
            {settings}"#,
            self.input.name, self.output.name
        );
        self.scratch.probe_app(&self.name, &manifest);
    }

    /// Has the probe send what fails to `dead_letters`.
    pub fn keep_dead_letters(&self) {
        self.configure(&format!("on-error.dead-letter = {:?}", self.dead_letters.name));
    }

    /// An application with no guest. Creates `in` and the `others`, each with so many partitions.
    pub fn declared(partitions: i32, others: &[(&str, i32)], manifest: &str) -> Self {
        let app = Self::new(partitions);
        others.iter().for_each(|&(role, partitions)| app.topic(role).create(partitions, &[]));
        app.declare(manifest);
        app
    }

    /// Writes the manifest anew. In it, `@ROLE` names that [`Self::topic`].
    pub fn declare(&self, manifest: &str) {
        let manifest = manifest.replace('@', &format!("{}-", self.name));
        self.scratch.write("app.toml", format!("name = {:?}\n{manifest}", self.name));
    }

    pub fn topic(&self, role: &str) -> Topic {
        Topic { name: format!("{}-{role}", self.name) }
    }

    fn new(partitions: i32) -> Self {
        let name = unique("app");
        let [input, output, dead_letters] =
            ["in", "out", "dead"].map(|role| Topic { name: format!("{name}-{role}") });
        input.create(partitions, &[]);
        Self { scratch: Scratch::new(), name, input, output, dead_letters }
    }

    pub fn group(&self) -> String {
        format!("weir.default.{}", self.name)
    }

    pub fn changelog(&self, step: &str) -> Topic {
        Topic { name: format!("{}.{step}.changelog", self.group()) }
    }

    pub fn repartition(&self, step: &str) -> Topic {
        Topic { name: format!("{}.{step}.repartition", self.group()) }
    }

    /// Starts a node with this data folder.
    pub fn start(&self, folder: &str, flags: &[&str]) -> Running {
        self.scratch.start(&Self::arguments(folder, flags))
    }

    pub fn arguments<'a>(folder: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
        let brokers = &broker().plaintext;
        let run = ["run", "app.toml", "--log=debug", "--brokers", brokers, "--data-dir", folder];
        [&run, flags].concat()
    }

    /// Starts a node that listens on a free port.
    pub fn serve(&self, folder: &str, flags: &[&str]) -> (Running, Api) {
        let mut node = self.start(folder, &[&["--listen=127.0.0.1:0"], flags].concat());
        let api = Api::of(&mut node, &self.name);
        (node, api)
    }

    #[track_caller]
    pub fn run_to_end(&self, folder: &str, flags: &[&str]) -> Finished {
        self.start(folder, &[&["--until-end"], flags].concat()).finish()
    }

    /// Waits until all that is in the input now has been read and committed.
    #[track_caller]
    pub fn wait_for_input(&self) {
        let ends = self.input.ends();
        wait_for("the input to be read", || self.has_read(&ends).then_some(()));
    }

    pub fn has_read(&self, ends: &[i64]) -> bool {
        self.input.committed(&self.group()).iter().zip(ends).all(|(offset, end)| offset >= end)
    }

    /// One finding from each of the probe's reports so far.
    pub fn findings(&self, name: &str) -> serde_json::Value {
        self.output.read().iter().map(|report| report.finding(name)).collect()
    }
}

/// A node's total of records `read` or `written`, as of the last commit in its debug log.
pub fn logged(log: &str, total: &str) -> usize {
    let lines = log.split_inclusive('\n').rev().filter(|line| line.ends_with('\n'));
    let mut fields =
        lines.filter(|line| line.contains(" committed ")).flat_map(str::split_whitespace);
    fields.find_map(|field| field.strip_prefix(total)?.strip_prefix('=')?.parse().ok()).unwrap_or(0)
}

/// How many changelog entries a node says that it has replayed.
pub fn restored(log: &str) -> usize {
    let count =
        |line: &str| line.split_once("restored ")?.1.split_once(" changelog")?.0.parse().ok();
    log.lines().filter_map::<usize, _>(count).sum()
}

/// The tasks that a node says it has opened, each as often as it has.
pub fn opened(log: &str) -> Vec<&str> {
    let lists = log.lines().filter_map(|line| Some(line.split_once("is running tasks ")?.1));
    lists.flat_map(str::split_whitespace).collect()
}
