//! `weir run`, in both its forms.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use clap::Args;

use indicatif::{HumanCount, ProgressBar};
use parking_lot::Mutex;

use weir_engine::node::{DataDir, Node, Resets, RunControl, RunObserver, RunOptions, Until};
use weir_engine::task::{Counts, DebugHooks};
use weir_log::Output;
use weir_model::fields::parse_time;
use weir_model::format::RecordLocation;
use weir_plan::DEFAULT_TENANT;
use weir_state::{Durability, Tuning};

use super::check::App;
use super::connection::Connection;
use super::formats::{Schemas, Screen};
use super::produce::Reading;
use super::sizing::Sizing;
use super::tls::TlsFlags;
use super::{files, remote, signals, terminal, usage};
use crate::api::{AppApi, ListenConfig, router};

#[derive(Args)]
#[command(mut_arg("records", |arg| arg.requires("input")), mut_arg("kind", |arg| arg.requires("input")))]
pub struct Run {
    #[command(flatten)]
    app: App,
    /// Run on files with throwaway state, and print what the sinks get. FILE is .csv, .tsv, .jsonl,
    /// .json or lines of text; also .gz, or - for stdin
    #[arg(long, value_name = "TOPIC=FILE", num_args = 1.., value_parser = files::Input::parse,
          conflicts_with_all = ["brokers", "property", "properties", "replication_factor", "topic_config", "data_dir", "listen", "standby", "reset", "watermark"])]
    input: Vec<files::Input>,
    /// How many partitions to deal the files' rows to
    #[arg(long, value_name = "N", default_value_t = 1, requires = "input", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: u32,
    #[command(flatten)]
    reading: Reading,
    /// Stop once all that is in the sources now, and all that follows from it, is committed
    #[arg(long)]
    until_end: bool,
    /// Give up this step's state, so that it starts empty. If the last run had this flag too, it counts
    /// only when an edit needs it
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    /// Set the watermarks back to this time, and keep the state: epoch ms or a date-time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    watermark: Option<i64>,
    #[command(flatten)]
    sizing: Sizing,
    /// Serve status, queries and metrics, at HOST:PORT or a port on loopback [default: 7700]. Off
    /// loopback it needs TLS, and a token in WEIR_TOKEN
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "7700")]
    listen: Option<String>,
    /// Where other nodes reach this one, if not at the address that it listens on
    #[arg(long, value_name = "URL", requires = "listen")]
    advertise: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// Report the counts as JSON: on stdout, or with --input on stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    schemas: Schemas,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let tuning = self.sizing.tuning()?;
        let control = Arc::default();
        let counts = if self.input.is_empty() {
            self.on_log(tuning, &control)
        } else {
            self.on_files(tuning, &control)
        }?;
        let Counts { read, written, late, failed, metrics, warnings, .. } = &counts;
        warnings.messages(true).for_each(|(_, warning)| tracing::warn!("{warning}"));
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

    fn on_log(&self, tuning: Tuning, control: &Arc<RunControl>) -> Result<Counts> {
        let token = remote::token("WEIR_ADMIN_TOKEN").or_else(|| remote::token("WEIR_TOKEN"));
        let listen = |address| {
            let (advertise, protection) = (self.advertise.as_deref(), self.tls.protection()?);
            anyhow::Ok(
                ListenConfig::new(address, advertise, token.as_deref(), protection)
                    .map_err(usage)?,
            )
        };
        let listen = self.listen.as_deref().map(listen).transpose()?;
        let stopped = control.clone();
        signals::watch(move || stopped.stop(), None)?;
        let mut application = self.app.load(&self.schemas.registry()?)?;
        let node = self.connection.node(self.sizing.workers, tuning)?;
        let listener = listen.map(ListenConfig::bind).transpose()?;
        let resets =
            Resets { steps: self.reset.iter().cloned().collect(), watermark: self.watermark };

        let options = RunOptions {
            until: if self.until_end { Until::End } else { Until::Stopped },
            address: listener.as_ref().map(|listener| listener.url.clone()),
            debug_hooks: DebugHooks::with_capsules(
                node.data.capsules(DEFAULT_TENANT, &application.plan.name),
            ),
            ..self.options(Screen::default())
        };
        node.admit(&mut application, &resets, &options.app_context)?;
        let served = AppApi::new(
            &application.plan.name,
            control.clone(),
            node.log.clone(),
            remote::credentials(token)?,
        );
        let _server = listener.map(|listener| listener.serve(router(served.into()))).transpose()?;
        node.run(&application, &options, control)
    }

    fn on_files(&self, tuning: Tuning, control: &Arc<RunControl>) -> Result<Counts> {
        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let stopped = control.clone();
        signals::watch(move || stopped.stop(), Some(scratch.path().to_owned()))?;
        let application = self.app.load(&self.schemas.registry()?.scratch())?;
        let data = DataDir::open(scratch.path())?;
        let log = Arc::new(data.open_embedded_log(Durability::Flushed)?);
        let locate = files::load(&*log, &application, &self.input, self.partitions, &self.reading)?;
        let options = RunOptions {
            until: Until::EndForGood,
            locate: Some(locate),
            ..self.options(Screen::new(
                application.plan.written_topics().into_values(),
                &application.registry,
            )?)
        };
        let counts = Node::new(data, log, self.sizing.workers, tuning)?.run(
            &application,
            &options,
            control,
        )?;
        ensure!(!control.is_stopping(), "stopped before the end of the input");
        Ok(counts)
    }

    fn options(&self, screen: Screen) -> RunOptions {
        RunOptions {
            observer: Some(Arc::new(Display {
                bar: terminal::counter("read", false),
                screen: screen.into(),
            })),
            ..self.sizing.options()
        }
    }
}

/// Shows progress, and prints what a run on files writes.
struct Display {
    bar: ProgressBar,
    screen: Mutex<Screen>,
}

impl RunObserver for Display {
    fn on_bounded_start(&self, records: u64) {
        terminal::set_total(&self.bar, records);
    }

    fn on_commit(&self, diverted: &[Output], totals: &Counts) -> Result<()> {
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
                let place =
                    RecordLocation { topic: &to.topic, partition: to.partition, offset: None };
                records
                    .iter()
                    .try_for_each(|record| self.screen.lock().print(&mut out, place, record))?;
            }
            anyhow::Ok(out.flush()?)
        })
        .context("cannot write to stdout")
    }
}
