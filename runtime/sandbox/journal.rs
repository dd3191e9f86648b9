//! A guest's log lines and metrics. They are held until their batch succeeds, so that a batch that
//! is retried logs and counts nothing twice.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

pub use crate::bindings::weir::guest::log::Level;

/// The `tracing` target of what guests log.
pub const GUEST_TARGET: &str = "weir::guest";

/// An SDK logs an exception's backtrace with this before each line, since the host cannot see that backtrace.
const FRAME_PREFIX: &str = "backtrace: ";

const MAX_LINE_BYTES: usize = 4096;
const MAX_LINES: usize = 1000;
const MAX_METRICS: usize = 100;
const MAX_METRIC_NAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Metric {
    Counter(u64),
    Gauge(f64),
}

impl Metric {
    /// Applies a later update.
    pub fn merge(&mut self, later: Self) {
        *self = match (*self, later) {
            (Self::Counter(total), Self::Counter(more)) => {
                Self::Counter(total.saturating_add(more))
            }
            _ => later,
        };
    }
}

/// The log lines and metric updates of the present batch.
#[derive(Default)]
pub struct Journal {
    lines: Vec<(Level, String)>,
    /// How many lines came after the first `MAX_LINES`.
    dropped_lines: u64,
    /// What was printed since the last line break.
    partial_line: Vec<u8>,
    /// Every metric that the guest has used, with its update in this batch, if any.
    metrics: IndexMap<String, Option<Metric>>,
}

impl Journal {
    pub(super) fn log(&mut self, level: Level, line: &str) {
        if self.lines.len() < MAX_LINES {
            self.lines.push((level, printable(line)));
        } else {
            self.dropped_lines += 1;
        }
    }

    /// Takes what a guest writes to stdout or stderr.
    pub(super) fn print(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = MAX_LINE_BYTES - self.partial_line.len();
            self.partial_line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.finish_line();
            }
        }
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.partial_line);
        self.log(Level::Info, String::from_utf8_lossy(&line).trim_end());
    }

    pub(super) fn update_metric(&mut self, name: String, update: Metric) -> Result<()> {
        if !self.metrics.contains_key(&name) {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
            ensure!(
                (1..=MAX_METRIC_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed),
                "`{name}` cannot name a metric: use 1 to 64 ASCII letters, digits or `_`"
            );
            ensure!(
                self.metrics.len() < MAX_METRICS,
                "a step may have at most {MAX_METRICS} metrics"
            );
        }
        let pending = self.metrics.entry(name).or_default();
        match pending {
            Some(metric) => metric.merge(update),
            None => *pending = Some(update),
        }
        Ok(())
    }

    /// Takes the held lines without publishing them. Returns the ordinary lines, and the frames of any
    /// backtrace.
    pub(super) fn take_lines_and_frames(&mut self) -> (Vec<String>, Vec<String>) {
        if !self.partial_line.is_empty() {
            self.finish_line();
        }
        let mut lines = Vec::new();
        let mut frames = Vec::new();
        for (level, line) in self.lines.drain(..) {
            match line.strip_prefix(FRAME_PREFIX) {
                Some(frame) if level == Level::Debug => frames.push(frame.to_owned()),
                _ => lines.push(line),
            }
        }
        (lines, frames)
    }

    /// Writes the held lines to the log, and returns how many there were.
    pub fn publish_lines(&mut self, step: &str, partition: u32) -> u64 {
        if !self.partial_line.is_empty() {
            self.finish_line();
        }
        let count = self.lines.len() as u64;
        for (level, line) in self.lines.drain(..) {
            match level {
                Level::Debug => tracing::debug!(target: GUEST_TARGET, step, partition, "{line}"),
                Level::Info => tracing::info!(target: GUEST_TARGET, step, partition, "{line}"),
                Level::Warn => tracing::warn!(target: GUEST_TARGET, step, partition, "{line}"),
                Level::Error => tracing::error!(target: GUEST_TARGET, step, partition, "{line}"),
            }
        }
        let dropped = std::mem::take(&mut self.dropped_lines);
        if dropped > 0 {
            tracing::warn!(
                target: GUEST_TARGET, step, partition,
                "dropped {dropped} log lines past {MAX_LINES} in one batch"
            );
        }
        count
    }

    /// Takes the update of each metric that this batch has changed.
    pub fn take_metrics(&mut self) -> impl Iterator<Item = (&str, Metric)> {
        self.metrics.iter_mut().filter_map(|(name, update)| Some((name.as_str(), update.take()?)))
    }

    /// Forgets the lines and metric updates of a batch that has failed.
    pub fn discard(&mut self) {
        self.lines.clear();
        self.partial_line.clear();
        self.dropped_lines = 0;
        for update in self.metrics.values_mut() {
            *update = None;
        }
    }
}

/// A guest's text, cut short and on one line, so that it can neither forge a log line nor drive
/// the terminal.
pub fn printable(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_LINE_BYTES)];
    let mut line = String::with_capacity(kept.len());
    for c in kept.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}
