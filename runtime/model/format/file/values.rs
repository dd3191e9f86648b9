//! Cuts a `.json` file into values: the elements of one array, or values one after another.
//!
//! The file may be one line of any length, so this finds where each value ends by its brackets and
//! quotes, under the size limit, and leaves the grammar within it to serde_json. Values come out
//! compact: how a file is indented does not change its records.

use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};

use super::Input;
use super::lines::{fill, utf8};
use crate::json::{self, Nesting};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Sequence,
    BeforeElement,
    AfterElement,
    AfterArray,
}

/// The place of the next byte.
#[derive(Clone, Copy)]
struct Position {
    line: u64,
    column: usize,
    after_cr: bool,
}

impl Position {
    /// Moves past a byte, and returns it with line ends as LF, or nothing for the LF of a CRLF.
    fn pass(&mut self, byte: u8) -> Option<u8> {
        match (std::mem::replace(&mut self.after_cr, byte == b'\r'), byte) {
            (true, b'\n') => None,
            (_, b'\r' | b'\n') => {
                (self.line, self.column) = (self.line + 1, 1);
                Some(b'\n')
            }
            _ => {
                self.column += 1;
                Some(byte)
            }
        }
    }
}

pub struct Values {
    input: Input,
    max_bytes: usize,
    state: State,
    at: Position,
    written: Vec<u8>,
    compact: Vec<u8>,
}

impl Values {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        let at = Position { line: 1, column: 1, after_cr: false };
        Self { input, max_bytes, state: State::Start, at, written: Vec::new(), compact: Vec::new() }
    }

    /// The next value, which is valid JSON, and the line on which it begins.
    pub fn next(&mut self) -> Result<Option<(&str, u64)>> {
        if !self.seek_value()? {
            return Ok(None);
        }
        let start = self.at;
        self.take_value()?;
        let text = utf8(&self.written, start.line, start.column)?;
        json::check_syntax(text).map_err(|error| {
            let line = start.line + error.line().saturating_sub(1) as u64;
            let column = error.column() + if line == start.line { start.column - 1 } else { 0 };
            anyhow!(
                "line {line}, column {column}: this is not JSON: {}; mend the value, noting that \
                 JSON has double quotes, and no comments or trailing commas",
                json::cause(&error)
            )
        })?;
        self.compact.clear();
        json::compact(text, &mut self.compact);
        Ok(Some((utf8(&self.compact, start.line, start.column)?, start.line)))
    }

    /// Moves to the first byte of the next value, if there is one.
    fn seek_value(&mut self) -> Result<bool> {
        loop {
            let Position { line, column, .. } = self.at;
            let Some(&byte) = fill(&mut self.input, line)?.first() else {
                ensure!(
                    !matches!(self.state, State::BeforeElement | State::AfterElement),
                    "line {line}: the array has no closing `]`; check that the file is complete"
                );
                return Ok(false);
            };
            self.state = match (self.state, byte) {
                (state, b' ' | b'\t' | b'\r' | b'\n') => state,
                (State::Start, b'[') | (State::AfterElement, b',') => State::BeforeElement,
                (State::BeforeElement | State::AfterElement, b']') => State::AfterArray,
                (State::Start | State::Sequence, _) => {
                    self.state = State::Sequence;
                    return Ok(true);
                }
                (State::BeforeElement, _) => {
                    self.state = State::AfterElement;
                    return Ok(true);
                }
                (State::AfterElement, _) => {
                    bail!("line {line}, column {column}: a value follows another; add a comma")
                }
                (State::AfterArray, _) => bail!(
                    "line {line}, column {column}: more follows the array; remove it, or name the \
                     file .jsonl if each line is one value"
                ),
            };
            self.at.pass(byte);
            self.input.consume(1);
        }
    }

    /// Copies one value to `written`. It takes at least a byte, so that a stray one is reported.
    fn take_value(&mut self) -> Result<()> {
        let line = self.at.line;
        let mut nesting = Nesting::default();
        self.written.clear();
        loop {
            let chunk = fill(&mut self.input, self.at.line)?;
            let mut ended = chunk.is_empty();
            let mut taken = 0;
            for &byte in chunk {
                let bare = nesting.depth == 0 && !nesting.in_string && !self.written.is_empty();
                ended = bare && (byte.is_ascii_whitespace() || b",[]{}\"".contains(&byte));
                if ended {
                    break;
                }
                taken += 1;
                self.written.extend(self.at.pass(byte));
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
                self.written.len() <= self.max_bytes,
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
