//! Splits a row into cells, and quotes a cell, by the rules of RFC 4180.
//!
//! The readers of `csv` and `csv_core` do not serve here, because they never fail: they read an unclosed quote
//! as one cell to the end of the file, join any text after a closing quote to the cell, and cut `a, "b, c"` at
//! the quoted comma. Correcting that around them takes more code than splitting does, and is slower. Here the
//! first two are refused and the third is read. White space around a cell is dropped, except inside quotes.

use anyhow::{Result, bail, ensure};

use crate::record::MAX_RECORD_BYTES;

const QUOTING_HELP: &str = "close the quotes, and double any quote inside them (\"\")";

/// One row, which takes several lines if a quoted cell does.
#[derive(Default)]
pub struct Cells {
    /// The line on which the row begins.
    pub line: u64,
    /// The contents of the cells, end to end.
    text: String,
    /// Where each cell ends in `text`.
    ends: Vec<usize>,
    /// The indexes of the cells that were in quotes.
    quoted: Vec<usize>,
    /// The line of a quote that is still open.
    open_quote: Option<u64>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// A cell, which is empty past the end of the row.
    pub fn get(&self, index: usize) -> &str {
        let Some(&end) = self.ends.get(index) else { return "" };
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.quoted.binary_search(&index).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// How many cells are not empty.
    pub fn filled(&self) -> usize {
        let starts = [&0].into_iter().chain(&self.ends);
        starts.zip(&self.ends).filter(|(start, end)| start < end).count()
    }

    /// Forgets the row, even if it has an open quote.
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
        self.quoted.clear();
        self.open_quote = None;
    }

    /// Refuses an end of the file inside quotes.
    pub fn check_closed(&self) -> Result<()> {
        let Some(line) = self.open_quote else { return Ok(()) };
        bail!("line {line}, column {}: a quote is never closed; {QUOTING_HELP}", self.len() + 1)
    }
}

/// Splits lines into [`Cells`].
pub struct Splitter {
    separator: u8,
}

impl Splitter {
    /// The separator must be ASCII, and not a quote.
    pub fn new(separator: u8) -> Self {
        debug_assert!(
            separator.is_ascii() && separator != b'"',
            "{separator} cannot separate cells"
        );
        Self { separator }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Starts a row with a line of text, or continues a row that has an open quote. Returns whether the row is
    /// complete. `line` is the number of the line.
    pub fn feed(&self, cells: &mut Cells, text: &str, line: u64) -> Result<bool> {
        if cells.open_quote.is_some() {
            cells.text.push('\n');
            ensure!(
                cells.text.len() + cells.ends.len() + text.len() <= MAX_RECORD_BYTES,
                "line {}, column {}: the row is over the limit of {} MiB, with a quote still \
                 open; {QUOTING_HELP}",
                cells.line,
                cells.len() + 1,
                MAX_RECORD_BYTES >> 20
            );
        } else {
            cells.clear();
            cells.line = line;
        }
        let next_separator = |rest: &str| rest.bytes().position(|byte| byte == self.separator);
        let mut rest = text;
        loop {
            let mut end = next_separator(rest);
            if cells.open_quote.is_none() {
                let cell = &rest[..end.unwrap_or(rest.len())];
                // Most cells have no space around them, which is quicker to see in their bytes.
                let edges = [cell.as_bytes().first(), cell.as_bytes().last()];
                let is_bare = edges.into_iter().flatten().all(u8::is_ascii_graphic);
                let padding = if is_bare { 0 } else { cell.len() - cell.trim_start().len() };
                if cell[padding..].starts_with('"') {
                    cells.open_quote = Some(line);
                    cells.quoted.push(cells.ends.len());
                    rest = &rest[padding + 1..];
                } else {
                    cells.text.push_str(if is_bare { cell } else { cell.trim() });
                }
            }
            if let Some(opened) = cells.open_quote {
                let Some(after_quote) = unquote(rest, &mut cells.text) else { return Ok(false) };
                cells.open_quote = None;
                rest = after_quote;
                end = next_separator(rest);
                ensure!(
                    rest[..end.unwrap_or(rest.len())].trim().is_empty(),
                    "line {opened}, column {}: text follows the cell's closing quote, on line \
                     {line}; {QUOTING_HELP}",
                    cells.len() + 1
                );
            }
            cells.ends.push(cells.text.len());
            let Some(end) = end else { return Ok(true) };
            rest = &rest[end + 1..];
        }
    }
}

/// Appends quoted text to `out`, and returns what follows the closing quote if `rest` has one.
fn unquote<'a>(mut rest: &'a str, out: &mut String) -> Option<&'a str> {
    while let Some((part, after)) = rest.split_once('"') {
        out.push_str(part);
        let Some(more) = after.strip_prefix('"') else { return Some(after) };
        out.push('"');
        rest = more;
    }
    out.push_str(rest);
    None
}

/// Appends a cell, in quotes if it would not read back the same without them. `csv_core`'s own `Writer` would
/// leave white space around a cell unquoted.
pub fn write_cell(text: &str, separator: u8, out: &mut Vec<u8>) {
    let is_special = |byte| byte == separator || matches!(byte, b'"' | b'\r' | b'\n');
    if !text.is_empty() && text.trim() == text && !text.bytes().any(is_special) {
        out.extend_from_slice(text.as_bytes());
        return;
    }
    out.push(b'"');
    let start = out.len();
    // At worst, every byte is a quote that is doubled.
    out.resize(start + 2 * text.len(), 0);
    let (_, _, written) = csv_core::quote(text.as_bytes(), &mut out[start..], b'"', b'"', true);
    out.truncate(start + written);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::assert_refused;

    /// The cells of the row that these lines make.
    fn split(lines: &[&str]) -> Result<Vec<String>> {
        let splitter = Splitter::new(b',');
        let mut cells = Cells::default();
        for (number, line) in (1..).zip(lines) {
            splitter.feed(&mut cells, line, number)?;
        }
        cells.check_closed()?;
        Ok(cells.iter().map(String::from).collect())
    }

    #[test]
    fn only_a_quote_that_begins_a_cell_opens_quotes() {
        assert_eq!(
            split(&[r#" a , " b, ""c"" " ,5" pipe,"#]).unwrap(),
            ["a", r#" b, "c" "#, r#"5" pipe"#, ""]
        );
        assert_eq!(split(&["\u{feff}\"a,b\""]).unwrap(), ["\u{feff}\"a", "b\""]);
        assert_eq!(split(&["a\r\nb"]).unwrap(), ["a\r\nb"]);
        assert_eq!(split(&["\"a,", "", "\"\"\",b"]).unwrap(), ["a,\n\n\"", "b"]);
    }

    #[test]
    fn a_quoted_cell_must_end_at_its_closing_quote() {
        for line in [r#""a"b"#, r#""a" "b""#, r#""a"b"""#, r#""" ""#] {
            assert_refused(split(&[line]), &["line 1, column 1", "text follows"]);
        }
        assert_refused(split(&["a,\"b\"\"", "c"]), &["line 1, column 2", "never closed"]);
    }
}
