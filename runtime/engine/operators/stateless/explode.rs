//! Makes a record of each element of a row's arrays.

use anyhow::{Context, Result};

use weir_model::expr::{FieldStats, Scratch};
use weir_model::fields::FieldName;
use weir_model::json::{self, Members};
use weir_model::record::{Record, check_size};
use weir_model::types::Format;
use weir_plan::Explode;

use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::OperatorContext;
use crate::operators::base::per_record::Stateless;

/// Several arrays are walked side by side, until the longest ends. A shorter array gives nulls.
pub struct Exploder {
    pub settings: Explode,
    pub scratch: Scratch,
}

impl Stateless for Exploder {
    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        self.explode(record, cx).blame_record()
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.arrays.field_stats(&mut self.scratch)
    }
}

impl Exploder {
    fn explode(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let Some(value) = record.value else { return Ok(()) };
        let Explode { arrays, format, needed_columns: needed, .. } = &self.settings;
        let computed = arrays.apply(record, &mut self.scratch, cx.guests)?.and_then(|it| it.value);
        let computed = json::members(str::from_utf8(computed.unwrap_or(b"{}"))?)?;

        let mut row = match format {
            Format::Json if value.trim_ascii_start().starts_with(b"{") => {
                json::members(json::check(str::from_utf8(value)?)?)?.0
            }
            _ => Vec::new(),
        };
        // Copying an array into the row of each of its elements would cost the square of its size.
        for (name, value) in &mut row {
            if needed.as_ref().is_some_and(|needed| needed.iter().all(|it| it != name)) {
                *value = "null";
            }
        }
        let mut columns = Vec::new();
        for (name, array) in computed.0 {
            let items = match array {
                "null" => Vec::new(),
                _ => json::elements(array)
                    .with_context(|| format!("cannot explode `{}`", FieldName(&name)))?,
            };
            let position = row.iter().rposition(|(own, _)| *own == name).unwrap_or(row.len());
            if position == row.len() {
                row.push((name, "null"));
            }
            columns.push((position, items));
        }

        let mut row = Members(row);
        let mut out = Vec::new();
        for index in 0..columns.iter().map(|(_, items)| items.len()).max().unwrap_or(0) {
            for (position, items) in &columns {
                row.0[*position].1 = items.get(index).unwrap_or(&"null");
            }
            out.clear();
            row.write(&mut out);
            check_size("the row", out.len())?;
            cx.emit(Record { value: Some(&out), ..record });
            cx.check_size(0)?;
        }
        Ok(())
    }
}
