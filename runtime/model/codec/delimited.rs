//! The `csv` encoding, in which a key or a value is one row of cells. An empty cell is null, and `""` is empty text.

use anyhow::{Result, ensure};

use crate::csv::{self, Cells, Splitter};
use crate::types::{Columns, Type};
use crate::value::Value;

/// Decodes rows, and keeps its buffers from one row to the next.
#[derive(Default)]
pub struct RowDecoder {
    cells: Cells,
}

impl RowDecoder {
    /// Reads a row as an object of texts under the columns' names or, with no columns, as an array.
    pub fn decode<'a>(
        &'a mut self,
        row: &str,
        delimiter: u8,
        columns: Option<&'a Columns>,
    ) -> Result<Value<'a>> {
        // The last record may have left a quote open.
        self.cells.clear();
        let is_complete = Splitter::new(delimiter).feed(
            &mut self.cells,
            row.trim_end_matches(['\r', '\n']),
            1,
        )?;
        ensure!(is_complete, "a quote is not closed");
        let cells = &self.cells;
        // Some writers quote every cell, so `""` is null for a type that has no empty value.
        let cell = |index, kind: &Type| match cells.get(index) {
            "" if !(cells.is_quoted(index) && matches!(kind, Type::Text | Type::Bytes)) => {
                Value::Null
            }
            text => Value::Text(text.into()),
        };
        let Some(columns) = columns else {
            return Ok(Value::Array(
                (0..cells.len()).map(|index| cell(index, &Type::Text)).collect(),
            ));
        };
        ensure!(
            cells.len() == columns.len(),
            "the row has {} cell(s), but there are {} columns",
            cells.len(),
            columns.len()
        );
        Ok(Value::Object(
            columns
                .iter()
                .enumerate()
                .map(|(index, (name, kind))| (name.into(), cell(index, kind)))
                .collect(),
        ))
    }
}

/// Appends a row whose cells are the members of an object, the elements of an array, or one value.
pub fn encode(value: Value, delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
    let cells = match value {
        _ if value.is_object() => value.into_members()?.into_iter().map(|(_, cell)| cell).collect(),
        _ if value.is_array() => value.into_elements()?,
        _ => vec![value],
    };
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        if !cell.is_null() {
            csv::write_cell(&cell.into_spelling()?, delimiter, out);
        }
    }
    Ok(())
}
