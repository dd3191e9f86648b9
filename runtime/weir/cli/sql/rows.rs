//! Prints a query's rows as they arrive, as JSON or as a table. The first rows set the table's column widths.

use std::io::Write;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use weir_model::json;
use weir_model::record::Record;
use weir_model::types::{CastMode, Caster, Columns, Type, to_instant};
use weir_model::value::{Encoded, Temporal, TemporalKind, Value, match_names};

/// The least width of a column, if the header is printed before any row has arrived.
const DEFAULT_WIDTH: usize = 14;

/// The number of spaces between two columns.
const COLUMN_GAP: usize = 2;

pub struct RowPrinter {
    columns: Columns,
    is_json: bool,
    /// The width of each column, or `None` until the header is printed.
    widths: Option<Vec<usize>>,
}

impl RowPrinter {
    pub fn new(columns: Columns, is_json: bool) -> Self {
        Self { columns, is_json, widths: None }
    }

    /// Prints a complete table whose columns are all text.
    pub fn print_table(header: &[&str], rows: Vec<Vec<String>>, is_json: bool) -> Result<()> {
        let name = |name: &&str| {
            if is_json { name.to_lowercase().replace(' ', "_") } else { name.to_string() }
        };
        let mut table =
            Self::new(header.iter().map(|title| (name(title), Type::Text)).collect(), is_json);
        let objects = rows
            .into_iter()
            .map(|row| serde_json::Value::from_iter(header.iter().map(name).zip(row)).to_string());
        table.print(
            Vec::from_iter(objects)
                .iter()
                .map(|row| Record { value: Some(row.as_bytes()), ..Record::default() }),
        )
    }

    /// Prints a row for each record, after the header if that is not printed yet. A record with a null value
    /// is a deleted row, and is shown as a tombstone.
    pub fn print<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Result<()> {
        let mut out = Vec::new();
        let mut lines = Vec::new();
        for Record { key, value, .. } in records {
            let key = String::from_utf8_lossy(key.unwrap_or_default());
            // The row as a JSON object. It stays empty for a tombstone.
            let mut row = Vec::new();
            if let Some(value) = value {
                let values =
                    match_names(Encoded::new(value)?.value()?.into_members()?, &self.columns)?;
                Caster::new(CastMode::Write).fields(values, &self.columns)?.write_json(&mut row);
            }
            match (str::from_utf8(&row)?, self.is_json) {
                ("", true) => {
                    writeln!(out, "{}", serde_json::json!({"ROWKEY": key, "TOMBSTONE": true}))?
                }
                (row, true) => writeln!(out, "{row}")?,
                ("", false) => lines.push(vec![printable(&key), "<TOMBSTONE>".into()]),
                (row, false) => lines.push(
                    json::members(row)?
                        .values()
                        .zip(&self.columns)
                        .map(|(value, (_, kind))| format_cell(value, kind))
                        .collect(),
                ),
            }
        }
        if !self.is_json {
            self.draw(lines, &mut out)?;
        }
        let mut stdout = std::io::stdout();
        stdout.write_all(&out)?;
        Ok(stdout.flush()?)
    }

    /// Writes lines of cells to `out`. The first call adds the header, and fixes the column widths.
    fn draw(&mut self, mut lines: Vec<Vec<String>>, out: &mut Vec<u8>) -> Result<()> {
        let widths = match &mut self.widths {
            Some(widths) => widths,
            unset => {
                let min_width = if lines.is_empty() { DEFAULT_WIDTH } else { 0 };
                lines.insert(0, self.columns.iter().map(|(name, _)| printable(name)).collect());
                let widest = |column| {
                    lines
                        .iter()
                        .filter_map(|line| line.get(column))
                        .map(|cell: &String| cell.width())
                        .fold(min_width, usize::max)
                };
                unset.insert((0..self.columns.len()).map(widest).collect())
            }
        };
        for line in lines {
            // A tombstone has two cells, even in a table of one column.
            let widths = widths.iter().chain([&0]);
            let padded = line.iter().zip(widths).map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()) + COLUMN_GAP))
            });
            writeln!(out, "{}", String::from_iter(padded).trim_end())?;
        }
        Ok(())
    }
}

/// Formats a JSON value for a table: a string without quotes, and a timestamp or a date as text.
fn format_cell(value: &str, kind: &Type) -> String {
    let millis = || to_instant(&Value::from_checked(value).ok()?).ok();
    let text = match kind {
        Type::Timestamp(_) if let Some(time) = millis() => time.to_string().into(),
        Type::Time(_) if let Some(time) = millis() => {
            Temporal::new(TemporalKind::Time, 9, time.as_nanos()).to_string().into()
        }
        Type::Date if let Ok(days) = value.parse() => {
            Temporal::new(TemporalKind::Date, 0, 0).with_count(days).to_string().into()
        }
        _ => json::text(value).unwrap_or(value.into()),
    };
    printable(&text)
}

/// Escapes control characters, so that the text cannot drive the terminal.
fn printable(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escaped).collect()
}
