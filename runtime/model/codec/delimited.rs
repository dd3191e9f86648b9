//! A record that is one row of cells. An empty cell is null.

use anyhow::{Result, ensure};

use crate::csv::Cells;
use crate::json;
use crate::types::Columns;

/// Appends an object of text under the columns' names or, with none, an array.
pub fn decode(
    row: &str,
    delimiter: u8,
    columns: Option<&Columns>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut cells = Cells::default();
    ensure!(cells.feed(row.trim_end_matches(['\r', '\n']), 1, delimiter)?, "a quote is not closed");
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

/// Appends the members of an object, the elements of an array, or one value.
pub fn encode(value: &str, delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
    let cells = match value.as_bytes() {
        [b'{', ..] => json::members(value)?.values().collect(),
        [b'[', ..] => json::elements(value)?,
        _ => vec![value],
    };
    for (place, cell) in cells.into_iter().enumerate() {
        out.extend((place > 0).then_some(delimiter));
        let text = if cell == "null" { "".into() } else { json::text(cell)? };
        let is_plain = text.trim() == text
            && !text.bytes().any(|it| it == delimiter || b"\"\r\n".contains(&it));
        match is_plain {
            true => out.extend_from_slice(text.as_bytes()),
            false => out.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes()),
        }
    }
    Ok(())
}
