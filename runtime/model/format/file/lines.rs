//! Cuts input into numbered lines of bounded length. LF, CRLF and CR each end a line.

use std::io::BufRead;

use anyhow::{Result, ensure};

use super::input::{Input, fill, utf8};

/// One line, without its end.
#[derive(Clone, Copy)]
pub struct TextLine<'a> {
    pub bytes: &'a [u8],
    pub number: u64,
}

impl<'a> TextLine<'a> {
    pub fn text(self) -> Result<&'a str> {
        utf8(self.bytes, self.number, 1)
    }
}

pub struct Lines {
    input: Input,
    max_bytes: usize,
    bytes: Vec<u8>,
    number: u64,
    /// Whether the last line ended in CR, so that an LF may follow. Waiting for that LF would hold up a pipe.
    after_cr: bool,
}

impl Lines {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        Self { input, max_bytes, bytes: Vec::new(), number: 0, after_cr: false }
    }

    pub fn next(&mut self) -> Result<Option<TextLine<'_>>> {
        Ok(self.advance()?.then_some(TextLine { bytes: &self.bytes, number: self.number }))
    }

    /// The next line that holds more than white space.
    pub fn next_non_blank(&mut self) -> Result<Option<TextLine<'_>>> {
        while self.advance()? {
            if !self.bytes.trim_ascii().is_empty() {
                return Ok(Some(TextLine { bytes: &self.bytes, number: self.number }));
            }
        }
        Ok(None)
    }

    /// Reads the next line into `bytes`. Returns false at the end of the input.
    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        loop {
            let chunk = fill(&mut self.input, self.number)?;
            if chunk.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            if std::mem::take(&mut self.after_cr) && chunk.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let length = end.unwrap_or(chunk.len());
            ensure!(
                self.bytes.len() + length <= self.max_bytes,
                "line {}: the line is over the limit of {} MiB; put each record on its own line, \
                 or name the file .json if it is one JSON array",
                self.number,
                self.max_bytes >> 20
            );
            self.bytes.extend_from_slice(&chunk[..length]);
            self.after_cr = chunk.get(length) == Some(&b'\r');
            if end.is_some() {
                self.input.consume(length + 1);
                return Ok(true);
            }
            self.input.consume(length);
        }
    }
}
