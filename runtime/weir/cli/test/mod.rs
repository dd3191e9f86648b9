//! `weir test`.

mod outputs;
mod schedule;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indexmap::IndexMap;
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use serde_json::json;
use tracing::subscriber::{NoSubscriber, with_default};

use weir_engine::node::{Application, DataDir, TestDriver, TestEnvironment};
use weir_engine::task::DEFAULT_BATCH_SIZE;
use weir_log::{Output, TopicPartition};
use weir_model::codec::{CodecBuffers, TopicCodec};
use weir_model::format::FileRecord;
use weir_model::format::scenario::{self, Line};
use weir_model::record::Batch;
use weir_model::record::time::{self, Millis};

use self::outputs::Outputs;
use self::schedule::Scheduled;
use super::check::App;
use super::formats::Schemas;
use super::{Usage, terminal};

#[derive(Args)]
pub struct Test {
    #[command(flatten)]
    app: App,
    /// Files of JSON lines: input records, and between them {"watermark":MS}, {"wall-clock":MS} and
    /// {"expect":{...}} [default: tests/*.jsonl beside the manifest]
    scenario: Vec<PathBuf>,
    /// Show every output, and check nothing
    #[arg(long)]
    print: bool,
    /// With --print, add to each output the scenario's "line" that brought it out
    #[arg(long, requires = "print")]
    numbered: bool,
    /// Rebuild all state from the changelogs before every line
    #[arg(long)]
    restarts: bool,
    /// Give every topic so many partitions, and interleave them as --seed decides
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: Option<u32>,
    /// Decides how partitions interleave [default: a new one, which a failure prints]
    #[arg(long, requires = "partitions")]
    seed: Option<u64>,
    /// Report each scenario as a line of JSON
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    schemas: Schemas,
}

/// By the topic that each reads.
type Codecs<'a> = IndexMap<&'a str, TopicCodec>;

impl Test {
    pub fn run(mut self) -> Result<()> {
        if self.app.app.extension().is_some_and(|ending| ending == "jsonl") {
            self.scenario.insert(0, std::mem::replace(&mut self.app.app, ".".into()));
        }
        super::project::warn_if_stale(&self.app.app);
        let application = self.app.load(&self.schemas.registry()?.scratch())?;
        let scenarios = if self.scenario.is_empty() {
            scenarios_in(&self.app.folder().join("tests"))?
        } else {
            self.scenario.clone()
        };
        // A seed of 32 bits is short, and survives any reader of JSON.
        self.seed =
            self.partitions.map(|_| self.seed.unwrap_or_else(|| rand::random::<u32>().into()));
        let flags = self.partitions.zip(self.seed);
        let flags = flags.map(|(count, seed)| format!(" with --partitions {count} --seed {seed}"));
        let (flags, mut failures, mut out) = (flags.unwrap_or_default(), 0, std::io::stdout());
        for path in &scenarios {
            let mut outputs = Outputs::new(&application, self.partitions())?;
            if self.print && self.seed.is_some() {
                terminal::say(format_args!("playing {}{flags}", path.display()));
            }
            let played = self.play(&application, path, &mut outputs);
            let (name, checked, unchecked) = (path.display(), outputs.checked, outputs.unchecked());
            if self.print {
                played?;
                continue;
            }
            let error = played.err().map(|error| format!("{error:#}"));
            failures += usize::from(error.is_some());
            match error {
                _ if self.json => {
                    let report = json!({"scenario": name.to_string(), "passed": error.is_none(), "checked": checked, "unchecked": unchecked, "error": error, "seed": self.seed});
                    writeln!(out, "{report}")?;
                }
                Some(error) => {
                    writeln!(out, "FAILED {name}{flags}")?;
                    terminal::say(error);
                }
                None if unchecked > 0 => writeln!(
                    out,
                    "ok {name} ({checked} checked; {unchecked} more output(s) were not)"
                )?,
                None => writeln!(out, "ok {name} ({checked} checked)")?,
            }
        }
        ensure!(failures == 0, "{failures} of {} scenario(s) failed{flags}", scenarios.len());
        Ok(())
    }

    fn partitions(&self) -> u32 {
        self.partitions.unwrap_or(1)
    }

