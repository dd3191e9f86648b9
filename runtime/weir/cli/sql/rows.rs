//! Prints rows as they come: as a table whose widths the first of them settle, or as JSON.

use std::io::Write;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use weir_model::json;
use weir_model::record::Record;
use weir_model::types::{Columns, Type, coerce_columns, moment};

/// For a table whose first rows have not come yet.
const USUAL_WIDTH: usize = 14;

pub struct Rows {
    columns: Columns,
    is_json: bool,
    /// None until the header is printed.
    widths: Option<Vec<usize>>,
}

impl Rows {
    pub fn new(columns: Columns, is_json: bool) -> Self {
        Self { columns, is_json, widths: None }
    }

    /// Prints all of a table of text.
    pub fn list(header: &[&str], rows: Vec<Vec<String>>, is_json: bool) -> Result<()> {
        let name = |name: &&str| {
            if is_json { name.to_lowercase().replace(' ', "_") } else { name.to_string() }
        };
        let mut table =
            Self::new(header.iter().map(|it| (name(it), Type::Text)).collect(), is_json);
        let objects = rows
            .into_iter()
            .map(|row| serde_json::Value::from_iter(header.iter().map(name).zip(row)).to_string());
        table.print(
            Vec::from_iter(objects)
                .iter()
                .map(|row| Record { value: Some(row.as_bytes()), ..Record::default() }),
        )
    }

    /// A null value is a row that has been deleted.
    pub fn print<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Result<()> {
        let (mut out, mut lines) = (Vec::new(), Vec::new());
        for Record { key, value, .. } in records {
            let (key, mut row) = (String::from_utf8_lossy(key.unwrap_or_default()), Vec::new());
            if let Some(value) = value {
                coerce_columns(&self.columns, &json::members(str::from_utf8(value)?)?, &mut row)?;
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
                        .map(|(it, (_, kind))| cell(it, kind))
                        .collect::<Result<_>>()?,
                ),
            }
        }
        if !self.is_json {
            self.draw(lines, &mut out)?;
        }
        let mut stdout = std::io::stdout();
        Ok(stdout.write_all(&out).and_then(|()| stdout.flush())?)
    }

    fn draw(&mut self, mut lines: Vec<Vec<String>>, out: &mut Vec<u8>) -> Result<()> {
        let widths = self.widths.get_or_insert_with(|| {
            let least = if lines.is_empty() { USUAL_WIDTH } else { 0 };
            lines.insert(0, self.columns.iter().map(|(name, _)| printable(name)).collect());
            let widest = |place| {
                lines
                    .iter()
                    .filter_map(|line| line.get(place))
                    .map(|it: &String| it.width())
                    .fold(least, usize::max)
            };
            (0..self.columns.len()).map(widest).collect()
        });
        for line in lines {
            let widths = widths.iter().chain([&0]);
            let padded = line.iter().zip(widths).map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()) + 2))
            });
            writeln!(out, "{}", String::from_iter(padded).trim_end())?;
        }
        Ok(())
    }
}

fn cell(value: &str, kind: &Type) -> Result<String> {
    let mut spelled = Vec::new();
    let written = match (kind, value.parse::<i64>()) {
        (Type::Timestamp, Ok(_)) => moment::instant(value)
            .and_then(|at| moment::write_instant(at, false, &mut spelled))
            .is_ok(),
        (Type::Date, Ok(days)) => moment::write_date(days, &mut spelled).is_ok(),
        _ => false,
    };
    let value = if written { str::from_utf8(&spelled)? } else { value };
    Ok(printable(&json::text(value).unwrap_or(value.into())))
}

/// Text that can do nothing to a terminal.
fn printable(text: &str) -> String {
    let escaped =
        |it: char| if it.is_control() { it.escape_debug().to_string() } else { it.to_string() };
    text.chars().map(escaped).collect()
}
