//! The `csv` encoding, in which a key or a value is one row of cells. An empty cell is null.

use anyhow::{Result, ensure};

use crate::csv::{self, Cells, Splitter};
use crate::json;
use crate::types::Columns;

/// Decodes rows, and keeps its buffers from one row to the next.
#[derive(Default)]
pub struct RowDecoder {
    cells: Cells,
}

impl RowDecoder {
    /// Appends a row as an object of strings under the columns' names or, with no columns, as an array.
    pub fn decode(
        &mut self,
        row: &str,
        delimiter: u8,
        columns: Option<&Columns>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let cells = self.split(row.trim_end_matches(['\r', '\n']), delimiter)?;
        let write = |cell: &str, out: &mut Vec<u8>| {
            json::write(&Some(cell).filter(|cell| !cell.is_empty()), out);
            Ok(())
        };
        let Some(columns) = columns else { return json::write_array(cells.iter(), out, write) };
        ensure!(
            cells.len() == columns.len(),
            "the row has {} cell(s), but there are {} columns",
            cells.len(),
            columns.len()
        );
        json::write_object(columns.iter().map(|(name, _)| name).zip(cells.iter()), out, write)
    }

    fn split(&mut self, row: &str, delimiter: u8) -> Result<&Cells> {
        // The last record may have left a quote open.
        self.cells.clear();
        ensure!(Splitter::new(delimiter).feed(&mut self.cells, row, 1)?, "a quote is not closed");
        Ok(&self.cells)
    }
}

/// Appends a row whose cells are the members of an object, the elements of an array, or one value.
pub fn encode(value: &str, delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
    let cells = match value.as_bytes() {
        [b'{', ..] => json::members(value)?.values().collect(),
        [b'[', ..] => json::elements(value)?,
        _ => vec![value],
    };
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        if cell != "null" {
            csv::write_cell(&json::text(cell)?, delimiter, out);
        }
    }
    Ok(())
}
