//! Cuts a `.json` file into values: the elements of one array, or values one after another.
//!
//! The file may be one line of any length, so this finds where each value ends by its brackets and
//! quotes, under the size limit, and leaves the grammar within it to serde_json. Values come out
//! compact: how a file is indented does not change its records.

use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};

use super::input::{Input, fill, utf8};
use crate::json::{self, Nesting};

/// Where the reader is in the structure of the file, between two values.
#[derive(Clone, Copy, PartialEq)]
enum ScanState {
    Start,
    /// The file is not an array, but values one after another.
    Sequence,
    BeforeElement,
    AfterElement,
    AfterArray,
}

/// The line and column of the next byte.
#[derive(Clone, Copy)]
struct TextPosition {
    line: u64,
    column: usize,
    after_cr: bool,
}

impl TextPosition {
    /// Moves past a byte, and returns it with line ends as LF, or nothing for the LF of a CRLF.
    fn advance(&mut self, byte: u8) -> Option<u8> {
        match (std::mem::replace(&mut self.after_cr, byte == b'\r'), byte) {
            (true, b'\n') => None,
            (_, b'\r' | b'\n') => {
                self.line += 1;
                self.column = 1;
                Some(b'\n')
            }
            _ => {
                self.column += 1;
                Some(byte)
            }
        }
    }
}

pub struct JsonValues {
    input: Input,
    max_bytes: usize,
    state: ScanState,
    at: TextPosition,
    /// The current value as the file has it, except that its lines end in LF.
    raw: Vec<u8>,
    /// The current value without white space.
    compact: Vec<u8>,
}

impl JsonValues {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        let at = TextPosition { line: 1, column: 1, after_cr: false };
        Self { input, max_bytes, state: ScanState::Start, at, raw: Vec::new(), compact: Vec::new() }
    }

    /// The next value, which is valid JSON, and the line on which it begins.
    pub fn next(&mut self) -> Result<Option<(&str, u64)>> {
        if !self.seek_value()? {
            return Ok(None);
        }
        let start = self.at;
        self.take_value()?;
        let text = utf8(&self.raw, start.line, start.column)?;
        json::check_syntax(text).map_err(|error| {
            let line = start.line + error.line().saturating_sub(1) as u64;
            let column = error.column() + if line == start.line { start.column - 1 } else { 0 };
            anyhow!(
                "line {line}, column {column}: this is not JSON: {}; mend the value, noting that \
                 JSON has double quotes, and no comments or trailing commas",
                json::describe_error(&error)
            )
        })?;
        self.compact.clear();
        json::compact(text, &mut self.compact);
        Ok(Some((utf8(&self.compact, start.line, start.column)?, start.line)))
    }

    /// Moves to the first byte of the next value, if there is one.
    fn seek_value(&mut self) -> Result<bool> {
        loop {
            let TextPosition { line, column, .. } = self.at;
            let Some(&byte) = fill(&mut self.input, line)?.first() else {
                ensure!(
                    !matches!(self.state, ScanState::BeforeElement | ScanState::AfterElement),
                    "line {line}: the array has no closing `]`; check that the file is complete"
                );
                return Ok(false);
            };
            self.state = match (self.state, byte) {
                (state, b' ' | b'\t' | b'\r' | b'\n') => state,
                (ScanState::Start, b'[') | (ScanState::AfterElement, b',') => {
                    ScanState::BeforeElement
                }
                (ScanState::BeforeElement | ScanState::AfterElement, b']') => ScanState::AfterArray,
                (ScanState::Start | ScanState::Sequence, _) => {
                    self.state = ScanState::Sequence;
                    return Ok(true);
                }
                (ScanState::BeforeElement, _) => {
                    self.state = ScanState::AfterElement;
                    return Ok(true);
                }
                (ScanState::AfterElement, _) => {
                    bail!("line {line}, column {column}: a value follows another; add a comma")
                }
                (ScanState::AfterArray, _) => bail!(
                    "line {line}, column {column}: more follows the array; remove it, or name the \
                     file .jsonl if each line is one value"
                ),
            };
            self.at.advance(byte);
            self.input.consume(1);
        }
    }

    /// Copies one value to `written`. It takes at least a byte, so that a stray byte is reported.
    fn take_value(&mut self) -> Result<()> {
        let line = self.at.line;
        let mut nesting = Nesting::default();
        self.raw.clear();
        loop {
            let chunk = fill(&mut self.input, self.at.line)?;
            let mut ended = chunk.is_empty();
            let mut taken = 0;
            for &byte in chunk {
                // A number or a word such as `true` has no closing mark, so the next token ends it.
                let in_bare_value =
                    nesting.depth == 0 && !nesting.in_string && !self.raw.is_empty();
                ended = in_bare_value && (byte.is_ascii_whitespace() || b",[]{}\"".contains(&byte));
                if ended {
                    break;
                }
                taken += 1;
                if let Some(kept) = self.at.advance(byte) {
                    self.raw.push(kept);
                }
                nesting.step(byte);
                ended = match byte {
                    b'"' | b']' | b'}' => nesting.depth == 0 && !nesting.in_string,
                    // A string cannot span lines: its closing quote is missing.
                    b'\r' | b'\n' => nesting.in_string,
                    _ => false,
                };
                if ended {
                    break;
                }
            }
            self.input.consume(taken);
            ensure!(
                self.raw.len() <= self.max_bytes,
                "line {line}: the value is over the limit of {} MiB; if it wraps a list of \
                 records, make that list the whole file",
                self.max_bytes >> 20
            );
            if ended {
                return Ok(());
            }
        }
    }
}
