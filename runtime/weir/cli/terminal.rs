//! Stderr: log lines, and on a terminal a progress bar that they do not garble.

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

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether every line on stderr must be a log event.
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Where guests' log lines go: to stderr, or into what `weir logs` reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuestLines {
    Shown,
    /// On a server they are for their tenants alone.
    Kept,
    ShownAndKept,
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(level: LevelFilter, format: LogFormat, guests: GuestLines) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBars)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let ours = |level, guests| {
        Targets::new()
            .with_target(env!("CARGO_CRATE_NAME"), level)
            .with_target(GUEST_TARGET, guests)
    };
    let shown = if guests == GuestLines::Kept { LevelFilter::OFF } else { level };
    let lines = lines.with_filter(ours(level, shown));
    let mut layers = vec![lines.boxed()];
    layers.extend(
        (guests != GuestLines::Shown).then(|| {
            LogCaptureLayer.with_filter(ours(LevelFilter::INFO, LevelFilter::DEBUG)).boxed()
        }),
    );
    tracing_subscriber::registry().with(layers).init();
    IS_JSON.store(format == LogFormat::Json && level != LevelFilter::OFF, Relaxed);
}

/// Writes a line to stderr. If that is closed there is no one to tell.
pub fn say(line: impl Display) {
    if IS_JSON.load(Relaxed) {
        return tracing::info!("{line}");
    }
    let _ = AboveBars.write_all(format!("{line}\n").as_bytes());
}

/// Says why the command is ending. That may quote any file, which must not drive the terminal.
pub fn fail(error: impl Display) {
    let error = String::from_iter(error.to_string().chars().map(|it| match it {
        '\n' | '\t' => it.to_string(),
        _ if it.is_control() => it.escape_default().to_string(),
        _ => it.to_string(),
    }));
    if IS_JSON.load(Relaxed) {
        tracing::error!("{error}")
    } else {
        say(format_args!("error: {error}"))
    }
}

/// Runs something that prints to stdout, with bars out of the way if they share a terminal.
pub fn printing<T>(print: impl FnOnce() -> T) -> T {
    if io::stdout().is_terminal() { BARS.suspend(print) } else { print() }
}

/// Counts records. It shows only on a terminal, and vanishes when dropped. It gives way to someone
/// who is typing the records.
pub fn counter(verb: &'static str, reads_stdin: bool) -> ProgressBar {
    if reads_stdin && io::stdin().is_terminal() {
        say("reading records from the keyboard; end with Ctrl-D");
        return ProgressBar::hidden();
    }
    let bar =
        BARS.add(ProgressBar::no_length()).with_prefix(verb).with_finish(ProgressFinish::AndClear);
    style(&bar, "{spinner} {prefix} {human_pos} records{msg} ({elapsed})");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// Turns a counter into a bar.
pub fn set_total(bar: &ProgressBar, records: u64) {
    bar.set_length(records);
    style(bar, "{wide_bar} {prefix} {human_pos} of {human_len}{msg} ({elapsed})");
}

fn style(bar: &ProgressBar, template: &str) {
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
}
