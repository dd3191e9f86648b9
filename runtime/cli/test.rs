//! `weir test`.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use tracing::subscriber::{NoSubscriber, with_default};

use super::check::App;
use super::formats::{Schemas, Screen};
use super::{Usage, reproduce, terminal};
use crate::codec::TopicCodec;
use crate::format::scenario::{self, Line};
use crate::format::{Place, Row};
use crate::log::Output;
use crate::node::{Application, DataDir, Lockstep, Workbench};
use crate::record::time::{self, Millis};
use crate::sandbox::Transcript;
use crate::task::{DEFAULT_BATCH_SIZE, Locate};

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
    /// Report each scenario as a line of JSON
    #[arg(long, conflicts_with = "print")]
    json: bool,
    #[command(flatten)]
    schemas: Schemas,
}

/// The outputs of one scenario that no `expect` has taken yet, each as a line of text.
struct Outputs {
    screen: Screen,
    waiting: VecDeque<(Arc<str>, Vec<u8>)>,
    checked: usize,
}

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
        let (mut failures, mut out) = (0, std::io::stdout());
        for path in &scenarios {
            let mut outputs = Outputs {
                screen: Screen::new(
                    application.plan.written_topics().into_values(),
                    &application.registry,
                )?,
                waiting: VecDeque::new(),
                checked: 0,
            };
            let played = self.play(&application, path, &mut outputs);
            let (name, checked, unchecked) =
                (path.display(), outputs.checked, outputs.waiting.len());
            if self.print {
                played?;
                continue;
            }
            let error = played.err().map(|error| format!("{error:#}"));
            failures += usize::from(error.is_some());
            match error {
                _ if self.json => {
                    let report = json!({"scenario": name.to_string(), "passed": error.is_none(), "checked": checked, "unchecked": unchecked, "error": error});
                    writeln!(out, "{report}")?;
                }
                Some(error) => {
                    writeln!(out, "FAILED {name}")?;
                    terminal::say(error);
                }
                None if unchecked > 0 => writeln!(
                    out,
                    "ok {name} ({checked} checked; {unchecked} more output(s) were not)"
                )?,
                None => writeln!(out, "ok {name} ({checked} checked)")?,
            }
        }
        ensure!(failures == 0, "{failures} of {} scenario(s) failed", scenarios.len());
        Ok(())
    }

    fn play(&self, application: &Application, path: &Path, outputs: &mut Outputs) -> Result<()> {
        let codecs = application.plan.read_topics().map(|(input, source)| {
            Ok((&*input.topic, TopicCodec::open(&source.coding, true, &application.registry)?))
        });
        let codecs: IndexMap<_, _> = codecs.collect::<Result<_>>()?;
        let topics = codecs.iter().map(|(&topic, codec)| (topic, codec.file_format()));
        let lines = scenario::read(path, &Vec::from_iter(topics))?;
        ensure!(!lines.is_empty(), "{} is empty", path.display());
        if !self.print
            && !lines.iter().any(|(_, line)| matches!(line, Line::Expect(_) | Line::Replay(_)))
        {
            tracing::warn!("{} has no `expect` line; --print shows what it writes", path.display());
        }
        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let bench = Workbench::open(&DataDir::open(scratch.path())?)?;
        let sets_wall_clock = lines.iter().any(|(_, line)| matches!(line, Line::WallClock(_)));
        let (now, locate) =
            (if sets_wall_clock { 0 } else { time::now() }, Some(locate(path, &lines)));
        // Nothing that a throwaway log is told is news.

        let mut run = with_default(NoSubscriber::new(), || {
            Lockstep::start(application, bench, DEFAULT_BATCH_SIZE, locate, now)
        })?;
        run.settle(&mut Vec::new())?;

        for (number, line) in lines {
            let mut written = Vec::new();
            let mut play = || {
                if self.restarts && !matches!(line, Line::Expect(_)) {
                    with_default(NoSubscriber::new(), || run.restart())?;
                    run.settle(&mut written)?;
                }
                match &line {
                    &Line::Input { ref topic, ref record, is_exact } => {
                        let row = Row {
                            record: record.get(0),
                            line: number,
                            partition: None,
                            timed: true,
                            is_exact,
                        };
                        run.write(topic, codecs[&**topic].take(row, &mut Default::default())?)?;
                    }
                    Line::Watermark(time) => run.advance(*time),
                    Line::WallClock(time) => run.now = later(run.now, *time)?,
                    Line::Replay(transcript) => return outputs.replay(application, transcript),
                    Line::Expect(_) if self.print => return Ok(()),
                    Line::Expect(fields) => return outputs.check(fields.as_ref()),
                }
                run.settle(&mut written)
            };
            let played = play();
            outputs.add(&written)?;
            if self.print {
                outputs.print(self.numbered.then_some(number))?;
            }
            played.with_context(|| format!("{}:{number}", path.display()))?;
        }
        run.counts().remarks.warnings(true).for_each(|(_, warning)| tracing::warn!("{warning}"));
        Ok(())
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

/// Finds the line of each record.
fn locate(path: &Path, lines: &[(u64, Line)]) -> Locate {
    let (path, mut numbers) = (path.display().to_string(), HashMap::<_, Vec<_>>::new());
    for (number, line) in lines {
        if let Line::Input { topic, .. } = line {
            numbers.entry(topic.clone()).or_default().push(*number);
        }
    }
    Arc::new(move |at, offset| {
        Some(format!("{path}:{}", numbers.get(&*at.topic)?.get(usize::try_from(offset).ok()?)?))
    })
}

impl Outputs {
    fn add(&mut self, written: &[Output]) -> Result<()> {
        for Output { to, records } in written {
            for record in records.iter() {
                let (mut line, place) =
                    (Vec::new(), Place { topic: &to.topic, partition: 0, offset: None });
                self.screen.print(&mut line, place, record)?;
                self.waiting.push_back((to.topic.clone(), line));
            }
        }
        Ok(())
    }

    /// Gives a capsule's calls to the application's guest, with its present config and limits.
    fn replay(&mut self, application: &Application, transcript: &str) -> Result<()> {
        let mut transcript: Transcript = serde_json::from_str(transcript)
            .context("`replay` takes what `weir reproduce --save` wrote")?;
        let (step, mut guests) = (transcript.config.step.clone(), application.plan.guests());
        let found = guests.find(|(name, _, functions)| {
            *name == step && functions.contains(&&*transcript.function)
        });
        let (_, guest, _) =
            found.with_context(|| format!("no step {step:?} calls {:?}", transcript.function))?;
        (transcript.config, transcript.limits) = ((*guest.config).clone(), guest.limits);
        let replay = transcript.replay(&application.components[&guest.component])?;
        reproduce::warn_of_unknown(&replay);
        for ((topic, _), line) in
            replay.outputs.iter().zip(reproduce::outputs(&replay)?.split_inclusive('\n'))
        {
            self.waiting.push_back((topic.as_str().into(), line.into()));
        }
        replay.error.map_or(Ok(()), |error| Err(error.context(format!("step `{step}` failed"))))
    }

    fn print(&mut self, number: Option<u64>) -> Result<()> {
        let mut text = Vec::new();
        for (_, line) in self.waiting.drain(..) {
            text.push(b'{');
            number.map_or(Ok(()), |number| write!(text, "\"line\":{number},"))?;
            text.extend(&line[1..]);
        }
        Ok(std::io::stdout().write_all(&text)?)
    }

    /// The order of outputs is known only within a topic, so one that is named is looked for.
    fn check(&mut self, expected: Option<&Map<String, Value>>) -> Result<()> {
        let topic = expected.and_then(|fields| fields.get("topic")?.as_str());
        let next =
            self.waiting.iter().position(|(own, _)| topic.is_none_or(|topic| topic == &**own));
        let next = next.and_then(|index| self.waiting.remove(index)).map(|(_, line)| line);
        let shown = String::from_utf8_lossy(next.as_deref().unwrap_or_default());
        match (expected, &next) {
            (None, None) => {}
            (None, Some(_)) => {
                bail!("no output was expected, but there is one:\n  {}", shown.trim_end())
            }
            (Some(fields), None) => {
                bail!("there is no output, but this was expected:\n  {}", json!(fields))
            }
            (Some(fields), Some(line)) => {
                if let Some(difference) =
                    scenario::difference(fields, &serde_json::from_slice(line)?)
                {
                    bail!("{difference}, in this output:\n  {}", shown.trim_end());
                }
            }
        }
        self.checked += 1;
        Ok(())
    }
}
