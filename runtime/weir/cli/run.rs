//! `weir run`: runs one application, either on a log (Kafka or the embedded log) or on files.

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

use super::app::AppFlags;
use super::connection::ConnectionFlags;
use super::credentials::{api_credentials, token_from_env};
use super::files::{self, FileFlags, InputFile};
use super::formats::SchemaRegistryFlags;
use super::printer::{RecordPrinter, STDOUT_BUFFER_BYTES};
use super::sizing::SizingFlags;
use super::tls::TlsFlags;
use super::usage::usage_error;
use super::{signals, terminal};
use crate::api::{AppApi, ListenConfig, router};

#[derive(Args)]
#[command(mut_arg("records", |arg| arg.requires("input")), mut_arg("kind", |arg| arg.requires("input")))]
pub struct RunCommand {
    #[command(flatten)]
    app: AppFlags,
    /// Run on files with throwaway state, and print the output records. FILE is .csv, .tsv, .jsonl,
    /// .json or lines of text; also .gz, or - for stdin
    #[arg(long, value_name = "TOPIC=FILE", num_args = 1.., value_parser = InputFile::parse,
          conflicts_with_all = ["brokers", "property", "properties", "replication_factor", "topic_config", "data_dir", "listen", "standby", "reset", "watermark"])]
    input: Vec<InputFile>,
    /// How many partitions to spread the files' rows over
    #[arg(long, value_name = "N", default_value_t = 1, requires = "input", value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: u32,
    #[command(flatten)]
    reading: FileFlags,
    /// Stop once the records that are in the sources now, and all their results, are committed
    #[arg(long)]
    until_end: bool,
    /// Discard this step's state, so that it starts empty. If the last run had the same flag, it is ignored
    /// unless an edit needs it
    #[arg(long, value_name = "STEP")]
    reset: Vec<String>,
    /// Set the watermarks back to this time, and keep the state: epoch ms or a date-time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    watermark: Option<i64>,
    #[command(flatten)]
    sizing: SizingFlags,
    /// Serve status, queries and metrics, at HOST:PORT or a port on loopback [default: 7700]. Any
    /// address but loopback needs TLS, and a token in WEIR_TOKEN
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "7700")]
    listen: Option<String>,
    /// The URL at which other nodes reach this one [default: the address that it listens on]
    #[arg(long, value_name = "URL", requires = "listen")]
    advertise: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// Report the counts as JSON: on stdout, or with --input on stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

impl RunCommand {
    pub fn run(self) -> Result<()> {
        let tuning = self.sizing.tuning()?;
        let control = Arc::default();
        let counts = if self.input.is_empty() {
            self.run_on_log(tuning, &control)?
        } else {
            self.run_on_files(tuning, &control)?
        };
        let Counts { read, written, late, failed, metrics, warnings, .. } = &counts;
        for (_, warning) in warnings.messages(true) {
            tracing::warn!("{warning}");
        }
        if !self.json {
            for (name, metric) in metrics {
                terminal::print_message(format_args!("{name} {}", serde_json::to_string(metric)?));
            }
            terminal::print_message(format_args!(
                "read {read}, written {written}, late {late}, failed {failed}"
            ));
        } else if self.input.is_empty() {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(&counts)?)?;
        } else {
            // A run on files prints its output records to stdout.
            terminal::print_message(serde_json::to_string(&counts)?);
        }
        Ok(())
    }

    fn run_on_log(&self, tuning: Tuning, control: &Arc<RunControl>) -> Result<Counts> {
        let token = token_from_env("WEIR_ADMIN_TOKEN").or_else(|| token_from_env("WEIR_TOKEN"));
        let listen = match &self.listen {
            Some(address) => {
                let protection = self.tls.protection()?;
                let listen = ListenConfig::new(
                    address,
                    self.advertise.as_deref(),
                    token.as_deref(),
                    protection,
                );
                Some(listen.map_err(usage_error)?)
            }
            None => None,
        };
        let signal_control = control.clone();
        signals::stop_on_signal(move || signal_control.stop(), None)?;
        let mut application = self.app.load(&self.schemas.registry()?)?;
        let node = self.connection.open_node(self.sizing.workers, tuning)?;
        let listener = listen.map(ListenConfig::bind).transpose()?;
        let resets =
            Resets { steps: self.reset.iter().cloned().collect(), watermark: self.watermark };

        let options = RunOptions {
            until: if self.until_end { Until::End } else { Until::Stopped },
            address: listener.as_ref().map(|listener| listener.url.clone()),
            debug_hooks: DebugHooks::with_capsules(
                node.data.capsules(DEFAULT_TENANT, &application.plan.name),
            ),
            ..self.options(RecordPrinter::default())
        };
        node.admit(&mut application, &resets, &options.app_context)?;
        let served = AppApi::new(
            &application.plan.name,
            control.clone(),
            node.log.clone(),
            api_credentials(token)?,
        );
        let _server = listener.map(|listener| listener.serve(router(served.into()))).transpose()?;
        node.run(&application, &options, control)
    }

    fn run_on_files(&self, tuning: Tuning, control: &Arc<RunControl>) -> Result<Counts> {
        let scratch = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let signal_control = control.clone();
        signals::stop_on_signal(move || signal_control.stop(), Some(scratch.path().to_owned()))?;
        let application = self.app.load(&self.schemas.registry()?.scratch())?;
        let data = DataDir::open(scratch.path())?;
        let log = Arc::new(data.open_embedded_log(Durability::Flushed)?);
        let locate = files::load(&*log, &application, &self.input, self.partitions, &self.reading)?;
        let options = RunOptions {
            until: Until::EndForGood,
            locate: Some(locate),
            ..self.options(RecordPrinter::new(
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

    fn options(&self, printer: RecordPrinter) -> RunOptions {
        RunOptions {
            observer: Some(Arc::new(ProgressObserver {
                bar: terminal::progress_counter("read", false),
                printer: Mutex::new(printer),
            })),
            ..self.sizing.options()
        }
    }
}

/// Shows a run's progress. In a run on files, it also prints the output records of each commit.
struct ProgressObserver {
    bar: ProgressBar,
    printer: Mutex<RecordPrinter>,
}

impl RunObserver for ProgressObserver {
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
        terminal::with_bars_hidden(|| {
            let mut out = BufWriter::with_capacity(STDOUT_BUFFER_BYTES, std::io::stdout().lock());
            for Output { to, records } in diverted {
                let place =
                    RecordLocation { topic: &to.topic, partition: to.partition, offset: None };
                for record in records.iter() {
                    self.printer.lock().print(&mut out, place, record)?;
                }
            }
            anyhow::Ok(out.flush()?)
        })
        .context("cannot write to stdout")
    }
}
