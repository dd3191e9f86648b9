//! A guest's log lines and metrics. They are held until their batch succeeds, so that a batch that
//! is replayed says nothing twice.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

pub use crate::bindings::weir::guest::log::Level;

/// The `tracing` target of what guests log.
pub const GUEST_TARGET: &str = "weir::guest";

/// Begins each line of a backtrace that an SDK logs, since an exception leaves the host none.
const FRAME: &str = "backtrace: ";

const MAX_LINE_BYTES: usize = 4096;
const MAX_LINES: usize = 1000;
const MAX_METRICS: usize = 100;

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

#[derive(Default)]
pub struct Journal {
    lines: Vec<(Level, String)>,
    dropped: u64,
    /// What was printed since the last line break.
    unfinished: Vec<u8>,
    /// Every name in use, with its update in this batch.
    metrics: IndexMap<String, Option<Metric>>,
}

impl Journal {
    pub(super) fn log(&mut self, level: Level, line: &str) {
        if self.lines.len() < MAX_LINES {
            self.lines.push((level, printable(line)));
        } else {
            self.dropped += 1;
        }
    }

    /// Takes what a guest writes to stdout or stderr.
    pub(super) fn print(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = MAX_LINE_BYTES - self.unfinished.len();
            self.unfinished.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.finish_line();
            }
        }
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        self.log(Level::Info, String::from_utf8_lossy(&line).trim_end());
    }

    pub(super) fn measure(&mut self, name: String, update: Metric) -> Result<()> {
        if !self.metrics.contains_key(&name) {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
            ensure!(
                (1..=64).contains(&name.len()) && name.chars().all(allowed),
                "`{name}` cannot name a metric: use 1 to 64 ASCII letters, digits or `_`"
            );
            ensure!(
                self.metrics.len() < MAX_METRICS,
                "a step may have at most {MAX_METRICS} metrics"
            );
        }
        match self.metrics.entry(name).or_default() {
            Some(metric) => metric.merge(update),
            none => *none = Some(update),
        }
        Ok(())
    }

    /// The held lines, in place of publishing them, and apart from those a failure's frames.
    pub(super) fn take_lines_and_frames(&mut self) -> (Vec<String>, Vec<String>) {
        if !self.unfinished.is_empty() {
            self.finish_line();
        }
        let (mut lines, mut frames) = (Vec::new(), Vec::new());
        for (level, line) in self.lines.drain(..) {
            match line.strip_prefix(FRAME) {
                Some(frame) if level == Level::Debug => frames.push(frame.to_owned()),
                _ => lines.push(line),
            }
        }
        (lines, frames)
    }

    /// Writes the held lines to the log, and returns how many there were.
    pub fn publish_lines(&mut self, step: &str, partition: u32) -> u64 {
        if !self.unfinished.is_empty() {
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
        match std::mem::take(&mut self.dropped) {
            0 => {}
            dropped => tracing::warn!(target: GUEST_TARGET, step, partition,
                            "dropped {dropped} log lines past {MAX_LINES} in one batch"
            ),
        }
        count
    }

    pub fn take_metrics(&mut self) -> impl Iterator<Item = (&str, Metric)> {
        self.metrics.iter_mut().filter_map(|(name, update)| Some((name.as_str(), update.take()?)))
    }

    pub fn discard(&mut self) {
        self.lines.clear();
        self.unfinished.clear();
        self.dropped = 0;
        self.take_metrics().for_each(drop);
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
