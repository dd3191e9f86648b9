//! `weir test`: plays scenarios against an application on a throwaway log, and checks its output.
//!
//! A scenario is a file of JSON lines: input records, moves of the watermark or the wall clock, and expected
//! outputs. `schedule` chooses the order in which the partitions' inputs arrive, and `outputs` checks what
//! the application writes.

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
use weir_model::record::{Batch, time};

use self::outputs::OutputChecker;
use self::schedule::ScheduledLine;
use super::app::AppFlags;
use super::formats::SchemaRegistryFlags;
use super::terminal;
use super::usage::UsageError;

#[derive(Args)]
pub struct TestCommand {
    #[command(flatten)]
    app: AppFlags,
    /// Files of JSON lines: input records, and between them {"watermark":MS}, {"wall-clock":MS} and
    /// {"expect":{...}} [default: tests/*.jsonl beside the manifest]
    scenario: Vec<PathBuf>,
    /// Show every output, and check nothing
    #[arg(long)]
    print: bool,
    /// With --print, add to each output the number of the scenario's "line" that caused it
    #[arg(long, requires = "print")]
    numbered: bool,
    /// Rebuild all state from the changelogs before every line
    #[arg(long)]
    restarts: bool,
    /// Give every topic N partitions, and interleave them as --seed decides
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: Option<u32>,
    /// The seed that decides how partitions interleave [default: a random one, printed on failure]
    #[arg(long, requires = "partitions")]
    seed: Option<u64>,
    /// Report each scenario as a line of JSON
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

/// The codecs that encode a scenario's inputs, by topic.
type Codecs<'a> = IndexMap<&'a str, TopicCodec>;

impl TestCommand {
    pub fn run(mut self) -> Result<()> {
        // APP is optional, so a first argument that ends in .jsonl is a scenario.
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
        // Messages quote the flags that repeat this run.
        let mut flags = String::new();
        if let Some(count) = self.partitions {
            // A seed of 32 bits is short, and any JSON parser reads it exactly.
            let seed = *self.seed.get_or_insert_with(|| rand::random::<u32>().into());
            flags = format!(" with --partitions {count} --seed {seed}");
        }
        let mut failures = 0_usize;
        let mut out = std::io::stdout();
        for path in &scenarios {
            let mut outputs = OutputChecker::new(&application, self.partitions())?;
            if self.print && self.seed.is_some() {
                terminal::print_message(format_args!("playing {}{flags}", path.display()));
            }
            let played = self.play(&application, path, &mut outputs);
            let name = path.display();
            let checked = outputs.checked;
            let unchecked = outputs.unchecked();
            if self.print {
                played?;
                continue;
            }
            let error = played.err().map(|error| format!("{error:#}"));
            if error.is_some() {
                failures += 1;
            }
            match error {
                _ if self.json => {
                    let report = json!({"scenario": name.to_string(), "passed": error.is_none(), "checked": checked, "unchecked": unchecked, "error": error, "seed": self.seed});
                    writeln!(out, "{report}")?;
                }
                Some(error) => {
                    writeln!(out, "FAILED {name}{flags}")?;
                    terminal::print_message(error);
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

    /// Plays one scenario on fresh state. Stops at the first line that fails.
    fn play(
        &self,
        application: &Application,
        path: &Path,
        outputs: &mut OutputChecker,
    ) -> Result<()> {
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
            let scheduled = self.assign_partition(number, line, &codecs, &mut random);
            scheduled.with_context(|| format!("{}:{number}", path.display()))
        });
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        if self.partitions() > 1 {
            lines = schedule::interleave(lines, &mut random);
        }

        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let bench = TestEnvironment::open(&DataDir::open(scratch.path())?)?;
        for topic in codecs.keys() {
            bench.create_topic(topic, self.partitions())?;
        }
        let now = if sets_wall_clock { 0 } else { time::now() };
        let locate = Some(schedule::locate(path, &lines));
        // Logging is off while the driver starts, since the creation of throwaway topics is of no interest.
        let mut driver = with_default(NoSubscriber::new(), || {
            TestDriver::start(application, bench, DEFAULT_BATCH_SIZE, locate, now)
        })?;
        if self.partitions() > 1 {
            driver.shuffler = Some(random);
        }
        driver.run_until_idle(&mut Vec::new())?;

        for ScheduledLine { number, line, partition, settles } in lines {
            let mut written = Vec::new();
            let play = || {
                if self.restarts && !matches!(line, Line::Expect(_)) {
                    with_default(NoSubscriber::new(), || driver.restart())?;
                    driver.run_until_idle(&mut written)?;
                }
                match line {
                    Line::Input { topic, record: records, .. } => {
                        let to = TopicPartition::new(&topic, partition);
                        driver.write_all(vec![Output { to, records }])?;
                    }
                    Line::Watermark(time) => driver.advance_watermarks(time),
                    Line::WallClock(time) => {
                        let now = driver.now;
                        ensure!(time >= now, "the wall clock is at {now}, and cannot go back");
                        driver.now = time;
                    }
                    Line::Replay(transcript) => return outputs.replay(application, &transcript),
                    Line::Expect(_) if self.print => return Ok(()),
                    Line::Expect(fields) => return outputs.check(fields.as_ref()),
                }
                if settles { driver.run_until_idle(&mut written) } else { Ok(()) }
            };
            // The outputs that came before a failure are still collected and printed.
            let played = play();
            outputs.add(&written)?;
            if self.print {
                outputs.print(self.numbered.then_some(number))?;
            }
            played.with_context(|| format!("{}:{number}", path.display()))?;
        }
        for (_, warning) in driver.counts().warnings.messages(true) {
            tracing::warn!("{warning}");
        }
        Ok(())
    }

    /// Encodes an input line in its topic's format, and chooses its partition as a producer would. Other
    /// lines pass through unchanged.
    fn assign_partition(
        &self,
        number: u64,
        mut line: Line,
        codecs: &Codecs,
        random: &mut StdRng,
    ) -> Result<ScheduledLine> {
        let mut chosen = 0;
        if let Line::Input { topic, record, partition, is_base64: is_exact } = &mut line {
            let partition = *partition;
            let row = FileRecord {
                record: record.get(0),
                line: number,
                partition,
                has_timestamp: true,
                is_base64: *is_exact,
            };
            let mut buffers = <[CodecBuffers; 2]>::default();
            let encoded = codecs[&**topic].encode_input(row, &mut buffers)?;
            chosen = encoded.partition(self.partitions(), partition.unwrap_or(random.random()));
            *record = Batch::from_iter([encoded]);
        }
        Ok(ScheduledLine { number, line, partition: chosen, settles: true })
    }
}

/// Returns the `.jsonl` files in a folder, sorted by name. Fails if there are none.
fn scenarios_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(
        files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")),
    );
    ensure!(
        !files.is_empty(),
        UsageError(format!("name a scenario, or put some .jsonl files in {}", folder.display()))
    );
    files.sort();
    Ok(files)
}
