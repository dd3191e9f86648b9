//! Works out a table's separator and header from its first lines, and holds later rows to them.
//!
//! The separator is the one that gives the most rows one width. The header is the first row,
//! unless a title stands above it: rows of one or two cells, the last blank or a `#` comment, then
//! a wider row of names. Any other title looks just like a header over ragged rows, and is refused.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::number;
use crate::csv::{Cells, Splitter};
use crate::diagnostic::excerpt;
use crate::fields::parse_time;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The most cells in a row above the header: a title, or a label and its value, such as the date of an export.
const MAX_TITLE_CELLS: usize = 2;

const TITLE_HELP: &str = "if that line is a title or a row of group names, delete it";

/// One of the first lines of a file, which are sampled to work out its layout.
pub struct SampleLine {
    pub number: u64,
    pub text: String,
}

/// How well a separator suits the sample. A greater fit is better, and the fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeparatorFit {
    splits_header: bool,
    /// How many rows have the commonest width.
    rows_of_width: usize,
    /// The commonest width of more than one cell.
    width: usize,
}

/// Reads the `sep=;` line that Excel understands.
pub fn declared_separator(line: &str) -> Option<u8> {
    match line.trim_matches([' ', '"']).as_bytes().split_at_checked(4)? {
        (word, [separator, padding @ ..])
            if word.eq_ignore_ascii_case(b"sep=")
                && (separator.is_ascii_punctuation() || *separator == b'\t')
                && padding.iter().all(|byte| byte == separator) =>
        {
            Some(*separator)
        }
        _ => None,
    }
}

/// The rows of the sample, up to the first row that is malformed or cut short.
pub fn split_sample(sample: &[SampleLine], splitter: &Splitter) -> Vec<Cells> {
    let mut rows = Vec::new();
    let mut cells = Cells::default();
    for line in sample {
        match splitter.feed(&mut cells, &line.text, line.number) {
            Ok(true) => rows.push(std::mem::take(&mut cells)),
            Ok(false) => {}
            Err(_) => break,
        }
    }
    rows
}

/// The separator that fits best. `usual` wins a tie, and serves a table of one column.
pub fn find_separator(sample: &[SampleLine], usual: u8) -> Result<u8> {
    let mut fits = SEPARATORS.map(|separator| {
        let rows = split_sample(sample, &Splitter::new(separator));
        (separator_fit(&rows), separator)
    });
    fits.sort_by_key(|&(fit, separator)| Reverse((fit, separator == usual)));
    let [(best, separator), (second_best, other), ..] = fits;
    if best.is_none() {
        return Ok(usual);
    }
    ensure!(
        best != second_best || separator == usual,
        "line {}: cells may be separated by {:?} or by {:?}; say which in a first line such as \
         `sep=;`",
        sample.first().map_or(1, |line| line.number),
        char::from(separator),
        char::from(other)
    );
    Ok(separator)
}

/// Judges the separator that gave these rows. It does not fit at all unless it splits the header, or gives most
/// rows one width.
fn separator_fit(rows: &[Cells]) -> Option<SeparatorFit> {
    let header_line = find_header(rows);
    let table = rows.iter().filter(|row| row.line >= header_line && row.filled() > 0);
    let widths: Vec<_> = table.map(Cells::len).collect();
    let count = |width| widths.iter().filter(|&&other| other == width).count();
    let (rows_of_width, width) = widths.iter().filter(|&&w| w > 1).map(|&w| (count(w), w)).max()?;
    let splits_header = widths.first() > Some(&1);
    let fit = SeparatorFit { splits_header, rows_of_width, width };
    (splits_header || rows_of_width * 2 > widths.len()).then_some(fit)
}

/// The line of a header that stands below a title, or else 0.
pub fn find_header(rows: &[Cells]) -> u64 {
    let mut title_cells = 0;
    for (above, row) in rows.iter().zip(rows.iter().skip(1)) {
        title_cells = title_cells.max(above.filled());
        if title_cells > MAX_TITLE_CELLS {
            break;
        }
        let ends_title = above.filled() == 0 || above.get(0).starts_with('#');
        let is_wider = row.filled() > title_cells && !row.get(0).starts_with('#');
        let follows_title = title_cells > 0 && ends_title && is_wider;
        if follows_title && !row.iter().any(number::is_number) && find_data_cell(row).is_none() {
            return row.line;
        }
    }
    0
}

/// A cell that no header would have. An integer after the first cell, such as a year, can be a name.
fn find_data_cell(row: &Cells) -> Option<&str> {
    let is_data = |&(index, cell): &(usize, &str)| {
        if number::is_number(cell) {
            index == 0 || cell.contains('.')
        } else {
            cell.contains(':') && parse_time(cell).is_ok()
        }
    };
    row.iter().enumerate().find(is_data).map(|(_, cell)| cell)
}

