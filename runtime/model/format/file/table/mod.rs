//! CSV and TSV files, whose rows become JSON objects.
//!
//! The first lines settle the `layout`: the separator and the header. After that each row is split
//! into cells and must fit the header, so that no cell can land under the wrong name. `number` decides which
//! cells become JSON numbers.

mod layout;
mod number;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use anyhow::{Result, anyhow, bail, ensure};

use self::layout::{Layout, SampleLine};
use super::lines::Lines;
use crate::csv::{Cells, Splitter};
use crate::diagnostic::excerpt;
use crate::record::{FileRecord, check_size};

/// How much of the file is read to settle its layout: whichever comes first.
const SAMPLE_LINES: usize = 32;
const SAMPLE_BYTES: usize = 1 << 20;

const TOTALS_LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub struct Table {
    rows: RowReader,
    /// `None` until the header has been read.
    writer: Option<ObjectWriter>,
    cells: Cells,
    /// A row that was read to see whether the one before it was the last.
    ahead: Option<Cells>,
}

impl Table {
    /// `separator` is what the file's kind suggests. The first lines may show that the file has another.
    pub fn new(lines: Lines, separator: u8) -> Self {
        let rows = RowReader { sample: VecDeque::new(), lines, splitter: Splitter::new(separator) };
        Self { rows, writer: None, cells: Cells::default(), ahead: None }
    }

    pub fn next(&mut self) -> Result<Option<FileRecord<'_>>> {
        if self.writer.is_none() {
            self.writer = self.rows.read_header()?.map(ObjectWriter::new).transpose()?;
        }
        let Some(writer) = &mut self.writer else { return Ok(None) };
        if let Some(ahead) = self.ahead.take() {
            self.cells = ahead;
        } else if !self.rows.next_data(&mut self.cells, &writer.layout)? {
            return Ok(None);
        }
        let line = self.cells.line;
        let label = self.cells.get(0).trim_end_matches(':');
        let is_totals_label = |known: &&str| known.eq_ignore_ascii_case(label);
        if self.cells.filled() > 1 && TOTALS_LABELS.iter().any(is_totals_label) {
            ensure!(
                self.rows.next_data(self.ahead.insert(Cells::default()), &writer.layout)?,
                "line {line}: the last row begins with {}, so it may be a totals row; delete it, \
                 or move it up if it is data",
                excerpt(label)
            );
        }
        Ok(Some(FileRecord::from_value(writer.write(&self.cells)?, line)))
    }
}

/// Reads the rows of the file: first the rows of the sample, then the rest.
struct RowReader {
    sample: VecDeque<SampleLine>,
    lines: Lines,
    splitter: Splitter,
}

impl RowReader {
    /// Settles the layout and moves past the header. An empty file has no layout.
    fn read_header(&mut self) -> Result<Option<Layout>> {
        let mut size = 0;
        while self.sample.len() < SAMPLE_LINES && size < SAMPLE_BYTES {
            let Some(line) = self.lines.next()? else { break };
            let text = line.text()?;
            size += text.len();
            if !(self.sample.is_empty() && text.trim().is_empty()) {
                self.sample.push_back(SampleLine { number: line.number, text: text.into() });
            }
        }
        let declared = self.sample.front().and_then(|line| layout::declared_separator(&line.text));
        let usual = self.splitter.separator();
        let separator = match declared {
            Some(separator) => {
                self.sample.pop_front();
                separator
            }
            None => layout::find_separator(self.sample.make_contiguous(), usual)?,
        };
        if separator != usual {
            self.splitter = Splitter::new(separator);
        }
        let sampled = layout::split_sample(self.sample.make_contiguous(), &self.splitter);
        let header_line = layout::find_header(&sampled);
        let mut header = Cells::default();
        while self.next(&mut header)? {
            if header.line >= header_line && header.filled() > 0 {
                return Layout::new(header, &sampled).map(Some);
            }
        }
        Ok(None)
    }

    /// Reads the next row of data. Skips blank rows, and the repeated header of files that were joined end to end.
    fn next_data(&mut self, cells: &mut Cells, layout: &Layout) -> Result<bool> {
        while self.next(cells)? {
            if cells.filled() > 0 && !layout.is_repeated_header(cells) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads the next row into `cells`. Returns false at the end of the file.
    fn next(&mut self, cells: &mut Cells) -> Result<bool> {
        loop {
            let complete = if let Some(line) = self.sample.pop_front() {
                self.splitter.feed(cells, &line.text, line.number)?
            } else if let Some(line) = self.lines.next()? {
                self.splitter.feed(cells, line.text()?, line.number)?
            } else {
                cells.check_closed()?;
                return Ok(false);
            };
            if complete {
                return Ok(true);
            }
        }
    }
}

/// Writes rows as JSON objects.
struct ObjectWriter {
    layout: Layout,
    columns: Vec<Column>,
    json: Vec<u8>,
}

struct Column {
    /// The name as JSON, with the colon. A column with no name must stay empty.
    label: Option<String>,
    /// Once a column has held text, a cell such as `1,2` in it is text too, and so is `"7.0"` in quotes.
    has_text: bool,
}

impl ObjectWriter {
    fn new(layout: Layout) -> Result<Self> {
        let column = |name: Option<&str>| {
            let label = name.map(serde_json::to_string).transpose()?.map(|name| name + ":");
            Ok(Column { label, has_text: false })
        };
        let columns = layout.names().map(column).collect::<Result<_>>()?;
        Ok(Self { layout, columns, json: Vec::new() })
    }

    fn write(&mut self, cells: &Cells) -> Result<&[u8]> {
        self.layout.check_fit(cells)?;
        let line = cells.line;
        let json = &mut self.json;
        json.clear();
        for (index, (column, cell)) in self.columns.iter_mut().zip(cells.iter()).enumerate() {
            let Some(label) = &column.label else { continue };
            json.push(if json.is_empty() { b'{' } else { b',' });
            json.extend_from_slice(label.as_bytes());
            if cell.is_empty() {
                json.extend_from_slice(b"null");
            } else if (cells.is_quoted(index)
                && (number::may_be_code(cell)
                    || (column.has_text && !number::keeps_spelling(cell))))
                || !number::write(cell, json)
            {
                if !column.has_text
                    && !number::is_number(cell)
                    && let Some(ambiguity) = number::ambiguity(cell)
                {
                    bail!(
                        "line {line}, column {} ({}): {} {ambiguity}; write numbers like -1234.5, or \
                         give the rows as JSON lines if this is text",
                        index + 1,
                        excerpt(self.layout.name(index)),
                        excerpt(cell)
                    );
                }
                column.has_text = column.has_text || !number::is_placeholder(cell);
                serde_json::to_writer(&mut *json, cell)?;
            }
        }
        json.push(b'}');
        check_size("the row as JSON", json.len())
            .map_err(|error| anyhow!("line {line}: {error}"))?;
        Ok(json)
    }
}
