//! Splits a row into cells, by the quoting rules of RFC 4180.
//!
//! The `csv` crate never fails: it reads an unclosed quote as one cell to the end of the file, and
//! cuts `a, "b, c"` at the quoted comma. Here the first is refused and the second is read. White
//! space around a cell is dropped, and kept only inside quotes.

use anyhow::{Result, bail, ensure};

use crate::record::MAX_RECORD_BYTES;

const QUOTING_CURE: &str = "close the quotes, and double any quote inside them (\"\")";

/// One row, which takes several lines if a quoted cell does.
#[derive(Default)]
pub struct Cells {
    /// Where the row begins.
    pub line: u64,
    text: String,
    ends: Vec<usize>,
    /// The line of a quote that is still open.
    open_quote: Option<u64>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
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

    /// Starts a row with the line, or continues one with an open quote. Says if it is complete.
    pub fn feed(&mut self, mut rest: &str, line: u64, separator: u8) -> Result<bool> {
        if self.open_quote.is_some() {
            self.text.push('\n');
            if self.text.len() + self.ends.len() + rest.len() > MAX_RECORD_BYTES {
                bail!(
                    "line {}, column {}: the row is over the limit of {} MiB, with a quote still \
                     open; {QUOTING_CURE}",
                    self.line,
                    self.len() + 1,
                    MAX_RECORD_BYTES >> 20
                );
            }
        } else {
            self.line = line;
            self.text.clear();
            self.ends.clear();
        }
        loop {
            let end_of = |rest: &str| rest.bytes().position(|byte| byte == separator);
            let mut end = end_of(rest);
            if self.open_quote.is_none() {
                let cell = &rest[..end.unwrap_or(rest.len())];
                let padding = cell.len() - cell.trim_start().len();
                if cell[padding..].starts_with('"') {
                    self.open_quote = Some(line);
                    rest = &rest[padding + 1..];
                } else {
                    self.text.push_str(cell.trim());
                }
            }
            if let Some(opened) = self.open_quote {
                let Some(after) = self.take_quoted(rest) else { return Ok(false) };
                (rest, end, self.open_quote) = (after, end_of(after), None);
                ensure!(
                    rest[..end.unwrap_or(rest.len())].trim().is_empty(),
                    "line {opened}, column {}: text follows the cell's closing quote, on line \
                     {line}; {QUOTING_CURE}",
                    self.len() + 1
                );
            }
            self.ends.push(self.text.len());
            let Some(end) = end else { return Ok(true) };
            rest = &rest[end + 1..];
        }
    }

    /// Refuses an end of the file inside quotes.
    pub fn check_closed(&self) -> Result<()> {
        let Some(line) = self.open_quote else { return Ok(()) };
        bail!("line {line}, column {}: a quote is never closed; {QUOTING_CURE}", self.len() + 1)
    }

    /// Copies quoted text, and returns what follows the closing quote if the line has it.
    fn take_quoted<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        while let Some((part, after)) = rest.split_once('"') {
            self.text.push_str(part);
            let Some(more) = after.strip_prefix('"') else { return Some(after) };
            self.text.push('"');
            rest = more;
        }
        self.text.push_str(rest);
        None
    }
}
