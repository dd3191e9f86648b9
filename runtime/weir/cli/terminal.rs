//! Writes to stderr: log lines, messages, and on a terminal a progress bar that the lines do not garble.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use weir_sandbox::GUEST_TARGET;

use crate::hosting::LogCaptureLayer;

/// How often a progress bar is redrawn while its count stands still.
const TICK_INTERVAL: Duration = Duration::from_millis(200);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether logs are JSON. If so, messages are written as log events too, so that every line is JSON.
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Where guests' log lines go: to stderr, or into the buffer that `weir logs` reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuestLogs {
    Stderr,
    /// A server keeps the lines off its own stderr, because only their tenant may see them.
    Buffer,
    StderrAndBuffer,
}

/// Writes to stderr with the progress bars hidden, so that the text appears above them.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(level: LevelFilter, format: LogFormat, guest_logs: GuestLogs) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBars)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // A target matches by prefix, so this crate's name covers all of Weir's crates, and no library.
    let weir_targets = |level, guest_level| {
        Targets::new()
            .with_target(env!("CARGO_CRATE_NAME"), level)
            .with_target(GUEST_TARGET, guest_level)
    };
    let guest_level = if guest_logs == GuestLogs::Buffer { LevelFilter::OFF } else { level };
    let lines = lines.with_filter(weir_targets(level, guest_level));
    let mut layers = vec![lines.boxed()];
    if guest_logs != GuestLogs::Stderr {
        layers.push(
            LogCaptureLayer
                .with_filter(weir_targets(LevelFilter::INFO, LevelFilter::DEBUG))
                .boxed(),
        );
    }
    tracing_subscriber::registry().with(layers).init();
    IS_JSON.store(format == LogFormat::Json && level != LevelFilter::OFF, Relaxed);
}

/// Writes a line to stderr. A failure is ignored, since there is nowhere left to report it.
pub fn print_message(line: impl Display) {
    if IS_JSON.load(Relaxed) {
        return tracing::info!("{line}");
    }
    let _ = AboveBars.write_all(format!("{line}\n").as_bytes());
}

/// Writes an error to stderr. The error may quote any file, so control characters are escaped to keep them
/// from driving the terminal.
pub fn print_error(error: impl Display) {
    let error = String::from_iter(error.to_string().chars().map(|c| match c {
        '\n' | '\t' => c.to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    }));
    if IS_JSON.load(Relaxed) {
        tracing::error!("{error}")
    } else {
        print_message(format_args!("error: {error}"))
    }
}

/// Runs a function that prints to stdout. If stdout is a terminal, the progress bars are hidden meanwhile.
pub fn with_bars_hidden<T>(print: impl FnOnce() -> T) -> T {
    if io::stdout().is_terminal() { BARS.suspend(print) } else { print() }
}

/// Returns a progress counter of records, which shows only on a terminal and vanishes when dropped. If the
/// user is typing the records, the counter is hidden and a hint is printed.
pub fn progress_counter(verb: &'static str, reads_stdin: bool) -> ProgressBar {
    if reads_stdin && io::stdin().is_terminal() {
        print_message("reading records from the keyboard; end with Ctrl-D");
        return ProgressBar::hidden();
    }
    let bar =
        BARS.add(ProgressBar::no_length()).with_prefix(verb).with_finish(ProgressFinish::AndClear);
    style(&bar, "{spinner} {prefix} {human_pos} records{msg} ({elapsed})");
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK_INTERVAL);
    }
    bar
}

/// Turns a progress counter into a bar that ends at this many records.
pub fn set_total(bar: &ProgressBar, records: u64) {
    bar.set_length(records);
    style(bar, "{wide_bar} {prefix} {human_pos} of {human_len}{msg} ({elapsed})");
}

fn style(bar: &ProgressBar, template: &str) {
    match ProgressStyle::with_template(template) {
        Ok(style) => bar.set_style(style),
        Err(error) => debug_assert!(false, "invalid progress template {template:?}: {error}"),
    }
}
