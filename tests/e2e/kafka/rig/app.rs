//! An application with a name, topics and a scratch folder of its own.

use super::{Topic, broker, unique};
use crate::support::{Finished, Running, Scratch, repo};

/// Has a backfill come in pieces, so that its partitions drift apart over many commits.
pub const PIECEMEAL: &[&str] =
    &["--commit-interval=5ms", "--batch-size=32", "-Xmax.partition.fetch.bytes=20000", "--json"];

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
        let brokers = &broker().plaintext;
        let run = ["run", "app.toml", "--log=debug", "--brokers", brokers, "--data-dir", folder];
        self.scratch.start(&[&run, flags].concat())
    }

    #[track_caller]
    pub fn run_to_end(&self, folder: &str, flags: &[&str]) -> Finished {
        self.start(folder, &[&["--until-end"], flags].concat()).finish()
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
