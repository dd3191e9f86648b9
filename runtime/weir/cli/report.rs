//! Prints a command's result to stdout, as text for people or as JSON.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use weir_model::record::time::Millis;

/// Prints a value as one line of JSON if `json` is set, and otherwise as the text that `describe` returns.
pub fn print<T: Serialize>(
    value: &T,
    json: bool,
    describe: impl FnOnce(&T) -> String,
) -> Result<()> {
    let text = if json { serde_json::to_string(value)? } else { describe(value) };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Lays out rows in aligned columns, without borders.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats epoch milliseconds as an RFC 3339 time in UTC, or as a dash if they are out of range.
pub fn format_time(time: Millis) -> String {
    or_dash(jiff::Timestamp::from_millisecond(time).ok().map(|time| format!("{time:.3}")))
}