    fn play(&self, application: &Application, path: &Path, outputs: &mut Outputs) -> Result<()> {
        let codecs = application.plan.read_topics().map(|(input, source)| {
            Ok((&*input.topic, TopicCodec::open(&source.coding, true, &application.registry)?))
        });
        let codecs: Codecs = codecs.collect::<Result<_>>()?;
        let topics = codecs.iter().map(|(&topic, codec)| (topic, codec.file_format()));
        let lines = scenario::read(path, &Vec::from_iter(topics))?;
        ensure!(!lines.is_empty(), "{} is empty", path.display());
        if !self.print
            && !lines.iter().any(|(_, line)| matches!(line, Line::Expect(_) | Line::Replay(_)))
        {
            tracing::warn!("{} has no `expect` line; --print shows what it writes", path.display());
        }
        let sets_wall_clock = lines.iter().any(|(_, line)| matches!(line, Line::WallClock(_)));
        let mut random = StdRng::seed_from_u64(self.seed.unwrap_or(0));
        let lines = lines.into_iter().map(|(number, line)| {
            let dealt = self.deal(number, line, &codecs, &mut random);
            dealt.with_context(|| format!("{}:{number}", path.display()))
        });
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        if self.partitions() > 1 {
            lines = schedule::interleave(lines, &mut random);
        }

        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let bench = TestEnvironment::open(&DataDir::open(scratch.path())?)?;
        codecs.keys().try_for_each(|topic| bench.create_topic(topic, self.partitions()))?;
        let (now, locate) =
            (if sets_wall_clock { 0 } else { time::now() }, Some(schedule::locate(path, &lines)));
        // The topics of a throwaway log are made in silence.
        let mut run = with_default(NoSubscriber::new(), || {
            TestDriver::start(application, bench, DEFAULT_BATCH_SIZE, locate, now)
        })?;
        run.shuffler = (self.partitions() > 1).then_some(random);
        run.run_until_idle(&mut Vec::new())?;

        for Scheduled { number, line, partition, settles } in lines {
            let mut written = Vec::new();
            let play = || {
                if self.restarts && !matches!(line, Line::Expect(_)) {
                    with_default(NoSubscriber::new(), || run.restart())?;
                    run.run_until_idle(&mut written)?;
                }
                match line {
                    Line::Input { topic, record: records, .. } => {
                        let to = TopicPartition::new(&topic, partition);
                        run.write_all(vec![Output { to, records }])?;
                    }
                    Line::Watermark(time) => run.advance_watermarks(time),
                    Line::WallClock(time) => run.now = later(run.now, time)?,
                    Line::Replay(transcript) => return outputs.replay(application, &transcript),
                    Line::Expect(_) if self.print => return Ok(()),
                    Line::Expect(fields) => return outputs.check(fields.as_ref()),
                }
                if settles { run.run_until_idle(&mut written) } else { Ok(()) }
            };
            let played = play();
            outputs.add(&written)?;
            if self.print {
                outputs.print(self.numbered.then_some(number))?;
            }
            played.with_context(|| format!("{}:{number}", path.display()))?;
        }
        run.counts().warnings.messages(true).for_each(|(_, warning)| tracing::warn!("{warning}"));
        Ok(())
    }

    /// Encodes an input as its topic is to have it, and chooses its partition as a producer would.
    fn deal(
        &self,
        number: u64,
        mut line: Line,
        codecs: &Codecs,
        random: &mut StdRng,
    ) -> Result<Scheduled> {
        let mut chosen = 0;
        if let Line::Input { topic, record, partition, is_base64: is_exact } = &mut line {
            let (partition, is_exact) = (*partition, *is_exact);
            let row = FileRecord {
                record: record.get(0),
                line: number,
                partition,
                has_timestamp: true,
                is_base64: is_exact,
            };
            let mut buffers = <[CodecBuffers; 2]>::default();
            let encoded = codecs[&**topic].encode_input(row, &mut buffers)?;
            chosen = encoded.partition(self.partitions(), partition.unwrap_or(random.random()));
            *record = Batch::from_iter([encoded]);
        }
        Ok(Scheduled { number, line, partition: chosen, settles: true })
    }
}

fn later(now: Millis, time: Millis) -> Result<Millis> {
    ensure!(time >= now, "the wall clock is at {now}, and cannot go back");
    Ok(time)
}

fn scenarios_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(
        files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")),
    );
    ensure!(
        !files.is_empty(),
        Usage(format!("name a scenario, or put some .jsonl files in {}", folder.display()))
    );
    files.sort();
    Ok(files)
}