/// Refuses a first row that looks like units: it holds only words, and only where the other rows hold numbers.
fn check_for_units(rows: &[&Cells]) -> Result<()> {
    let [first, others @ ..] = rows else { return Ok(()) };
    let is_unit = |(index, cell): (usize, &str)| {
        let is_word = !number::is_number(cell) && !number::is_placeholder(cell);
        cell.is_empty() || (is_word && others.iter().all(|row| number::is_number(row.get(index))))
    };
    ensure!(
        first.len() < 2 || others.len() < 2 || !first.iter().enumerate().all(is_unit),
        "line {}: the row has text only where the others have numbers, so it may be a row of \
         units; delete it, or move it down if it is data",
        first.line
    );
    Ok(())
}

/// A table's header, and the widths that its rows may have.
pub struct Layout {
    header: Cells,
    /// The number of columns, up to the last column that has a name.
    width: usize,
    /// The indexes of the columns within `width` that have no name, in order.
    unnamed: Vec<usize>,
    /// The width of every sampled row, where they agree: some programs end rows with a separator.
    sampled_width: Option<usize>,
}

impl Layout {
    pub fn new(header: Cells, sampled: &[Cells]) -> Result<Self> {
        let line = header.line;
        if let Some(cell) = find_data_cell(&header) {
            bail!(
                "line {line}: the header holds {}, which looks like data; begin the table with a \
                 row of column names",
                excerpt(cell)
            );
        }
        let mut seen = HashMap::new();
        let mut width = 0;
        let mut unnamed = Vec::new();
        for (column, name) in (1..).zip(header.iter().map(str::trim)) {
            if name.is_empty() {
                continue;
            }
            ensure!(
                !name.contains('\0'),
                "line {line}, column {column}: the header has NUL bytes; save the file as UTF-8"
            );
            if let Some(earlier) = seen.insert(name, column) {
                bail!(
                    "line {line}: columns {earlier} and {column} are both named {}; rename one, \
                     or {TITLE_HELP}",
                    excerpt(name)
                );
            }
            unnamed.extend(width..column - 1);
            width = column;
        }
        ensure!(width > 0, "line {line}: the header is blank; name the columns");
        // pandas and R write a row's index in a first column that has no name.
        if unnamed == [0] && width > 2 {
            unnamed.clear();
        }
        let rows: Vec<_> =
            sampled.iter().filter(|row| row.line > line && row.filled() > 0).collect();
        let mut widths = rows.iter().map(|row| row.len());
        let sampled_width = widths.next().filter(|&first| widths.all(|other| other == first));
        let layout = Self { header, width, unnamed, sampled_width };
        // If the header is really a title, say so before any row is read under the wrong names.
        for row in &rows {
            layout.check_fit(row)?;
        }
        check_for_units(&rows)?;
        Ok(layout)
    }

    pub fn name(&self, index: usize) -> &str {
        self.header.get(index).trim()
    }

    /// The name of each column, or `None` for a column that has no name and is not read.
    pub fn names(&self) -> impl Iterator<Item = Option<&str>> {
        let name = |index| self.unnamed.binary_search(&index).is_err().then(|| self.name(index));
        (0..self.width).map(name)
    }

    pub fn is_repeated_header(&self, row: &Cells) -> bool {
        // A file that was appended brings its own byte-order mark.
        let cells = row.iter().map(|cell| cell.trim_start_matches('\u{feff}'));
        self.width > 1 && cells.eq(self.header.iter())
    }

    /// Refuses a row whose cells may not be under their own names.
    pub fn check_fit(&self, row: &Cells) -> Result<()> {
        let line = row.line;
        let header_line = self.header.line;
        let length = row.len();
        let mut nameless = self.unnamed.iter().copied().chain(self.width..length);
        let stray = nameless.find(|&index| !row.get(index).is_empty());
        let fits = (self.width..=self.header.len()).contains(&length)
            || (length > self.width && stray.is_none() && Some(length) == self.sampled_width);
        if !fits {
            let help = match (length < self.width, self.width) {
                (true, _) => {
                    "add separators for the empty cells, or delete the line if it is a note"
                }
                (false, ..=MAX_TITLE_CELLS) => {
                    "if that line is a title or a code fence, delete it; else put double quotes \
                     around any cell that holds the separator"
                }
                (false, _) => "put double quotes around any cell that holds the separator",
            };
            let count = |cells| if cells == 1 { "1 cell".into() } else { format!("{cells} cells") };
            bail!(
                "line {line}: the row has {}, but the header on line {header_line} has {}; {help}",
                count(length),
                self.width
            );
        }
        let Some(index) = stray else { return Ok(()) };
        bail!(
            "line {line}, column {}: {} is in a column that has no name in the header on line \
             {header_line}; name the column, or {TITLE_HELP}",
            index + 1,
            excerpt(row.get(index))
        )
    }
}
