//! Splits a row into cells, and quotes a cell, by the rules of RFC 4180.
//!
//! `csv_core` applies the quoting rules, but it never fails: it reads an unclosed quote as one cell to the end
//! of the file, joins any text after a closing quote to the cell, and cuts `a, "b, c"` at the quoted comma. So
//! it is driven a field at a time, which lets the first two be refused and the third be read. White space
//! around a cell is dropped, and kept only inside quotes.

use anyhow::{Result, bail, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use crate::record::MAX_RECORD_BYTES;

const QUOTING_HELP: &str = "close the quotes, and double any quote inside them (\"\")";

/// A byte that UTF-8 never holds. With this as its terminator, `csv_core` leaves it to the caller to cut lines.
const NO_TERMINATOR: u8 = 0xff;

/// One row, which takes several lines if a quoted cell does.
#[derive(Default)]
pub struct Cells {
    /// The line on which the row begins.
    pub line: u64,
    /// The contents of the cells, end to end.
    text: String,
    /// Where each cell ends in `text`.
    ends: Vec<usize>,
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

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// How many cells are not empty.
    pub fn filled(&self) -> usize {
        self.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Forgets the row, even if it has an open quote.
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
        self.open_quote = None;
    }

    /// Refuses an end of the file inside quotes.
    pub fn check_closed(&self) -> Result<()> {
        let Some(line) = self.open_quote else { return Ok(()) };
        bail!("line {line}, column {}: a quote is never closed; {QUOTING_HELP}", self.len() + 1)
    }
}

/// Splits lines into [`Cells`]. Building a splitter is costly, so keep one for all the rows of a file or a topic.
pub struct Splitter {
    reader: Reader,
    separator: u8,
    /// The line as `reader` is given it.
    input: String,
    /// Where `reader` writes a field without its quoting.
    output: Vec<u8>,
}

impl Splitter {
    /// The separator must be ASCII, and not a quote.
    pub fn new(separator: u8) -> Self {
        debug_assert!(
            separator.is_ascii() && separator != b'"',
            "{separator} cannot separate cells"
        );
        let terminator = Terminator::Any(NO_TERMINATOR);
        let reader = ReaderBuilder::new().delimiter(separator).terminator(terminator).build();
        Self { reader, separator, input: String::new(), output: Vec::new() }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Starts a row with a line of text, or continues a row that has an open quote. Returns whether the row is
    /// complete. `line` is the number of the line.
    pub fn feed(&mut self, cells: &mut Cells, text: &str, line: u64) -> Result<bool> {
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
        self.load(text, cells.open_quote.is_some());

        let separator = char::from(self.separator);
        let mut rest = self.input.as_str();
        while !rest.is_empty() {
            rest = rest.trim_start_matches(|c: char| c != separator && c.is_whitespace());
            let (result, read, written) = self.reader.read_field(rest.as_bytes(), &mut self.output);
            // The last byte that was read is always a separator.
            let field = &rest[..read - 1];
            rest = &rest[read..];
            if let Some(quoted) = field.strip_prefix('"') {
                let opened = cells.open_quote.take().unwrap_or(line);
                let unquoted = str::from_utf8(&self.output[..written])?;
                if result == ReadFieldResult::InputEmpty {
                    // The quote is still open, so the separator that `load` added was copied as text.
                    cells.text.push_str(&unquoted[..written - 1]);
                    cells.open_quote = Some(opened);
                    return Ok(false);
                }
                let Some(contents) = contents_if_closed(quoted, unquoted) else {
                    bail!(
                        "line {opened}, column {}: text follows the cell's closing quote, on line \
                         {line}; {QUOTING_HELP}",
                        cells.len() + 1
                    );
                };
                cells.text.push_str(contents);
            } else {
                cells.text.push_str(field.trim_end());
            }
            cells.ends.push(cells.text.len());
        }
        Ok(true)
    }

    /// Prepares to read a line. A separator is added, so that the last field ends as the others do. A line that
    /// continues a quoted cell gets an opening quote of its own.
    fn load(&mut self, text: &str, is_in_quotes: bool) {
        self.input.clear();
        if is_in_quotes {
            self.input.push('"');
        }
        self.input.push_str(text);
        self.input.push(self.separator.into());
        if self.output.len() < self.input.len() {
            self.output.resize(self.input.len(), 0);
        }
        // A reset reader drops a byte-order mark from its first field, so that field is an empty one.
        self.reader.reset();
        self.reader.read_field(&[self.separator], &mut self.output);
    }
}

/// The contents of a quoted cell, unless more than white space follows its closing quote. `quoted` is the field
/// after its opening quote, and `unquoted` is what `csv_core` made of the field.
fn contents_if_closed<'a>(quoted: &str, unquoted: &'a str) -> Option<&'a str> {
    let trimmed = quoted.trim_end();
    let inside = trimmed.strip_suffix('"')?;
    let padding = quoted.len() - trimmed.len();
    let contents = &unquoted[..unquoted.len() - padding];
    // The last quote is the closing one only if every quote that was kept had been doubled.
    let kept_quotes = contents.bytes().filter(|&byte| byte == b'"').count();
    (inside.len() == contents.len() + kept_quotes).then_some(contents)
}

/// Appends a cell, in quotes if it would not read back the same without them. `csv_core`'s own `Writer` would
/// leave white space around a cell unquoted.
pub fn write_cell(text: &str, separator: u8, out: &mut Vec<u8>) {
    let is_special = |byte| byte == separator || matches!(byte, b'"' | b'\r' | b'\n');
    if text.trim() == text && !text.bytes().any(is_special) {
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
        let mut splitter = Splitter::new(b',');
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
