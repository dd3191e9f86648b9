//! `weir run`, in both its forms.

use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use indexmap::IndexMap;
use indicatif::{HumanCount, ProgressBar};

use super::check::App;
use super::connection::Connection;
use super::produce::Reading;
use super::{files, signals, terminal};
use crate::format::{Format, Place, write_record};
use crate::log::{Log, Output};
use crate::node::{Application, DataDir, Node, Observer, RunOptions, Stop, Until};
use crate::state::Durability;
use crate::task::{Counts, DEFAULT_BATCH_SIZE, Locate};

#[derive(Args)]
#[command(mut_arg("records", |arg| arg.requires("input")), mut_arg("kind", |arg| arg.requires("input")))]
pub struct Run {
    #[command(flatten)]
    app: App,
    /// Run on files with throwaway state, and print what the sinks get. FILE is .csv, .tsv, .jsonl,
    /// .json or lines of text; also .gz, or - for stdin
    #[arg(long, value_name = "TOPIC=FILE", num_args = 1.., value_parser = files::Input::parse,
          conflicts_with_all = ["brokers", "property", "properties", "replication_factor", "data_dir"])]
    input: Vec<files::Input>,
    /// How many partitions to deal the files' rows to
    #[arg(long, value_name = "N", default_value_t = 1, requires = "input", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: u32,
    #[command(flatten)]
    reading: Reading,
    /// Stop once all that is in the sources now, and all that follows from it, is committed
    #[arg(long)]
    until_end: bool,
    /// Threads that run processors [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    workers: Option<usize>,
    /// How often to commit under load; at most 5s
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = commit_interval)]
    commit_interval: Duration,
    /// The most records in one batch. It changes speed, never results
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BATCH_SIZE, value_parser = RangedU64ValueParser::<usize>::new().range(1..=65_536))]
    batch_size: usize,
    /// Report the counts as JSON: on stdout, or with --input on stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

fn commit_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval <= Duration::from_secs(5), "it can be at most 5s");
    Ok(interval)
}

impl Run {
    pub fn run(self) -> Result<()> {
        let stop = Arc::new(Stop::default());
        let counts = if self.input.is_empty() { self.on_log(&stop) } else { self.on_files(&stop) }?;
        let Counts { read, written, late, failed, metrics, remarks } = &counts;
        remarks.warnings(true).for_each(|(_, warning)| tracing::warn!("{warning}"));
        match (self.json, self.input.is_empty()) {
            (true, true) => writeln!(std::io::stdout(), "{}", serde_json::to_string(&counts)?)?,
            (true, false) => terminal::say(serde_json::to_string(&counts)?),
            (false, _) => {
                for (name, metric) in metrics {
                    terminal::say(format_args!("{name} {}", serde_json::to_string(metric)?));
                }
                terminal::say(format_args!(
                    "read {read}, written {written}, late {late}, failed {failed}"
                ));
            }
        }
        Ok(())
    }

    fn on_log(&self, stop: &Arc<Stop>) -> Result<Counts> {
        signals::watch(stop.clone(), None)?;
        let application = self.app.load()?;
        let connected = self.connection.open()?;
        let data = connected.data.map_or_else(|| self.connection.data_dir(), Ok)?;
        let until = if self.until_end { Until::End } else { Until::Stopped };
        self.start(application, &data, connected.log, until, None, stop)
    }

    fn on_files(&self, stop: &Arc<Stop>) -> Result<Counts> {
        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        signals::watch(stop.clone(), Some(scratch.path().to_owned()))?;
        let application = self.app.load()?;
        let data = DataDir::open(scratch.path())?;
        let log = Arc::new(data.log(Durability::Flushed)?);
        let locate =
            files::load(&*log, &application.plan, &self.input, self.partitions, &self.reading)?;
        let counts = self.start(application, &data, log, Until::EndForGood, Some(locate), stop)?;
        ensure!(!stop.is_requested(), "stopped before the end of the input");
        Ok(counts)
    }

    fn start(
        &self,
        application: Application,
        data: &DataDir,
        log: Arc<dyn Log>,
        until: Until,
        locate: Option<Locate>,
        stop: &Stop,
    ) -> Result<Counts> {
        let formats = application.plan.written_topics();
        let observer = Box::new(Display { bar: terminal::counter("read", false), formats });
        let options = RunOptions {
            until,
            commit_interval: self.commit_interval,
            batch_size: self.batch_size,
            locate,
            observer,
        };
        let workers = self
            .workers
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Node::new(data, log, workers)?.run(&application, options, stop)
    }
}

/// Shows progress, and prints what a run on files writes.
struct Display {
    bar: ProgressBar,
    formats: IndexMap<String, Format>,
}

impl Observer for Display {
    fn expect(&mut self, records: u64) {
        terminal::set_total(&self.bar, records);
    }

    fn committed(&mut self, diverted: &[Output], totals: &Counts) -> Result<()> {
        self.bar.set_position(totals.read);
        self.bar.set_message(format!(
            ", written {}, late {}, failed {}",
            HumanCount(totals.written),
            HumanCount(totals.late),
            HumanCount(totals.failed)
        ));
        if diverted.is_empty() {
            return Ok(());
        }
        terminal::printing(|| {
            let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
            for Output { to, records } in diverted {
                let format = self.formats[&*to.topic];
                for record in records.iter() {
                    write_record(
                        &mut out,
                        Place { topic: &to.topic, partition: to.partition, offset: None },
                        record,
                        format,
                    )?;
                }
            }
            out.flush()
        })
        .context("cannot write to stdout")
    }
}
